//! The fleet at one moment: the body of `/status`, and the source of the metrics.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::SystemTime,
};

use fleetwatch::{CacheState, CacheStatus, Error, Health, InformerManager, Reason, ResourceInfo};
use jiff::Timestamp;
use serde::Serialize;

use super::Subject;

#[derive(Debug, Serialize)]
pub(super) struct Status {
    pub(super) version: &'static str,
    pub(super) time: Time,
    pub(super) ready: bool,
    /// Only `run` has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) hub: Option<Hub>,
    /// Whether `members` is certain to be all of them.
    #[serde(rename = "membersKnown")]
    members_known: bool,
    /// What is wrong with the list of members itself.
    pub(super) problems: Vec<Cause>,
    pub(super) members: Vec<Member>,
}

#[derive(Debug, Serialize)]
pub(super) struct Hub {
    pub(super) ready: bool,
    since: Time,
    #[serde(flatten)]
    cause: Option<Cause>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Member {
    pub(super) name: String,
    labels: BTreeMap<String, String>,
    pub(super) ready: bool,
    since: Time,
    #[serde(flatten)]
    cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes_version: Option<String>,
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    cluster_id: Option<String>,
    pub(super) resources: Vec<Resource>,
}

/// The caches of one resource in one member: their sums, and the state of the worst.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resource {
    pub(super) resource: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    namespaces: BTreeSet<String>,
    pub(super) state: CacheState,
    since: Time,
    #[serde(flatten)]
    pub(super) cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notice: Option<String>,
    pub(super) objects: u64,
    pub(super) packed_bytes: u64,
    pub(super) skipped: u64,
    pub(super) events: u64,
    pub(super) relists: u64,
    pub(super) errors: u64,
    /// When the first of those that are stale became so.
    #[serde(skip)]
    pub(super) stale_since: Option<SystemTime>,
}

#[derive(Debug, Serialize)]
pub(super) struct Cause {
    pub(super) reason: Reason,
    message: String,
}

/// RFC 3339, in whole seconds.
#[derive(Debug, Serialize)]
pub(super) struct Time(Timestamp);

impl Status {
    pub(super) fn of(Subject { registry, informer, gateway, hub, .. }: &Subject) -> Self {
        let members_known = registry.membership_error().is_none();
        let report = informer.report();
        let resolved: HashSet<_> =
            report.caches().iter().filter_map(CacheStatus::resource).collect();
        let mut caches = HashMap::<&str, BTreeMap<String, Vec<&CacheStatus>>>::new();
        let mut borrowed = HashMap::new();
        for cache in report.caches() {
            let name = match cache.resource() {
                Some(_) => cache.display_name(),
                None => {
                    let name = borrowed.entry(cache.watch().resource());
                    name.or_insert_with(|| borrowed_name(cache, &resolved)).clone()
                }
            };
            let resources = caches.entry(cache.cluster()).or_default();
            resources.entry(name).or_default().push(cache);
        }
        let member = |manager: &InformerManager| {
            let own = caches.remove(manager.name()).into_iter().flatten();
            Member::of(
                manager,
                own.filter_map(|(name, caches)| Resource::of(name, &caches)).collect(),
            )
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            time: SystemTime::now().into(),
            ready: gateway.is_ready(),
            hub: hub.as_ref().map(|hub| Hub::of(&hub.health())),
            members_known,
            problems: registry.problems().iter().map(Cause::from).collect(),
            members: registry.members().iter().map(member).collect(),
        }
    }
}

/// A member that has never answered knows `deploy` only by that spelling, so it borrows the name
/// that the others give it.
fn borrowed_name(cache: &CacheStatus, resolved: &HashSet<&ResourceInfo>) -> String {
    let alike = resolved.iter().filter(|info| cache.watch().resource().matches(info));
    let borrowed = alike.map(|info| info.group_resource().to_string()).min();
    borrowed.unwrap_or_else(|| cache.display_name())
}

impl Hub {
    fn of(health: &Health) -> Self {
        let cause = health.error().map(Cause::from);
        Self { ready: health.is_ready(), since: health.since().into(), cause }
    }
}

impl Member {
    fn of(manager: &InformerManager, resources: Vec<Resource>) -> Self {
        let (health, discovery) = (manager.health(), manager.discovery());
        Self {
            name: manager.name().to_owned(),
            labels: manager.labels(),
            ready: health.is_ready(),
            since: health.since().into(),
            cause: health.error().map(Cause::from),
            kubernetes_version: discovery.and_then(|d| d.kubernetes_version().map(str::to_owned)),
            cluster_id: health.cluster_id().map(str::to_owned),
            resources,
        }
    }
}

impl Resource {
    fn of(resource: String, caches: &[&CacheStatus]) -> Option<Self> {
        let worst = caches.iter().max_by_key(|cache| severity(cache.state()))?;
        let sum = |count: fn(&CacheStatus) -> u64| caches.iter().map(|cache| count(cache)).sum();
        let stale = caches.iter().filter(|cache| cache.state() == CacheState::Stale);
        Some(Self {
            resource,
            namespaces: caches.iter().filter_map(|c| c.namespace()).map(str::to_owned).collect(),
            state: worst.state(),
            since: worst.since().into(),
            cause: worst.error().map(Cause::from),
            notice: caches.iter().find_map(|cache| cache.notice()).map(str::to_owned),
            objects: sum(|cache| cache.objects() as u64),
            packed_bytes: sum(|cache| cache.packed_bytes() as u64),
            skipped: sum(|cache| cache.skipped() as u64),
            events: sum(CacheStatus::events),
            relists: sum(CacheStatus::relists),
            errors: sum(CacheStatus::errors),
            stale_since: stale.map(|cache| cache.since()).min(),
        })
    }
}

fn severity(state: CacheState) -> u8 {
    match state {
        CacheState::Synced => 0,
        CacheState::Syncing => 1,
        CacheState::Stale => 2,
        _ => 3,
    }
}

impl From<&Error> for Cause {
    fn from(error: &Error) -> Self {
        Self { reason: error.reason(), message: error.message().to_owned() }
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let seconds = Timestamp::try_from(time).unwrap_or_default().as_second();
        Self(Timestamp::from_second(seconds).unwrap_or_default())
    }
}
