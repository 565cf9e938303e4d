//! The status of a `WatchTarget`.

use std::collections::BTreeMap;

use fleetwatch::{CacheState, CacheStatus, Error};
use fleetwatch_hub::{WatchTarget, WatchTargetStatus};

use super::{ACCEPTED, Observation, SYNCED, Shortfall, condition};
use crate::run::{plan::Stake, target::Target};

/// How one target fares in one member.
pub(in crate::run) struct Standing {
    conflict: Option<Error>,
    shortfall: Option<Shortfall>,
}

/// By name, for each target that selects the member.
pub(in crate::run) fn standings(seen: &Observation<'_>) -> BTreeMap<String, Standing> {
    let unsynced = seen.report.caches().iter().filter(|cache| cache.state() != CacheState::Synced);
    let unsynced: Vec<_> = unsynced.map(|cache| (cache.display_name(), cache)).collect();
    let standing = |stake: &Stake| {
        let caches = unsynced.iter().filter(|(resource, cache)| concerns(stake, resource, cache));
        let shortfall = seen.shortfall(caches.map(|(_, cache)| *cache), [stake].into_iter());
        let shortfall = shortfall.map(|shortfall| shortfall.of(seen.name));
        Standing { conflict: stake.conflict.clone(), shortfall }
    };
    seen.plan.stakes.iter().map(|(name, stake)| (name.clone(), standing(stake))).collect()
}

pub(in crate::run) fn of_target<'a>(
    object: &WatchTarget,
    target: &'a Target,
    members: impl Iterator<Item = &'a Standing>,
) -> WatchTargetStatus {
    let mut status = WatchTargetStatus::default();
    let (mut objection, mut behind) = (target.objections.first(), Vec::new());
    for Standing { conflict, shortfall } in members {
        status.matched_clusters += 1;
        objection = objection.or(conflict.as_ref());
        match shortfall {
            Some(shortfall) => behind.push(shortfall),
            None if conflict.is_some() || !target.objections.is_empty() => {}
            None => status.synced_clusters += 1,
        }
    }
    let syncing = CacheState::Syncing.to_string();
    let worst = behind.into_iter().min_by_key(|shortfall| shortfall.reason == syncing);
    let synced = match worst {
        _ if objection.is_some() => {
            Err(Shortfall::new("NotAccepted", "part of the spec is not in force; see Accepted"))
        }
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
fn concerns(stake: &Stake, resource: &str, cache: &CacheStatus) -> bool {
    stake.needs.get(resource).into_iter().flatten().any(|namespaces| {
        cache.namespace().is_none_or(|own| namespaces.is_empty() || namespaces.contains(own))
    })
}
