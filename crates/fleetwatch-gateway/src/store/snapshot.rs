//! One resource of some members, at one moment.

use std::sync::Arc;

use fleetwatch::{CacheStatus, ResourceInfo};

use super::{Member, Progress, Store, Tree};
use crate::{
    members::{Labels, Members},
    resource::{ResourceKey, has_same_paths, is_same_form, stands_for},
    version::Version,
};

/// What a snapshot is to hold. Members can define one resource with different scopes or kinds, so
/// this also says whose definition is to lead.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted<'a> {
    pub(crate) resource: &'a ResourceKey,
    pub(crate) members: &'a Members,
    /// Whether the request's path is that of a namespaced resource, if the path tells.
    pub(crate) is_namespaced: Option<bool>,
    /// Whether the client has the selected member's own discovery, and so cannot be misled by
    /// another member's definition.
    pub(crate) has_own_discovery: bool,
    /// A single object states its own kind, whereas a list has one kind for all.
    pub(crate) takes_any_kind: bool,
    /// The definition that is to lead, if another replica has already chosen it.
    pub(crate) leading: Option<&'a ResourceInfo>,
}

#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) version: Version,
    pub(crate) resource: ResourceInfo,
    /// By name.
    pub(crate) holdings: Vec<MemberSnapshot>,
    /// In a sharded gateway the holdings have no objects. This then has a member's name for each
    /// object that has the name which the request asks for.
    pub(crate) remote_copies: Vec<Arc<str>>,
    takes_any_kind: bool,
}

/// What one member has of a resource.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberSnapshot {
    pub(crate) cluster: Arc<str>,
    pub(crate) labels: Arc<Labels>,
    /// Those of any version, and the placeholders that may come to mean it.
    pub(crate) caches: Vec<CacheStatus>,
    /// Empty unless the snapshot [takes](Snapshot::takes) the resource as this member defines it.
    pub(crate) objects: Tree,
    pub(crate) progress: Progress,
}

impl Store {
    /// `None` if no member at all caches the resource.
    pub(crate) fn snapshot(&self, wanted: Wanted<'_>) -> Option<Snapshot> {
        let mut snapshot = Snapshot {
            version: self.version,
            resource: wanted.leading.or_else(|| self.leading_definition(wanted))?.clone(),
            remote_copies: Vec::new(),
            holdings: Vec::new(),
            takes_any_kind: wanted.takes_any_kind,
        };
        for (cluster, member) in self.selected(wanted.members) {
            let caches = member.caches.iter().filter(|c| stands_for(c, &snapshot.resource));
            let caches: Vec<_> = caches.cloned().collect();
            // A member that does not cache the resource is no part of the answer, unless it was named.
            if !caches.is_empty() || wanted.members.named().is_some() {
                let tree = member.trees.iter().find(|(own, _)| snapshot.takes(own));
                let objects = tree.map(|(_, tree)| tree.clone()).unwrap_or_default();
                let (cluster, labels) = (Arc::clone(cluster), Arc::clone(&member.labels));
                let progress = member.progress.get(wanted.resource).copied().unwrap_or_default();
                snapshot.holdings.push(MemberSnapshot {
                    cluster,
                    labels,
                    caches,
                    objects,
                    progress,
                });
            }
        }
        Some(snapshot)
    }

    /// Prefers a definition that fits the path, and of those that of a selected member.
    fn leading_definition(&self, wanted: Wanted<'_>) -> Option<&ResourceInfo> {
        let is_named = |info: &&ResourceInfo| wanted.resource.names(info);
        let selected =
            || self.selected(wanted.members).flat_map(|(_, m)| m.resources()).filter(is_named);
        let all = || self.members.values().flat_map(Member::resources).filter(is_named);
        let fits =
            |info: &&ResourceInfo| wanted.is_namespaced.is_none_or(|is| is == info.is_namespaced());
        let own = selected().find(|info| fits(info) || wanted.has_own_discovery);
        own.or_else(|| all().find(fits)).or_else(|| selected().chain(all()).next())
    }
}

impl Snapshot {
    /// Whether it holds the objects of a member that defines the resource as `own`.
    pub(crate) fn takes(&self, own: &ResourceInfo) -> bool {
        match self.takes_any_kind {
            true => has_same_paths(own, &self.resource),
            false => is_same_form(own, &self.resource),
        }
    }

    /// The member of each object that has this name, in one namespace or in any.
    pub(crate) fn copies(&self, namespace: Option<&str>, name: &str) -> Vec<&str> {
        let local = self
            .holdings
            .iter()
            .flat_map(|own| std::iter::repeat_n(&own.cluster, own.copies(namespace, name)));
        local.chain(&self.remote_copies).map(|cluster| &**cluster).collect()
    }

    /// Adds a member that has no cache at all.
    pub(crate) fn add_idle_member(&mut self, name: &str, labels: Labels) {
        let at = self.holdings.partition_point(|holding| *holding.cluster < *name);
        let holding = MemberSnapshot {
            cluster: name.into(),
            labels: labels.into(),
            ..MemberSnapshot::default()
        };
        self.holdings.insert(at, holding);
    }
}

impl MemberSnapshot {
    /// How many of its objects have this name, in one namespace or in any.
    pub(crate) fn copies(&self, namespace: Option<&str>, name: &str) -> usize {
        let objects = self.objects.iter(self.objects.range(namespace, Some(name)));
        objects.filter(|(_, stored)| stored.object.name() == name).count()
    }
}
