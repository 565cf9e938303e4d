//! What a `WatchTarget` or a command line asks for, parsed and checked against the policy.

use std::collections::BTreeSet;

use fleetwatch::{
    ClusterSelector, Error, FieldSelector, GroupResource, LabelSelector, Projection, Watch,
};
use fleetwatch_hub::{ResourceRule, WatchTargetSpec};

use super::policy::Policy;

const ANY: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) name: String,
    pub(crate) clusters: ClusterSelector,
    /// Those that are in force. A mistake in one entry stops no cache of another.
    pub(crate) rules: Vec<Rule>,
    /// Why the rest are not.
    pub(crate) errors: Vec<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    /// Its place in `spec.resources`.
    pub(crate) index: usize,
    /// Either part may be `*`.
    pub(crate) pattern: GroupResource,
    pub(crate) version: Option<String>,
    /// Empty for all of them.
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) selectors: Selectors,
    pub(crate) projection: Projection,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selectors {
    pub(crate) labels: LabelSelector,
    pub(crate) fields: FieldSelector,
}

impl Target {
    pub(crate) fn new(name: &str, spec: &WatchTargetSpec, policy: &Policy) -> Self {
        let (mut rules, mut errors) = (Vec::new(), Vec::new());
        let mut object = |field: &str, error: Error| {
            errors.push(Error::new(error.reason(), format!("{field}: {error}")));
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
        Self { name: name.to_owned(), clusters, rules, errors }
    }

    /// One that selects every member. Each pattern comes with a watch that has its scope and its
    /// projection.
    pub(crate) fn of_patterns(patterns: impl IntoIterator<Item = (GroupResource, Watch)>) -> Self {
        let rule = |(index, (pattern, watch)): (usize, (_, Watch))| Rule {
            index,
            pattern,
            version: None,
            namespaces: watch.scope().namespaces().clone(),
            selectors: Selectors {
                labels: watch.scope().labels().clone(),
                fields: watch.scope().fields().clone(),
            },
            projection: watch.projection().clone(),
        };
        let rules = patterns.into_iter().enumerate().map(rule).collect();
        Self { name: String::new(), clusters: ClusterSelector::all(), rules, errors: Vec::new() }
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

    pub(crate) fn is_wildcard(&self) -> bool {
        self.pattern.group() == ANY || self.pattern.plural() == ANY
    }

    pub(crate) fn matches_group(&self, group: &str) -> bool {
        [ANY, group].contains(&self.pattern.group())
    }

    pub(crate) fn matches(&self, resource: &GroupResource) -> bool {
        self.matches_group(resource.group())
            && [ANY, resource.plural()].contains(&self.pattern.plural())
    }
}
