//! What all kinds have in common.

use std::collections::BTreeMap;

use fleetwatch::internal::Json;
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Cell, Column, Printable, Row, age};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Object<Spec, Status, Labels: Default = IgnoredAny> {
    pub(super) metadata: Metadata<Labels>,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata<Labels = IgnoredAny> {
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    pub(super) labels: Labels,
    pub(super) annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub(super) storage_class: Option<String>,
}

/// The first condition of each type.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Condition>")]
pub(super) struct Conditions(BTreeMap<String, Condition>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    r#type: String,
    status: String,
    pub(super) reason: String,
    pub(super) message: String,
}

/// A kind without a table of its own.
pub(super) type Plain = Object<IgnoredAny, IgnoredAny>;

impl<Labels> Metadata<Labels> {
    pub(super) fn name(&self) -> Cell {
        self.name.as_str().into()
    }

    pub(super) fn age(&self, now: Timestamp) -> Cell {
        age::since(self.creation_timestamp, now).into()
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

impl Conditions {
    pub(super) fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.get(r#type)
    }

    pub(super) fn is_true(&self, r#type: &str) -> bool {
        self.get(r#type).is_some_and(|condition| condition.status == "True")
    }
}

impl From<Vec<Condition>> for Conditions {
    fn from(list: Vec<Condition>) -> Self {
        Self(list.into_iter().rev().map(|each| (each.r#type.clone(), each)).collect())
    }
}

impl Printable for Plain {
    fn columns() -> Vec<Column> {
        vec![Column::name(), Column::age()]
    }

    fn row(self, now: Timestamp) -> Row {
        Row::new([self.metadata.name(), self.metadata.age(now)])
    }
}

pub(super) fn name(root: Json<'_>) -> String {
    metadata_text(root, "name").unwrap_or_default()
}

pub(super) fn created(root: Json<'_>) -> Option<Timestamp> {
    metadata_text(root, "creationTimestamp")?.parse().ok()
}

/// Reads one field of an object whose other fields may not decode.
fn metadata_text(root: Json<'_>, key: &str) -> Option<String> {
    Some(root.get("metadata")?.get(key)?.text()?.into_owned())
}
