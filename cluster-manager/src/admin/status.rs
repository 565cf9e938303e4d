//! The fleet at one moment: the body of `/status`, and the source of the metrics.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::SystemTime,
};

use fleetwatch::{CacheState, CacheStatus, Error, Health, InformerManager, Reason, ResourceInfo};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Monitored;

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
    /// This replica's name, if the members are divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replica: Option<String>,
    pub(super) members: Vec<Member>,
}

#[derive(Debug, Serialize)]
pub(super) struct Hub {
    pub(super) ready: bool,
    since: Time,
    #[serde(flatten)]
    cause: Option<Cause>,
}

#[derive(Debug, Serialize, Deserialize)]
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
    /// The replica that owns it, if the members are divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    /// Every replica that holds it, if the members are divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<Vec<String>>,
    pub(super) resources: Vec<Resource>,
}

/// The caches of one resource in one member: their sums, and the state of the worst.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resource {
    pub(super) resource: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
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

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cause {
    pub(super) reason: Reason,
    message: String,
}

/// RFC 3339, in whole seconds.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Time(Timestamp);

impl Status {
    /// It has only the members that this replica holds.
    pub(super) fn of(
        Monitored { registry, informer, gateway, hub, peers, .. }: &Monitored,
    ) -> Self {
        let members_known = registry.membership_error().is_none();
        let (report, ownership) = (informer.report(), peers.as_ref().map(|own| &own.ownership));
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
            let mut member = Member::of(
                manager,
                own.filter_map(|(name, caches)| Resource::of(name, &caches)).collect(),
            );
            member.owner = ownership.and_then(|own| own.owner(manager.name()));
            member.holders = ownership.map(|own| vec![own.name().to_owned()]);
            member
        };
        let is_held = |member: &Member| {
            member.cause.as_ref().is_none_or(|own| own.reason != Reason::NotOwned)
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            time: SystemTime::now().into(),
            ready: gateway.is_ready(),
            hub: hub.as_ref().map(|hub| Hub::of(&hub.health())),
            members_known,
            problems: registry.problems().iter().map(Cause::from).collect(),
            replica: ownership.map(|own| own.name().to_owned()),
            members: registry.members().iter().map(member).filter(is_held).collect(),
        }
    }

    /// Adds the members of the other replicas, and those that none holds. Each shows as its best copy.
    pub(super) fn with_others(self, monitored: &Monitored, others: Vec<Vec<Member>>) -> Self {
        let mut copies = HashMap::<String, Vec<Member>>::new();
        for member in self.members.into_iter().chain(others.into_iter().flatten()) {
            copies.entry(member.name.clone()).or_default().push(member);
        }
        let member = |manager: &InformerManager| {
            let copies = copies.remove(manager.name()).unwrap_or_default();
            let holders =
                BTreeSet::from_iter(copies.iter().flat_map(|own| own.holders.clone()).flatten());
            let synced = |own: &Member| {
                own.resources.iter().filter(|own| own.state == CacheState::Synced).count()
            };
            let best = copies
                .into_iter()
                .max_by_key(|own| (synced(own), own.ready))
                .unwrap_or_else(|| {
                    let cause = Cause {
                        reason: Reason::NotOwned,
                        message: "no answering replica holds the member".to_owned(),
                    };
                    Member { cause: Some(cause), ready: false, ..Member::of(manager, Vec::new()) }
                });
            Member { holders: Some(Vec::from_iter(holders)), ..best }
        };
        Self { members: monitored.registry.members().iter().map(member).collect(), ..self }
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
            owner: None,
            holders: None,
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
