//! A `WatchTarget`, parsed and held against the policy.

use std::collections::BTreeSet;

use fleetwatch::{
    ClusterSelector, Error, FieldSelector, GroupResource, LabelSelector, Projection, Watch,
};
use fleetwatch_hub::{ResourceRule, WatchTargetSpec};

use super::policy::Policy;

const ANY: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) name: String,
    pub(super) clusters: ClusterSelector,
    /// Those that are in force. A mistake in one entry stops no cache of another.
    pub(super) rules: Vec<Rule>,
    /// Why the rest are not.
    pub(super) objections: Vec<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    /// Its place in `spec.resources`.
    pub(super) index: usize,
    /// Either part may be `*`.
    pub(super) pattern: GroupResource,
    pub(super) version: Option<String>,
    /// Empty for all of them.
    pub(super) namespaces: BTreeSet<String>,
    pub(super) selectors: Selectors,
    pub(super) projection: Projection,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Selectors {
    pub(super) labels: LabelSelector,
    pub(super) fields: FieldSelector,
}

impl Target {
    pub(super) fn new(name: &str, spec: &WatchTargetSpec, policy: &Policy) -> Self {
        let (mut rules, mut objections) = (Vec::new(), Vec::new());
        let mut object = |field: &str, error: Error| {
            objections.push(Error::new(error.reason(), format!("{field}: {error}")));
        };
        let clusters = match spec.cluster_selector.as_ref().map(LabelSelector::try_from) {
            None => ClusterSelector::all(),
            Some(Ok(selector)) => selector.into(),
            Some(Err(error)) => {
                object("spec.clusterSelector", error);
                ClusterSelector::names(Vec::<String>::new())
            }
        };
        for (index, entry) in spec.resources.iter().enumerate() {
            match Rule::new(index, entry, policy) {
                Ok(rule) => rules.push(rule),
                Err(error) => object(&format!("spec.resources[{index}]"), error),
            }
        }
        Self { name: name.to_owned(), clusters, rules, objections }
    }
}

impl Rule {
    fn new(index: usize, entry: &ResourceRule, policy: &Policy) -> Result<Self, Error> {
        let pattern = GroupResource::new(&entry.group, &entry.resource);
        if entry.group != ANY {
            policy.admit(&pattern)?;
        }
        let whole = Watch::new(pattern.clone());
        let watch = if entry.metadata_only { whole.metadata_only() } else { whole };
        let watch = entry.drop_fields.iter().try_fold(watch, |watch, at| watch.drop_field(at))?;
        Ok(Self {
            index,
            pattern,
            version: Some(entry.version.clone()).filter(|version| !version.is_empty()),
            namespaces: entry.namespaces.iter().cloned().collect(),
            selectors: Selectors {
                labels: entry.label_selector.parse()?,
                fields: entry.field_selector.parse()?,
            },
            projection: watch.projection().clone(),
        })
    }

    pub(super) fn is_wildcard(&self) -> bool {
        self.pattern.group() == ANY || self.pattern.plural() == ANY
    }

    pub(super) fn matches_group(&self, group: &str) -> bool {
        [ANY, group].contains(&self.pattern.group())
    }

    pub(super) fn matches(&self, resource: &GroupResource) -> bool {
        self.matches_group(resource.group())
            && [ANY, resource.plural()].contains(&self.pattern.plural())
    }
}
