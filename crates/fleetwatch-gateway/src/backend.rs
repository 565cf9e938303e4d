//! Where the members' objects are. This is all that handlers know of storage.

mod catalog;
mod definitions;
mod local;

use std::sync::Arc;

use fleetwatch::{
    CacheStatus, Discovery, GroupResource, InformerManager, Key, Reason, ResourceInfo,
};
use tokio::sync::watch;

pub(crate) use self::{
    catalog::{Catalog, MemberCatalog},
    local::Local,
};
use crate::{
    definition::Definition,
    failure::Failure,
    members::Members,
    resource::ResourceKey,
    store::{Entry, Snapshot, Wanted},
    version::Version,
};

/// Where a method takes an optional `member`, `None` is the whole fleet.
pub(crate) trait Backend: Send + Sync {
    /// Refuses a view that is not served yet, or no longer.
    fn check_ready(&self, member: Option<&str>, takes_saved_data: bool) -> Result<(), Failure>;

    fn has_member(&self, name: &str) -> bool;

    fn member(&self, name: &str) -> Option<InformerManager>;

    /// Those of the registry's members that are selected, by name.
    fn members(&self, members: &Members) -> Vec<InformerManager>;

    /// Why some of these members may exist without being known, if they may.
    fn unknown_members(&self, members: &Members) -> Option<String>;

    /// What each of these members serves, if it has said so yet.
    fn discoveries(&self, members: &Members) -> Vec<Option<Discovery>>;

    /// Whether there is such a member among these.
    fn selects(&self, members: &Members, name: &str) -> bool {
        match members.hides_others() {
            true => self.member(name).is_some_and(|own| members.selects(name, &own.labels())),
            false => members.contains(name) && self.has_member(name),
        }
    }

    /// The resources that a view lists.
    fn resources(&self, member: Option<&str>) -> Vec<ResourceInfo>;

    /// A watch of one of these members that may turn out to mean any resource.
    fn unresolved(&self, members: &Members) -> Option<CacheStatus>;

    fn caches(&self, member: &str) -> Arc<Vec<CacheStatus>>;

    fn definition(&self, member: &str, resource: &GroupResource) -> Option<Arc<Definition>>;

    /// Whether that definition has yet to be asked for, or the first answer to come.
    fn awaits_definition(&self, member: &str, resource: &GroupResource) -> bool;

    /// Whether any member that `members` allows by its name has a label with this key.
    fn has_member_label(&self, members: &Members, key: &str) -> bool;

    /// The present objects. `None` if no member at all caches the resource.
    fn snapshot(&self, wanted: Wanted<'_>) -> Option<Snapshot>;

    /// The cache that cannot tell whether it holds this object, if there is one.
    fn unsure_of(&self, key: &Key) -> Option<CacheStatus>;

    /// Signals each change of a resource that is cached.
    fn subscribe(&self, resource: &ResourceKey) -> Option<watch::Receiver<()>>;

    /// What happened to a resource in these members just after `version`.
    fn after(&self, resource: &ResourceKey, members: &Members, version: Version) -> Later;
}

pub(crate) enum Later {
    Entry(Arc<Entry>),
    /// Nothing did, up to this version.
    Nothing(Version),
    /// The log no longer tells.
    Expired,
}

/// Whether this replica has the member's caches, which it always does unless the gateway is sharded.
pub(crate) fn is_held(member: &InformerManager) -> bool {
    member.health().error().is_none_or(|error| error.reason() != Reason::NotOwned)
}

/// A client for what is not cached. A member that another replica holds gets a connection for the occasion.
pub(crate) fn client(member: &InformerManager) -> kube::Client {
    if is_held(member) { member.client() } else { member.connection().client() }
}
