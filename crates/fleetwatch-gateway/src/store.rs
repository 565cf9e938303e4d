//! The gateway's own picture of the fleet: every object in order and with a version, the states of
//! the caches, and the latest changes.
//!
//! One task, the [`Writer`], changes it. Readers take [`Snapshot`]s, which share all that they hold.

mod collection;
mod log;
mod relabel;
mod snapshot;
mod startup;
mod tree;
mod update;
mod writer;

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{CacheStatus, Error, GroupResource, ResourceInfo};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    log::{Change, Entry, Log},
    snapshot::{MemberSnapshot, Snapshot, Wanted},
    startup::Startup,
    tree::{Stored, Tree},
    writer::Writer,
};
use crate::{
    members::{Labels, Members},
    resource::{ResourceKey, lacks_data, stands_for},
    version::Version,
};

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) version: Version,
    pub(crate) members: BTreeMap<Arc<str>, Member>,
    pub(crate) log: Log,
    /// The registry's. This one stays until the members that were missing are in the store.
    pub(crate) membership_error: Option<Error>,
}

/// A member that has at least one cache.
#[derive(Debug, Default)]
pub(crate) struct Member {
    pub(crate) caches: Arc<Vec<CacheStatus>>,
    pub(crate) labels: Arc<Labels>,
    /// The objects that are served, for each resource that has any, as this member defines it.
    trees: Vec<(ResourceInfo, Tree)>,
    progress: BTreeMap<ResourceKey, Progress>,
}

/// How far one resource of one member has come, in the member's own `resourceVersion`s. It tells
/// whether another replica's copy is behind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The newest change that readers can have seen.
    pub(crate) newest_change: u64,
    /// Every change up to this version is included.
    pub(crate) complete_to: u64,
}

impl Member {
    /// One whose objects are in another replica.
    pub(crate) fn without_objects(caches: Arc<Vec<CacheStatus>>, labels: Arc<Labels>) -> Self {
        Self { caches, labels, ..Self::default() }
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &ResourceInfo> {
        self.caches.iter().filter_map(CacheStatus::resource)
    }
}

impl Store {
    pub(crate) fn new(log_bytes: usize) -> Self {
        Self {
            version: Version::first(),
            members: BTreeMap::new(),
            log: Log::new(log_bytes),
            membership_error: None,
        }
    }

    pub(crate) fn objects(&self) -> usize {
        self.members.values().flat_map(|member| &member.trees).map(|(_, tree)| tree.len()).sum()
    }

    /// Each cached resource, as the first member that has it describes it.
    pub(crate) fn resources(&self) -> BTreeMap<(&GroupResource, &str), &ResourceInfo> {
        let mut resources = BTreeMap::new();
        for info in self.members.values().flat_map(Member::resources) {
            resources.entry((info.group_resource(), info.version())).or_insert(info);
        }
        resources
    }

    /// A placeholder without data that stands for no resource which another member has resolved.
    /// While there is one, any resource may turn out to be cached.
    pub(crate) fn unresolved(&self, members: &Members) -> Option<&CacheStatus> {
        let resources = self.resources();
        let mut caches = self.selected(members).flat_map(|(_, member)| member.caches.iter());
        caches.find(|cache| {
            cache.resource().is_none()
                && lacks_data(cache)
                && !resources.values().any(|resource| stands_for(cache, resource))
        })
    }

    fn selected(&self, members: &Members) -> impl Iterator<Item = (&Arc<str>, &Member)> {
        let named = members.named().into_iter().flatten();
        let named = named.filter_map(|name| self.members.get_key_value(name.as_str()));
        let all = members.named().is_none().then_some(&self.members).into_iter().flatten();
        named.chain(all).filter(|(name, own)| members.selects(name, &own.labels))
    }
}
