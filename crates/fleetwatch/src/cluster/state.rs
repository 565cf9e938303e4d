//! What changes about a member while it runs: its description, its discovery, and which caches
//! each watch uses.

mod transaction;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexMap;

pub(super) use self::transaction::{Released, Transaction};
use super::{Discovery, Member, cache_pool::CachePool, plan};
use crate::{
    Error, GroupResource, ResourceInfo, Watch,
    informer::{Cache, CacheSet},
};

/// Asks a member to keep the caches of `watch` in `cache_set`.
#[derive(Clone)]
pub(crate) struct WatchRequest {
    pub(crate) watch: Watch,
    pub(crate) cache_set: Arc<CacheSet>,
}

/// Everything about a member that changes, under one lock.
pub(super) struct MemberState {
    pub(super) member: Member,
    pub(super) discovery: Option<Discovery>,
    /// Why the last round of discovery failed, if it did.
    pub(super) discovery_error: Option<Error>,
    /// The number of the round that gave `discovery`.
    round: Option<u64>,
    pub(super) caches: CachePool,
    pub(super) denied: plan::Denied,
    /// What users of the member want saved with its caches.
    pub(super) notes: BTreeMap<String, String>,
    bindings: BTreeMap<Watch, Binding>,
}

/// The caches of one watch, and the cache sets that hold them.
#[derive(Default)]
struct Binding {
    /// Each cache set, by its address, and how many times it has asked for the watch.
    cache_sets: IndexMap<usize, (Arc<CacheSet>, isize)>,
    resource: Option<ResourceInfo>,
    /// The caches that readers of the watch see now.
    shown: Vec<Arc<Cache>>,
    /// The caches that will replace those shown. They wait here until they have listed, so that
    /// readers are never without data.
    next: Vec<Arc<Cache>>,
}

impl MemberState {
    pub(super) fn new(member: Member, caches: CachePool) -> Self {
        Self {
            member,
            discovery: None,
            discovery_error: None,
            round: None,
            caches,
            denied: BTreeSet::new(),
            notes: BTreeMap::new(),
            bindings: BTreeMap::new(),
        }
    }

    /// The running caches that `watch` would use. The result is empty unless all of them run.
    pub(super) fn caches_for(&self, watch: &Watch) -> Vec<Arc<Cache>> {
        if let Some(binding) = self.bindings.get(watch) {
            return binding.shown.clone();
        }
        let resource = plan::resolve(watch, self.discovery.as_ref(), None, false);
        let specs = plan::specs(watch, &self.member, resource.as_ref(), &self.denied);
        specs
            .iter()
            .map(|spec| self.caches.get(spec).cloned())
            .collect::<Option<_>>()
            .unwrap_or_default()
    }

    /// The version in which some watch caches `resource`.
    pub(super) fn cached_version(&self, resource: &GroupResource) -> Option<&ResourceInfo> {
        let mut cached = self.bindings.values().filter_map(|binding| binding.resource.as_ref());
        cached.find(|info| info.group_resource() == resource)
    }

    /// Whether some watch is waiting for new caches to list.
    pub(super) fn is_moving(&self) -> bool {
        self.bindings.values().any(|binding| !binding.next.is_empty())
    }

    /// Forgets that a list of all namespaces was forbidden, so that it is tried again. That is done
    /// only where the fallback namespace has data to serve meanwhile.
    ///
    /// Rights may have been granted since, and a server that is starting may not have loaded them.
    fn retry_denied_lists(&mut self) {
        let Self { denied, bindings, .. } = self;
        denied.retain(|(resource, scope)| {
            bindings.iter().any(|(watch, binding)| {
                watch.scope() == scope
                    && binding.resource.as_ref().is_some_and(|own| own.group_resource() == resource)
                    && !binding.shown.iter().any(|cache| cache.state().has_data())
            })
        });
    }

    /// Whether a change to a CRD could concern a watch. That is so if the watch is not resolved
    /// yet, or if its group has a dot, as the group of every CRD does.
    pub(super) fn depends_on_definitions(&self) -> bool {
        let depends =
            |b: &Binding| b.resource.as_ref().is_none_or(|info| info.group().contains('.'));
        self.discovery.is_some() && self.bindings.values().any(depends)
    }
}
