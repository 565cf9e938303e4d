//! The status of a `WatchTarget`.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{CacheState, CacheStatus, Error, Reason};
use fleetwatch_hub::{ReplicaStatus, WatchTarget, WatchTargetStatus};
use serde::{Deserialize, Serialize};

use super::{ACCEPTED, Cause, Observation, SYNCED, condition};
use crate::planner::{Target, TargetPlan};

/// How one target fares in one member.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::run) struct TargetState {
    #[serde(skip_serializing_if = "Option::is_none")]
    conflict: Option<Error>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

/// How one target fares in the whole fleet, kept up to date one member at a time.
#[derive(Default)]
pub(in crate::run) struct TargetSummary {
    matched: BTreeSet<String>,
    /// The members that have a conflict, or are not synced.
    unsynced: BTreeSet<String>,
    conflicts: BTreeMap<String, Error>,
    failing: BTreeMap<String, Cause>,
    /// Those that only need time.
    syncing: BTreeMap<String, Cause>,
    /// By name, if the members are divided among replicas.
    replicas: BTreeMap<String, ReplicaStatus>,
}

impl TargetState {
    fn is_synced(&self) -> bool {
        self.conflict.is_none() && self.cause.is_none()
    }
}

impl TargetSummary {
    /// Sets the target's state in a member to that of its best copy. Each copy has its replica's name, and no
    /// state if that replica has yet to work from the present target.
    pub(in crate::run) fn set_copies<'a>(
        &mut self,
        member: &str,
        copies: impl Iterator<Item = (&'a str, Option<&'a TargetState>)>,
    ) {
        let lacking = |cause: Cause| TargetState { conflict: None, cause: Some(cause.of(member)) };
        let count = |(replica, state): (&str, Option<&TargetState>)| {
            let share = self.replicas.entry(replica.to_owned()).or_default();
            replica.clone_into(&mut share.name);
            share.matched_clusters += 1;
            share.synced_clusters += i32::from(state.is_some_and(TargetState::is_synced));
            state.cloned().unwrap_or_else(|| {
                lacking(Cause::new(CacheState::Syncing, "the first lists are being read"))
            })
        };
        let best = copies.map(count).max_by_key(TargetState::is_synced);
        self.set(
            member,
            Some(best.unwrap_or_else(|| {
                lacking(Cause::new(Reason::NotOwned, "no answering replica holds it"))
            })),
        );
    }

    /// Sets the target's state in a member. With `None`, the target does not select it.
    pub(in crate::run) fn set(&mut self, member: &str, state: Option<TargetState>) {
        self.matched.remove(member);
        self.unsynced.remove(member);
        self.conflicts.remove(member);
        self.failing.remove(member);
        self.syncing.remove(member);
        let Some(TargetState { conflict, cause }) = state else { return };
        self.matched.insert(member.to_owned());
        if conflict.is_some() || cause.is_some() {
            self.unsynced.insert(member.to_owned());
        }
        self.conflicts.extend(conflict.map(|conflict| (member.to_owned(), conflict)));
        if let Some(cause) = cause {
            let is_syncing = cause.reason == CacheState::Syncing.to_string();
            let behind = if is_syncing { &mut self.syncing } else { &mut self.failing };
            behind.insert(member.to_owned(), cause);
        }
    }
}

/// By name, for each target that selects the member.
pub(in crate::run) fn target_states(seen: &Observation<'_>) -> BTreeMap<String, TargetState> {
    let unsynced = seen.report.caches().iter().filter(|cache| cache.state() != CacheState::Synced);
    let unsynced: Vec<_> = unsynced.map(|cache| (cache.display_name(), cache)).collect();
    let state = |part: &TargetPlan| {
        let caches = unsynced.iter().filter(|(resource, cache)| concerns(part, resource, cache));
        let cause = seen.cause(caches.map(|(_, cache)| *cache), [part].into_iter());
        let cause = cause.map(|cause| cause.of(seen.name));
        TargetState { conflict: part.conflict.clone(), cause }
    };
    seen.plan.parts.iter().map(|(name, part)| (name.clone(), state(part))).collect()
}

pub(in crate::run) fn of_target(
    object: &WatchTarget,
    target: &Target,
    summary: &TargetSummary,
    membership_error: Option<&Error>,
) -> WatchTargetStatus {
    let mut status = WatchTargetStatus::default();
    let count = |members: usize| members.try_into().unwrap_or(i32::MAX);
    status.replicas = summary.replicas.values().cloned().collect();
    status.matched_clusters = count(summary.matched.len());
    if target.errors.is_empty() {
        status.synced_clusters = count(summary.matched.len() - summary.unsynced.len());
    }
    let rejection = target.errors.first().or(summary.conflicts.values().next());
    let worst = summary.failing.values().chain(summary.syncing.values()).next();
    let synced = match worst {
        _ if rejection.is_some() => {
            Err(Cause::new("NotAccepted", "part of the spec is not in force; see Accepted"))
        }
        _ if let Some(error) = membership_error => Err(error.into()),
        Some(cause) => Err(cause.clone()),
        // Otherwise a wait would end before the members that were applied with it took effect.
        None if status.matched_clusters == 0 => {
            Err(Cause::new("NoClusters", "no member matches; check spec.clusterSelector"))
        }
        None => Ok("its caches are current in every matched member".to_owned()),
    };
    let accepted = match rejection {
        Some(error) => Err(error.into()),
        None => Ok("the whole spec is in force".to_owned()),
    };
    let old = object.status.as_ref().map_or(&[][..], |old| &old.conditions);
    status.observed_generation = object.metadata.generation;
    status.conditions = [(ACCEPTED, accepted), (SYNCED, synced)]
        .map(|(kind, outcome)| condition(kind, outcome, object.metadata.generation, old))
        .into();
    status
}

/// Whether the cache, which is of `resource`, may hold objects that the target asks for.
fn concerns(part: &TargetPlan, resource: &str, cache: &CacheStatus) -> bool {
    part.needs.get(resource).into_iter().flatten().any(|namespaces| {
        cache.namespace().is_none_or(|own| namespaces.is_empty() || namespaces.contains(own))
    })
}
