//! Which caches the targets need in one member. These are decisions alone, without effects.

mod merge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Error, GroupResource, Reason, Watch};

use self::merge::{MergedRules, TargetRule};
use super::{
    catalog::{Catalog, Gaps, Served},
    policy::Policy,
    target::{Rule, Target},
};

/// What a plan depends on of its member.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberInfo {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// The namespaces that it is confined to, if any.
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) catalog: Catalog,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// Those of one resource have one version and projection, and no object in common.
    pub(crate) watches: Vec<Watch>,
    /// By name, for each target that selects the member.
    pub(crate) parts: BTreeMap<String, TargetPlan>,
    pub(crate) has_wildcards: bool,
}

/// One target's part in a plan.
#[derive(Debug, Default)]
pub(crate) struct TargetPlan {
    /// By the name of each resource, the namespaces of each rule for it: none for all of them.
    pub(crate) needs: BTreeMap<String, Vec<BTreeSet<String>>>,
    /// The first place in which an older rule applies instead of its own.
    pub(crate) conflict: Option<Error>,
    /// Whether a wildcard may match more than is known.
    pub(crate) is_open: bool,
    /// A wildcard that certainly matches nothing.
    pub(crate) unmatched: Option<Error>,
}

type Matches<'a> = BTreeMap<&'a GroupResource, &'a Served>;

/// What each wildcard matches across the fleet, by its target's name and its index.
#[derive(Default)]
pub(crate) struct WildcardMatches(BTreeMap<(String, usize), MemberCounts>);

/// How many members serve each resource in each form.
type MemberCounts = BTreeMap<(GroupResource, Served), usize>;

impl WildcardMatches {
    pub(crate) fn new(fleet: &[&MemberInfo], targets: &[Target], policy: &Policy) -> Self {
        let mut fleet_matches = Self::default();
        for info in fleet {
            fleet_matches.count(info, 1, targets, policy);
        }
        fleet_matches
    }

    /// Adds a member's matches, or with `-1` takes them away. Returns whether plans may differ now.
    pub(crate) fn count(
        &mut self,
        info: &MemberInfo,
        change: isize,
        targets: &[Target],
        policy: &Policy,
    ) -> bool {
        let mut differs = false;
        for target in targets.iter().filter(|target| info.is_selected_by(target)) {
            for rule in target.rules.iter().filter(|rule| rule.is_wildcard()) {
                let counts = self.0.entry((target.name.clone(), rule.index)).or_default();
                let before = counts.len();
                for (resource, served) in info.expand(rule, policy) {
                    let count = counts.entry((resource.clone(), served.clone())).or_default();
                    *count = count.saturating_add_signed(change);
                }
                counts.retain(|_, count| *count > 0);
                differs |= counts.len() != before;
            }
        }
        differs
    }

    fn matches(&self, target: &Target, wildcard: &Rule) -> Matches<'_> {
        let counts = self.0.get(&(target.name.clone(), wildcard.index));
        let seen = counts.into_iter().flat_map(MemberCounts::keys);
        seen.map(|(resource, served)| (resource, served)).collect()
    }
}

/// Combines `targets`, of which the oldest comes first.
///
/// Where a member has never said what it serves, its wildcards match what they match in the other
/// members. It then shows as having no data for those resources, rather than as empty.
pub(crate) fn plan(
    info: &MemberInfo,
    targets: &[Target],
    fleet_matches: &WildcardMatches,
    policy: &Policy,
) -> Plan {
    let mut merged = BTreeMap::<GroupResource, MergedRules<'_>>::new();
    let (mut parts, mut has_wildcards) = (BTreeMap::new(), false);
    for target in targets.iter().filter(|target| info.is_selected_by(target)) {
        let mut part = TargetPlan::default();
        for rule in &target.rules {
            let resources = match rule.is_wildcard() {
                false => vec![(&rule.pattern, info.catalog.resources.get(&rule.pattern))],
                true => {
                    has_wildcards = true;
                    let mut found = fleet_matches.matches(target, rule);
                    found.retain(|resource, _| info.catalog.unseen.covers(resource.group()));
                    found.extend(info.expand(rule, policy));
                    part.note_wildcard(info, rule, found.is_empty(), policy);
                    found.into_iter().map(|(resource, served)| (resource, Some(served))).collect()
                }
            };
            for (resource, served) in resources {
                let Some(namespaces) = info.confine(&rule.namespaces, served) else { continue };
                let source = TargetRule { target: &target.name, rule };
                let new =
                    || MergedRules::new(resource, source, info.catalog.resources.get(resource));
                let rules = merged.entry(resource.clone()).or_insert_with(new);
                if let Err(conflict) = rules.add(source, &namespaces) {
                    let explain = || conflict.explain(source, resource, &info.name);
                    part.conflict.get_or_insert_with(explain);
                }
                part.needs.entry(resource.to_string()).or_default().push(namespaces);
            }
        }
        parts.insert(target.name.clone(), part);
    }
    Plan { watches: merged.values().flat_map(MergedRules::watches).collect(), parts, has_wildcards }
}

impl MemberInfo {
    fn expand(&self, wildcard: &Rule, policy: &Policy) -> Matches<'_> {
        let matches = |(resource, served): &(&GroupResource, &Served)| {
            wildcard.matches(resource)
                && policy.admits_in_wildcard(resource)
                && wildcard.version.as_ref().is_none_or(|own| served.versions.contains(own))
                && (served.namespaced || wildcard.namespaces.is_empty())
        };
        self.catalog.resources.iter().filter(matches).collect()
    }

    pub(crate) fn is_selected_by(&self, target: &Target) -> bool {
        target.clusters.matches(&self.name, &self.labels)
    }

    /// The namespaces that a rule comes to here: empty for all, and `None` for none.
    fn confine(
        &self,
        wanted: &BTreeSet<String>,
        served: Option<&Served>,
    ) -> Option<BTreeSet<String>> {
        let own = &self.namespaces;
        match served {
            Some(Served { namespaced: false, .. }) => own.is_empty().then(BTreeSet::new),
            _ if own.is_empty() => Some(wanted.clone()),
            _ if wanted.is_empty() => Some(own.clone()),
            _ => Some(own & wanted).filter(|both| !both.is_empty()),
        }
    }
}

impl TargetPlan {
    fn note_wildcard(&mut self, info: &MemberInfo, rule: &Rule, is_empty: bool, policy: &Policy) {
        let is_open = match &info.catalog.gaps {
            Gaps::Anywhere => true,
            Gaps::In(groups) => {
                groups.iter().any(|group| rule.matches_group(group) && policy.allows(group))
            }
        };
        self.is_open |= is_open;
        if is_empty && !is_open && self.unmatched.is_none() {
            let message = format!(
                "{} matches no resource that the cluster serves and a wildcard may include",
                rule.pattern
            );
            self.unmatched = Some(Error::new(Reason::NotServed, message));
        }
    }
}
