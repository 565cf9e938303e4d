//! The status of a `MemberCluster`.

use std::collections::BTreeMap;

use fleetwatch::{CacheStatus, Discovery, Reason};
use fleetwatch_hub::{MemberCluster, MemberClusterStatus, ResourceStatus};

use super::{Cause, Observation, Outcome, READY, SYNCED, condition, worst};

/// `None` while the member's address and credentials are being tried. The status then keeps its
/// old generation, and neither a restart nor a new token makes `Ready` flicker.
pub(in crate::run) fn of_member(
    entry: &MemberCluster,
    seen: &Observation<'_>,
) -> Option<MemberClusterStatus> {
    let (generation, old) = (entry.metadata.generation, entry.status.clone().unwrap_or_default());
    let mut status = MemberClusterStatus::default();
    let (ready, synced) = if seen.origin == format!("MemberCluster {}", seen.name) {
        if !seen.health.is_current() || (seen.failure().is_none() && seen.discovery.is_none()) {
            return None;
        }
        let version = seen.discovery.as_ref().and_then(Discovery::kubernetes_version);
        status.kubernetes_version = version.map_or(old.kubernetes_version, str::to_owned);
        status.cluster_id = seen.health.cluster_id().map_or(old.cluster_id, str::to_owned);
        status.resources = resources(seen.report.caches());
        (ready(seen), synced(seen))
    } else {
        let message = format!("the name is taken by {}; rename or remove one of them", seen.origin);
        let taken = Err(Cause::new(Reason::Conflict, message));
        (taken.clone(), taken)
    };
    status.observed_generation = generation;
    status.conditions = [(READY, ready), (SYNCED, synced)]
        .map(|(kind, outcome)| condition(kind, outcome, generation, &old.conditions))
        .into();
    Some(status)
}

fn ready(seen: &Observation<'_>) -> Outcome {
    let Some(error) = seen.failure() else {
        return Ok("the cluster answers and accepts the credentials".to_owned());
    };
    let advice = match error.reason() {
        Reason::Unreachable => {
            "; check that the kubeconfig's server is up, and can be reached from cluster-manager"
        }
        _ => "",
    };
    Err(Cause::new(error.reason(), format!("{error}{advice}")))
}

fn synced(seen: &Observation<'_>) -> Outcome {
    match seen.cause(seen.report.caches().iter(), seen.plan.parts.values()) {
        Some(cause) => Err(cause),
        // Otherwise a wait would end before the target that was applied with the member took effect.
        None if seen.report.caches().is_empty() => {
            Err(Cause::new("NoResources", "no WatchTarget asks for anything in this member"))
        }
        None => Ok("every cache is current".to_owned()),
    }
}

fn resources(caches: &[CacheStatus]) -> Vec<ResourceStatus> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for cache in caches {
        by_name.entry(cache.display_name()).or_default().push(cache);
    }
    let describe = |(name, caches): (String, Vec<&CacheStatus>)| {
        let cache = worst(caches.into_iter())?;
        let mut status = ResourceStatus::new(name, cache.state().to_string());
        match cache.error() {
            Some(error) => {
                (status.reason, status.message) = (error.reason().to_string(), error.to_string());
            }
            None => status.message = cache.notice().unwrap_or_default().to_owned(),
        }
        Some(status)
    };
    by_name.into_iter().filter_map(describe).collect()
}
