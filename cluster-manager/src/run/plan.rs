//! Which caches the targets need in one member. These are decisions alone, without effects.

mod share;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Error, GroupResource, Reason, Watch};

use self::share::{Claim, Share};
use super::{
    catalog::{Catalog, Gaps, Served},
    policy::Policy,
    target::{Rule, Target},
};

/// What a plan depends on of its member.
#[derive(Clone, Debug, Default)]
pub(super) struct Site {
    pub(super) name: String,
    pub(super) labels: BTreeMap<String, String>,
    /// The namespaces that it is confined to, if any.
    pub(super) namespaces: BTreeSet<String>,
    pub(super) catalog: Catalog,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Those of one resource have one version and projection, and no object in common.
    pub(super) watches: Vec<Watch>,
    /// By name, for each target that selects the member.
    pub(super) stakes: BTreeMap<String, Stake>,
    pub(super) has_wildcards: bool,
}

/// One target's part in a plan.
#[derive(Debug, Default)]
pub(super) struct Stake {
    /// By the name of each resource, the namespaces of each rule for it: none for all of them.
    pub(super) needs: BTreeMap<String, Vec<BTreeSet<String>>>,
    /// The first place in which it gave way.
    pub(super) conflict: Option<Error>,
    /// Whether a wildcard may match more than is known.
    pub(super) is_open: bool,
    /// A wildcard that certainly matches nothing.
    pub(super) unmatched: Option<Error>,
}

type Matches<'a> = BTreeMap<&'a GroupResource, &'a Served>;

/// What each wildcard matches across the fleet, by its target's name and its index.
#[derive(Default)]
pub(super) struct Precedents(BTreeMap<(String, usize), Sightings>);

/// How many members serve each resource in each form.
type Sightings = BTreeMap<(GroupResource, Served), usize>;

impl Precedents {
    pub(super) fn new(fleet: &[&Site], targets: &[Target], policy: &Policy) -> Self {
        let mut precedents = Self::default();
        for site in fleet {
            precedents.count(site, 1, targets, policy);
        }
        precedents
    }

    /// Adds a member's matches, or with `-1` takes them away. Returns whether plans may differ now.
    pub(super) fn count(
        &mut self,
        site: &Site,
        change: isize,
        targets: &[Target],
        policy: &Policy,
    ) -> bool {
        let mut differs = false;
        for target in targets.iter().filter(|target| site.is_selected_by(target)) {
            for rule in target.rules.iter().filter(|rule| rule.is_wildcard()) {
                let sightings = self.0.entry((target.name.clone(), rule.index)).or_default();
                let before = sightings.len();
                for (resource, served) in site.expand(rule, policy) {
                    let count = sightings.entry((resource.clone(), served.clone())).or_default();
                    *count = count.saturating_add_signed(change);
                }
                sightings.retain(|_, count| *count > 0);
                differs |= sightings.len() != before;
            }
        }
        differs
    }

    fn matches(&self, target: &Target, wildcard: &Rule) -> Matches<'_> {
        let sightings = self.0.get(&(target.name.clone(), wildcard.index));
        let seen = sightings.into_iter().flat_map(Sightings::keys);
        seen.map(|(resource, served)| (resource, served)).collect()
    }
}

/// Combines `targets`, of which the oldest comes first.
///
/// Where a member has never said what it serves, its wildcards follow the `precedents`. It then
/// shows as having no data for those resources, rather than as empty.
pub(super) fn plan(
    site: &Site,
    targets: &[Target],
    precedents: &Precedents,
    policy: &Policy,
) -> Plan {
    let mut shares = BTreeMap::<GroupResource, Share<'_>>::new();
    let (mut stakes, mut has_wildcards) = (BTreeMap::new(), false);
    for target in targets.iter().filter(|target| site.is_selected_by(target)) {
        let mut stake = Stake::default();
        for rule in &target.rules {
            let resources = match rule.is_wildcard() {
                false => vec![(&rule.pattern, site.catalog.resources.get(&rule.pattern))],
                true => {
                    has_wildcards = true;
                    let mut found = precedents.matches(target, rule);
                    found.retain(|resource, _| site.catalog.unseen.covers(resource.group()));
                    found.extend(site.expand(rule, policy));
                    stake.note_wildcard(site, rule, found.is_empty(), policy);
                    found.into_iter().map(|(resource, served)| (resource, Some(served))).collect()
                }
            };
            for (resource, served) in resources {
                let Some(namespaces) = site.confine(&rule.namespaces, served) else { continue };
                let claim = Claim { target: &target.name, rule };
                let new = || Share::new(resource, claim, site.catalog.resources.get(resource));
                let share = shares.entry(resource.clone()).or_insert_with(new);
                if let Err(clash) = share.add(claim, &namespaces) {
                    let explain = || clash.explain(claim, resource, &site.name);
                    stake.conflict.get_or_insert_with(explain);
                }
                stake.needs.entry(resource.to_string()).or_default().push(namespaces);
            }
        }
        stakes.insert(target.name.clone(), stake);
    }
    Plan { watches: shares.values().flat_map(Share::watches).collect(), stakes, has_wildcards }
}

impl Site {
    fn expand(&self, wildcard: &Rule, policy: &Policy) -> Matches<'_> {
        let matches = |(resource, served): &(&GroupResource, &Served)| {
            wildcard.matches(resource)
                && policy.admits_in_wildcard(resource)
                && wildcard.version.as_ref().is_none_or(|own| served.versions.contains(own))
                && (served.namespaced || wildcard.namespaces.is_empty())
        };
        self.catalog.resources.iter().filter(matches).collect()
    }

    pub(super) fn is_selected_by(&self, target: &Target) -> bool {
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

impl Stake {
    fn note_wildcard(&mut self, site: &Site, rule: &Rule, is_empty: bool, policy: &Policy) {
        let is_open = match &site.catalog.gaps {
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
