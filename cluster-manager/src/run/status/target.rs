//! The status of a `WatchTarget`.

use fleetwatch::{CacheState, CacheStatus};
use fleetwatch_hub::{WatchTarget, WatchTargetStatus};

use super::{ACCEPTED, Observation, SYNCED, Shortfall, condition};
use crate::run::{plan::Stake, target::Target};

pub(in crate::run) fn of_target<'a>(
    object: &WatchTarget,
    target: &Target,
    members: impl Iterator<Item = &'a Observation<'a>>,
) -> WatchTargetStatus {
    let mut status = WatchTargetStatus::default();
    let (mut objection, mut behind) = (target.objections.first(), Vec::new());
    for seen in members {
        let Some(stake) = seen.plan.stakes.get(&target.name) else { continue };
        status.matched_clusters += 1;
        objection = objection.or(stake.conflict.as_ref());
        let caches = seen.report.caches().iter().filter(|cache| holds_up(cache, stake));
        match seen.shortfall(caches, [stake].into_iter()) {
            Some(shortfall) => behind.push(shortfall.of(seen.name)),
            None if stake.conflict.is_some() || !target.objections.is_empty() => {}
            None => status.synced_clusters += 1,
        }
    }
    let syncing = CacheState::Syncing.to_string();
    let worst = behind.into_iter().min_by_key(|shortfall| shortfall.reason == syncing);
    let synced = match worst {
        _ if objection.is_some() => {
            Err(Shortfall::new("NotAccepted", "part of the spec is not in force; see Accepted"))
        }
        Some(shortfall) => Err(shortfall),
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

/// Whether the cache is not synced, and may hold objects that the target asks for.
fn holds_up(cache: &CacheStatus, stake: &Stake) -> bool {
    if cache.state() == CacheState::Synced {
        return false;
    }
    let name = cache.resource_name();
    stake.needs.iter().any(|(resource, namespaces)| {
        cache.namespace().is_none_or(|own| namespaces.is_empty() || namespaces.contains(own))
            && resource.to_string() == name
    })
}
