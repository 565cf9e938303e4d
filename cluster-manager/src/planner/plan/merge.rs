//! How the rules for one resource of one member combine.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Error, GroupResource, Projection, Reason, Watch};
use kube::core::GroupVersionResource;

use crate::planner::{catalog::Served, target::Rule};

#[derive(Clone, Copy)]
pub(super) struct TargetRule<'a> {
    pub(super) target: &'a str,
    pub(super) rule: &'a Rule,
}

/// The rules for one resource so far. Where two conflict, the one that was added first applies.
pub(super) struct MergedRules<'a> {
    resource: &'a GroupResource,
    /// It decides the version.
    first: TargetRule<'a>,
    preferred: Option<&'a str>,
    projection: Projection,
    /// Whose selectors apply in each namespace that was named.
    named: BTreeMap<String, TargetRule<'a>>,
    /// Whose apply everywhere else.
    rest: Option<TargetRule<'a>>,
}

/// Where a rule does not apply, and which other one does.
pub(super) enum Conflict<'a> {
    Version(TargetRule<'a>, &'a str),
    Selectors(TargetRule<'a>, Option<String>),
}

impl<'a> MergedRules<'a> {
    /// `first` has yet to be [added](Self::add).
    pub(super) fn new(
        resource: &'a GroupResource,
        first: TargetRule<'a>,
        served: Option<&'a Served>,
    ) -> Self {
        let preferred = served.and_then(|served| served.versions.first()).map(String::as_str);
        let projection = first.rule.projection.clone();
        Self { resource, first, preferred, projection, named: BTreeMap::new(), rest: None }
    }

    /// Adds a rule, as far as it conflicts with no earlier one. No namespaces means all of them.
    pub(super) fn add(
        &mut self,
        source: TargetRule<'a>,
        namespaces: &BTreeSet<String>,
    ) -> Result<(), Conflict<'a>> {
        let version = |source: TargetRule<'a>| source.rule.version.as_deref().or(self.preferred);
        if let (Some(held), Some(wanted)) = (version(self.first), version(source))
            && held != wanted
        {
            return Err(Conflict::Version(self.first, held));
        }
        // Each namespace that it asks for, with the rule that applies there now.
        let mut places = Vec::new();
        if namespaces.is_empty() {
            places.push((None, *self.rest.get_or_insert(source)));
            places.extend(self.named.iter().map(|(at, holder)| (Some(at.clone()), *holder)));
        }
        for namespace in namespaces {
            let holder = self.named.entry(namespace.clone()).or_insert(self.rest.unwrap_or(source));
            places.push((Some(namespace.clone()), *holder));
        }
        let mut outcome = Ok(());
        for (namespace, holder) in places {
            if holder.rule.selectors == source.rule.selectors {
                self.projection = self.projection.union(&source.rule.projection);
            } else if outcome.is_ok() {
                outcome = Err(Conflict::Selectors(holder, namespace));
            }
        }
        outcome
    }

    pub(super) fn watches(&self) -> Vec<Watch> {
        let stands_apart = |(_, source): &(&String, &TargetRule<'_>)| {
            self.rest.is_none_or(|rest| rest.rule.selectors != source.rule.selectors)
        };
        let apart = || self.named.iter().filter(stands_apart);
        let rest = self.rest.map(|rest| {
            let without = |namespace| format!("metadata.namespace!={namespace}").parse().ok();
            let exclusions = apart().filter_map(|(namespace, _)| without(namespace));
            exclusions.fold(self.watch(rest), Watch::field_selector)
        });
        let named = apart().map(|(namespace, source)| self.watch(*source).namespace(namespace));
        rest.into_iter().chain(named).collect()
    }

    fn watch(&self, source: TargetRule<'_>) -> Watch {
        let version = self.first.rule.version.as_deref().unwrap_or_default();
        let (resource, selectors) = (self.resource, source.rule.selectors.clone());
        Watch::new(GroupVersionResource::gvr(resource.group(), version, resource.plural()))
            .label_selector(selectors.labels)
            .field_selector(selectors.fields)
            .with_projection(self.projection.clone())
    }
}

impl Conflict<'_> {
    pub(super) fn explain(
        &self,
        loser: TargetRule<'_>,
        resource: &GroupResource,
        member: &str,
    ) -> Error {
        let (winner, difference) = match self {
            Self::Version(winner, version) => (winner, format!("at version {version}")),
            Self::Selectors(winner, None) => (winner, "with other selectors".to_owned()),
            Self::Selectors(winner, Some(namespace)) => {
                (winner, format!("with other selectors in the namespace {namespace}"))
            }
        };
        let other = match winner.target == loser.target {
            true => format!("spec.resources[{}]", winner.rule.index),
            false => format!("the older WatchTarget {}", winner.target),
        };
        let message = format!(
            "spec.resources[{}]: {other} watches {resource} of the member {member} {difference}, \
             and wins there; make them agree",
            loser.rule.index
        );
        Error::new(Reason::Conflict, message)
    }
}
