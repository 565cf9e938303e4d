//! The gateway's own picture of the fleet: every object in order and with a version, the states of
//! the caches, and the latest changes.
//!
//! One task, the [`Fold`], writes it. Readers take [`Snapshot`]s, which share all that they hold.

mod fold;
mod log;
mod tree;
mod version;

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{CacheStatus, GroupResource, ResourceInfo};

pub(crate) use self::{
    fold::Fold,
    log::{Change, Entry, Log},
    tree::{Stored, Tree},
    version::Version,
};
use crate::selection::Members;

#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) version: Version,
    pub(crate) members: BTreeMap<Arc<str>, Member>,
    pub(crate) log: Log,
}

/// One version of a resource, as a URL names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceKey {
    pub(crate) resource: GroupResource,
    pub(crate) version: Arc<str>,
}

/// A member that has at least one cache.
#[derive(Clone, Debug, Default)]
pub(crate) struct Member {
    pub(crate) caches: Arc<Vec<CacheStatus>>,
    objects: BTreeMap<ResourceKey, Tree>,
}

/// One resource of some members, at one version of the index.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) version: Version,
    pub(crate) resource: ResourceInfo,
    /// By name.
    pub(crate) holdings: Vec<Holding>,
}

/// What one member has of a resource.
#[derive(Debug)]
pub(crate) struct Holding {
    pub(crate) cluster: Arc<str>,
    /// Those of any version, and the placeholders that may come to mean it.
    pub(crate) caches: Vec<CacheStatus>,
    pub(crate) objects: Tree,
}

impl ResourceKey {
    pub(crate) fn new(resource: GroupResource, version: &str) -> Self {
        Self { resource, version: version.into() }
    }

    pub(crate) fn of(info: &ResourceInfo) -> Self {
        Self::new(info.group_resource().clone(), info.version())
    }

    pub(crate) fn names(&self, info: &ResourceInfo) -> bool {
        self.resource == *info.group_resource() && *self.version == *info.version()
    }
}

/// Whether the objects of two members can be served as one resource. Their CRDs may disagree.
pub(crate) fn is_same_form(a: &ResourceInfo, b: &ResourceInfo) -> bool {
    (a.version(), a.kind(), a.is_namespaced()) == (b.version(), b.kind(), b.is_namespaced())
}

/// Whether a cache holds some version of `resource`, or may once its member has resolved it.
pub(crate) fn stands_for(cache: &CacheStatus, resource: &ResourceInfo) -> bool {
    match cache.resource() {
        Some(own) => own.group_resource() == resource.group_resource(),
        None => cache.watch().resource().matches(resource),
    }
}

/// Whether objects may exist of which a cache knows nothing.
pub(crate) fn lacks_data(cache: &CacheStatus) -> bool {
    !cache.state().has_data() && !cache.is_not_served()
}

impl Member {
    fn resources(&self) -> impl Iterator<Item = &ResourceInfo> {
        self.caches.iter().filter_map(CacheStatus::resource)
    }
}

impl Index {
    pub(crate) fn new(log_bytes: usize) -> Self {
        Self { version: Version::first(), members: BTreeMap::new(), log: Log::new(log_bytes) }
    }

    pub(crate) fn objects(&self) -> usize {
        self.members.values().flat_map(|member| member.objects.values()).map(Tree::len).sum()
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

    /// `None` if no member at all caches the resource.
    pub(crate) fn snapshot(&self, key: &ResourceKey, members: &Members) -> Option<Snapshot> {
        let candidates = self.selected(members).chain(&self.members);
        let resource = candidates.flat_map(|(_, m)| m.resources()).find(|info| key.names(info))?;
        let holdings = self.selected(members).map(|(cluster, member)| {
            let caches = member.caches.iter().filter(|cache| stands_for(cache, resource));
            let caches: Vec<_> = caches.cloned().collect();
            let mut forms = caches.iter().filter_map(CacheStatus::resource);
            let fits = forms.any(|own| is_same_form(own, resource));
            let objects = member.objects.get(key).filter(|_| fits).cloned().unwrap_or_default();
            Holding { cluster: Arc::clone(cluster), caches, objects }
        });
        // A member that does not cache the resource is no part of the answer, unless it was named.
        let holdings = holdings.filter(|h| !h.caches.is_empty() || members.named().is_some());
        let holdings = holdings.collect();
        Some(Snapshot { version: self.version, resource: resource.clone(), holdings })
    }

    fn selected(&self, members: &Members) -> impl Iterator<Item = (&Arc<str>, &Member)> {
        let named = members.named().into_iter().flatten();
        let named = named.filter_map(|name| self.members.get_key_value(name.as_str()));
        let all = members.named().is_none().then_some(&self.members).into_iter().flatten();
        named.chain(all).filter(|(name, _)| members.contains(name))
    }
}

impl Snapshot {
    /// Adds a member that has no cache at all.
    pub(crate) fn add_idle_member(&mut self, name: &str) {
        let at = self.holdings.partition_point(|holding| *holding.cluster < *name);
        let holding =
            Holding { cluster: name.into(), caches: Vec::new(), objects: Tree::default() };
        self.holdings.insert(at, holding);
    }
}
