//! The status of a `WatchTarget`.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{CacheState, CacheStatus, Error, Reason};
use fleetwatch_hub::{ReplicaStatus, WatchTarget, WatchTargetStatus};
use serde::{Deserialize, Serialize};

use super::{ACCEPTED, Observation, SYNCED, Shortfall, condition};
use crate::planner::{Target, TargetPlan};

/// How one target fares in one member.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::run) struct Standing {
    #[serde(skip_serializing_if = "Option::is_none")]
    conflict: Option<Error>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shortfall: Option<Shortfall>,
}

/// How one target fares in the whole fleet, kept up to date one member at a time.
#[derive(Default)]
pub(in crate::run) struct Tally {
    matched: BTreeSet<String>,
    /// The members that have a conflict or a shortfall.
    unsynced: BTreeSet<String>,
    conflicts: BTreeMap<String, Error>,
    failing: BTreeMap<String, Shortfall>,
    /// Those that only need time.
    syncing: BTreeMap<String, Shortfall>,
    /// By name, if the members are divided among replicas.
    replicas: BTreeMap<String, ReplicaStatus>,
}

impl Standing {
    fn is_synced(&self) -> bool {
        self.conflict.is_none() && self.shortfall.is_none()
    }
}

impl Tally {
    /// Sets a member's standing to that of its best copy. Each copy has its replica's name, and no
    /// standing if that replica has yet to work from the present target.
    pub(in crate::run) fn set_copies<'a>(
        &mut self,
        member: &str,
        copies: impl Iterator<Item = (&'a str, Option<&'a Standing>)>,
    ) {
        let lacking = |shortfall: Shortfall| Standing {
            conflict: None,
            shortfall: Some(shortfall.of(member)),
        };
        let count = |(replica, standing): (&str, Option<&Standing>)| {
            let share = self.replicas.entry(replica.to_owned()).or_default();
            replica.clone_into(&mut share.name);
            share.matched_clusters += 1;
            share.synced_clusters += i32::from(standing.is_some_and(Standing::is_synced));
            standing.cloned().unwrap_or_else(|| {
                lacking(Shortfall::new(CacheState::Syncing, "the first lists are being read"))
            })
        };
        let best = copies.map(count).max_by_key(Standing::is_synced);
        self.set(
            member,
            Some(best.unwrap_or_else(|| {
                lacking(Shortfall::new(Reason::NotOwned, "no replica holds it"))
            })),
        );
    }

    /// Sets a member's standing. With `None`, the target does not select it.
    pub(in crate::run) fn set(&mut self, member: &str, standing: Option<Standing>) {
        self.matched.remove(member);
        self.unsynced.remove(member);
        self.conflicts.remove(member);
        self.failing.remove(member);
        self.syncing.remove(member);
        let Some(Standing { conflict, shortfall }) = standing else { return };
        self.matched.insert(member.to_owned());
        if conflict.is_some() || shortfall.is_some() {
            self.unsynced.insert(member.to_owned());
        }
        self.conflicts.extend(conflict.map(|conflict| (member.to_owned(), conflict)));
        if let Some(shortfall) = shortfall {
            let is_syncing = shortfall.reason == CacheState::Syncing.to_string();
            let behind = if is_syncing { &mut self.syncing } else { &mut self.failing };
            behind.insert(member.to_owned(), shortfall);
        }
    }
}

/// By name, for each target that selects the member.
pub(in crate::run) fn standings(seen: &Observation<'_>) -> BTreeMap<String, Standing> {
    let unsynced = seen.report.caches().iter().filter(|cache| cache.state() != CacheState::Synced);
    let unsynced: Vec<_> = unsynced.map(|cache| (cache.display_name(), cache)).collect();
    let standing = |part: &TargetPlan| {
        let caches = unsynced.iter().filter(|(resource, cache)| concerns(part, resource, cache));
        let shortfall = seen.shortfall(caches.map(|(_, cache)| *cache), [part].into_iter());
        let shortfall = shortfall.map(|shortfall| shortfall.of(seen.name));
        Standing { conflict: part.conflict.clone(), shortfall }
    };
    seen.plan.parts.iter().map(|(name, part)| (name.clone(), standing(part))).collect()
}

pub(in crate::run) fn of_target(
    object: &WatchTarget,
    target: &Target,
    tally: &Tally,
    membership_error: Option<&Error>,
) -> WatchTargetStatus {
    let mut status = WatchTargetStatus::default();
    let count = |members: usize| members.try_into().unwrap_or(i32::MAX);
    status.replicas = tally.replicas.values().cloned().collect();
    status.matched_clusters = count(tally.matched.len());
    if target.errors.is_empty() {
        status.synced_clusters = count(tally.matched.len() - tally.unsynced.len());
    }
    let objection = target.errors.first().or(tally.conflicts.values().next());
    let worst = tally.failing.values().chain(tally.syncing.values()).next();
    let synced = match worst {
        _ if objection.is_some() => {
            Err(Shortfall::new("NotAccepted", "part of the spec is not in force; see Accepted"))
        }
        _ if let Some(error) = membership_error => Err(error.into()),
        Some(shortfall) => Err(shortfall.clone()),
        // Otherwise a wait would end before the members that were applied with it took effect.
        None if status.matched_clusters == 0 => {
            Err(Shortfall::new("NoClusters", "no member matches; check spec.clusterSelector"))
        }
        None => Ok("its caches are current in every matched member".to_owned()),
    };
    let accepted = match objection {
        Some(error) => Err(error.into()),
        None => Ok("the whole spec is in force".to_owned()),
    };
    let old = object.status.as_ref().map_or(&[][..], |old| &old.conditions);
    status.observed_generation = object.metadata.generation;
    status.conditions = [(ACCEPTED, accepted), (SYNCED, synced)]
        .map(|(kind, verdict)| condition(kind, verdict, object.metadata.generation, old))
        .into();
    status
}

/// Whether the cache, which is of `resource`, may hold objects that the target asks for.
fn concerns(part: &TargetPlan, resource: &str, cache: &CacheStatus) -> bool {
    part.needs.get(resource).into_iter().flatten().any(|namespaces| {
        cache.namespace().is_none_or(|own| namespaces.is_empty() || namespaces.contains(own))
    })
}
