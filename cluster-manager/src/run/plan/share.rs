//! How the rules for one resource of one member combine.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Error, GroupResource, Projection, Reason, Watch};
use kube::core::GroupVersionResource;

use crate::run::{catalog::Served, target::Rule};

#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) target: &'a str,
    pub(super) rule: &'a Rule,
}

/// The claims to one resource so far. Each that is added gives way to those before it.
pub(super) struct Share<'a> {
    resource: &'a GroupResource,
    /// It decides the version.
    first: Claim<'a>,
    preferred: Option<&'a str>,
    projection: Projection,
    /// Whose selectors apply in each namespace that was named.
    named: BTreeMap<String, Claim<'a>>,
    /// Whose apply everywhere else.
    rest: Option<Claim<'a>>,
}

/// Where a claim gave way, and to which other.
pub(super) enum Clash<'a> {
    Version(Claim<'a>, &'a str),
    Selectors(Claim<'a>, Option<String>),
}

impl<'a> Share<'a> {
    /// A share that `first` has yet to be added to.
    pub(super) fn new(
        resource: &'a GroupResource,
        first: Claim<'a>,
        served: Option<&'a Served>,
    ) -> Self {
        let preferred = served.and_then(|served| served.versions.first()).map(String::as_str);
        let projection = first.rule.projection.clone();
        Self { resource, first, preferred, projection, named: BTreeMap::new(), rest: None }
    }

    /// Adds as much of a claim as can be had. With no namespaces, it claims all of them.
    pub(super) fn add(
        &mut self,
        claim: Claim<'a>,
        namespaces: &BTreeSet<String>,
    ) -> Result<(), Clash<'a>> {
        let version = |claim: Claim<'a>| claim.rule.version.as_deref().or(self.preferred);
        if let (Some(held), Some(wanted)) = (version(self.first), version(claim))
            && held != wanted
        {
            return Err(Clash::Version(self.first, held));
        }
        // Each place that it claims, with whoever holds that now.
        let mut places = Vec::new();
        if namespaces.is_empty() {
            places.push((None, *self.rest.get_or_insert(claim)));
            places.extend(self.named.iter().map(|(at, holder)| (Some(at.clone()), *holder)));
        }
        for namespace in namespaces {
            let holder = self.named.entry(namespace.clone()).or_insert(self.rest.unwrap_or(claim));
            places.push((Some(namespace.clone()), *holder));
        }
        let mut outcome = Ok(());
        for (namespace, holder) in places {
            if holder.rule.selectors == claim.rule.selectors {
                self.projection = self.projection.union(&claim.rule.projection);
            } else if outcome.is_ok() {
                outcome = Err(Clash::Selectors(holder, namespace));
            }
        }
        outcome
    }

    pub(super) fn watches(&self) -> Vec<Watch> {
        let stands_apart = |(_, claim): &(&String, &Claim<'_>)| {
            self.rest.is_none_or(|rest| rest.rule.selectors != claim.rule.selectors)
        };
        let apart = || self.named.iter().filter(stands_apart);
        let rest = self.rest.map(|rest| {
            let without = |namespace| format!("metadata.namespace!={namespace}").parse().ok();
            let exclusions = apart().filter_map(|(namespace, _)| without(namespace));
            exclusions.fold(self.watch(rest), Watch::field_selector)
        });
        let named = apart().map(|(namespace, claim)| self.watch(*claim).namespace(namespace));
        rest.into_iter().chain(named).collect()
    }

    fn watch(&self, claim: Claim<'_>) -> Watch {
        let version = self.first.rule.version.as_deref().unwrap_or_default();
        let (resource, selectors) = (self.resource, claim.rule.selectors.clone());
        Watch::new(GroupVersionResource::gvr(resource.group(), version, resource.plural()))
            .label_selector(selectors.labels)
            .field_selector(selectors.fields)
            .with_projection(self.projection.clone())
    }
}

impl Clash<'_> {
    pub(super) fn explain(
        &self,
        loser: Claim<'_>,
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
