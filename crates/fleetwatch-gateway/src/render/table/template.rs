//! Pod templates and selectors, as the kinds that own or select pods show them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{Cell, Column};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Template {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    node_selector: LabelSet,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

/// A selector that is only a map.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct LabelSet(BTreeMap<String, String>);

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Selector(Option<LabelSelector>);

impl Template {
    pub(super) fn containers_column() -> Column {
        Column::text("Containers", "The containers of the pod template.")
            .of("spec.template.spec.containers.name")
            .wide()
    }

    pub(super) fn images_column() -> Column {
        Column::text("Images", "The images of those containers.")
            .of("spec.template.spec.containers.image")
            .wide()
    }

    pub(super) fn containers(&self) -> Cell {
        self.list(|container| &container.name)
    }

    pub(super) fn images(&self) -> Cell {
        self.list(|container| &container.image)
    }

    pub(super) fn node_selector(&self) -> Cell {
        self.spec.node_selector.cell()
    }

    fn list(&self, field: fn(&Container) -> &str) -> Cell {
        self.spec.containers.iter().map(field).collect::<Vec<_>>().join(",").into()
    }
}

impl LabelSet {
    pub(super) fn cell(&self) -> Cell {
        let mut pairs: Vec<_> =
            self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        // The server sorts whole pairs, which puts `a.b=` before `a=`.
        pairs.sort_unstable();
        Cell::text_or_none(pairs.join(","))
    }
}

impl Selector {
    pub(super) fn column() -> Column {
        Column::text("Selector", "The labels of the pods that belong to it.")
            .of("spec.selector")
            .wide()
    }

    pub(super) fn cell(&self) -> Cell {
        self.text().map_or("<error>".into(), Cell::text_or_none)
    }

    /// The requirements as they were written, not in canonical form. `None` if they are invalid.
    pub(super) fn text(&self) -> Option<String> {
        let Some(selector) = &self.0 else { return Some(String::new()) };
        fleetwatch::LabelSelector::try_from(selector).ok()?;
        let labels = selector.match_labels.iter().flatten();
        let mut terms: Vec<_> =
            labels.map(|(key, value)| (key, format!("{key}={value}"))).collect();
        for expression in selector.match_expressions.iter().flatten() {
            let key = &expression.key;
            let mut values = expression.values.clone().unwrap_or_default();
            values.sort_unstable();
            let term = match expression.operator.as_str() {
                "Exists" => key.clone(),
                "DoesNotExist" => format!("!{key}"),
                operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
            };
            terms.push((key, term));
        }
        terms.sort_by_key(|(key, _)| *key);
        Some(terms.into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(","))
    }
}
