//! The backend of a store in this process. In a sharded gateway there are two: one for the members
//! that this replica holds, and one for the [`Catalog`] of the whole fleet.

use std::sync::Arc;

use fleetwatch::{
    CacheState, CacheStatus, ClusterRegistry, Discovery, GroupResource, Informer, InformerManager,
    Key, Lookup, Reason, ResourceInfo,
};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::{
    Backend, Catalog, Later, MemberCatalog,
    definitions::{Definitions, Readers},
};
use crate::{
    definition::Definition,
    failure::Failure,
    members::Members,
    readiness::{Phase, Readiness},
    resource::{ResourceKey, lacks_data, stands_for},
    store::{Snapshot, Startup, Store, Wanted, Writer},
    version::Version,
};

const MAX_CAUSE_CHARS: usize = 400;
const FOREIGN_INFORMER: &str = "the gateway was given an informer of another registry";

pub(crate) struct Local {
    registry: ClusterRegistry,
    informer: Informer,
    store: Arc<RwLock<Store>>,
    definitions: Definitions,
    readiness: Readiness,
    /// Set if `store` and `definitions` are those of a catalog.
    catalog: Option<Catalog>,
}

impl Local {
    pub(crate) fn new(
        registry: ClusterRegistry,
        informer: Informer,
        readiness: Readiness,
        log_bytes: usize,
    ) -> Self {
        let store = Arc::new(RwLock::new(Store::new(log_bytes)));
        Self {
            registry,
            informer,
            store,
            definitions: Definitions::default(),
            readiness,
            catalog: None,
        }
    }

    /// A backend for the same registry, whose members are as `catalog` has them.
    pub(crate) fn showing(&self, catalog: &Catalog) -> Self {
        Self {
            registry: self.registry.clone(),
            informer: self.informer.clone(),
            store: Arc::clone(&catalog.store),
            definitions: catalog.definitions.clone(),
            readiness: self.readiness.clone(),
            catalog: Some(catalog.clone()),
        }
    }

    /// What the other replicas' catalogs are to have of a member.
    pub(crate) fn describe(&self, member: &InformerManager) -> MemberCatalog {
        let stored = self
            .store
            .read()
            .members
            .get(member.name())
            .map(|own| (Arc::clone(&own.caches), Arc::clone(&own.labels)));
        let (caches, labels) = stored.unwrap_or_default();
        let definitions =
            self.definitions.0.get(member.name()).map(|own| own.clone()).unwrap_or_default();
        MemberCatalog { caches, labels, definitions, discovery: member.discovery() }
    }

    /// Keeps a history of `resource` from now on, even if no member here caches it yet.
    pub(crate) fn start_history(&self, resource: &ResourceKey) -> Option<watch::Receiver<()>> {
        self.subscribe(resource).or_else(|| {
            let store = &mut *self.store.write();
            store.log.open(resource, store.version);
            store.log.subscribe(resource)
        })
    }

    /// The task that fills it. `None` if it cannot be filled, and so refuses everything.
    pub(crate) fn writer(&self, startup: Startup) -> Option<impl Future<Output = ()> + use<>> {
        if !self.registry.owns(&self.informer) {
            tracing::error!("{FOREIGN_INFORMER}, so it serves nothing");
            self.readiness.enter(Phase::Stopped(FOREIGN_INFORMER));
            return None;
        }
        let mut readers = Readers::new(self.registry.clone(), self.definitions.clone());
        let writer = Writer::new(
            self.registry.clone(),
            self.informer.clone(),
            Arc::clone(&self.store),
            self.readiness.clone(),
            Box::new(move |cluster, caches| readers.follow(cluster, caches)),
        );
        Some(writer.run(startup))
    }

    pub(crate) fn objects(&self) -> usize {
        self.store.read().objects()
    }

    pub(crate) fn log_bytes(&self) -> usize {
        self.store.read().log.bytes()
    }
}

impl Backend for Local {
    fn check_ready(&self, member: Option<&str>, takes_saved_data: bool) -> Result<(), Failure> {
        let is_settled = |cache: &CacheStatus| {
            cache.state() != CacheState::Syncing
                && cache.error().is_none_or(|error| error.reason() != Reason::Restored)
        };
        let has_answered = |name| self.caches(name).iter().any(is_settled);
        match self.readiness.phase() {
            Phase::Serving => Ok(()),
            Phase::Restored if takes_saved_data => Ok(()),
            Phase::Syncing | Phase::Restored if member.is_some_and(has_answered) => Ok(()),
            Phase::Loading | Phase::Syncing | Phase::Restored => {
                Err(Failure::unavailable("the first sync has not settled yet"))
            }
            Phase::Stopped(cause) => Err(Failure::unavailable(cause)),
        }
    }

    fn has_member(&self, name: &str) -> bool {
        let is_stored = self.store.read().members.contains_key(name);
        is_stored || self.registry.get(name).is_some()
    }

    fn unknown_members(&self, members: &Members) -> Option<String> {
        let stored = || self.store.read().membership_error.clone();
        let error = self.registry.membership_error().or_else(stored)?;
        let are_known =
            members.named().is_some_and(|all| all.iter().all(|own| self.has_member(own)));
        let cause = match members.hides_others() {
            true => error.reason().to_string(),
            false => error.to_string().chars().take(MAX_CAUSE_CHARS).collect(),
        };
        (!are_known).then(|| format!("the members of the fleet are not all known ({cause})"))
    }

    fn member(&self, name: &str) -> Option<InformerManager> {
        self.registry.get(name)
    }

    fn members(&self, members: &Members) -> Vec<InformerManager> {
        let mut managers = match members.named() {
            Some(named) => named.iter().filter_map(|name| self.registry.get(name)).collect(),
            None => self.registry.members(),
        };
        if *members != Members::default() {
            managers.retain(|manager| members.selects(manager.name(), &manager.labels()));
        }
        managers
    }

    fn discoveries(&self, members: &Members) -> Vec<Option<Discovery>> {
        let of_member = |member: &InformerManager| match &self.catalog {
            Some(catalog) => catalog.discoveries.get(member.name()).map(|own| own.clone()),
            None => member.discovery(),
        };
        self.members(members).iter().map(of_member).collect()
    }

    /// A member that is down lists what others made of its watches, so that clients get as far as
    /// hearing why there is no data.
    fn resources(&self, member: Option<&str>) -> Vec<ResourceInfo> {
        let store = self.store.read();
        let mut all = store.resources();
        if let Some(name) = member {
            let caches = store.members.get(name).map_or(&[][..], |member| &member.caches);
            let awaited = || caches.iter().filter(|c| c.resource().is_none() && lacks_data(c));
            all.retain(|_, resource| awaited().any(|cache| stands_for(cache, resource)));
            let own = caches.iter().filter_map(|cache| cache.resource());
            all.extend(own.map(|info| ((info.group_resource(), info.version()), info)));
        }
        all.into_values().cloned().collect()
    }

    fn unresolved(&self, members: &Members) -> Option<CacheStatus> {
        self.store.read().unresolved(members).cloned()
    }

    fn caches(&self, member: &str) -> Arc<Vec<CacheStatus>> {
        let store = self.store.read();
        store.members.get(member).map(|member| Arc::clone(&member.caches)).unwrap_or_default()
    }

    fn definition(&self, member: &str, resource: &GroupResource) -> Option<Arc<Definition>> {
        self.definitions.get(member, resource)
    }

    fn awaits_definition(&self, member: &str, resource: &GroupResource) -> bool {
        self.definitions.awaits(member, resource)
    }

    fn has_member_label(&self, members: &Members, key: &str) -> bool {
        let store = self.store.read();
        store
            .members
            .iter()
            .any(|(name, own)| own.labels.contains_key(key) && members.contains(name))
    }

    fn snapshot(&self, wanted: Wanted<'_>) -> Option<Snapshot> {
        let (store, members) = (self.store.read(), wanted.members);
        let mut snapshot = store.snapshot(wanted)?;
        // A member without any cache is not in the store, and must not pass for an empty one.
        let named = members.named().into_iter().flatten().filter(|name| members.contains(name));
        let unknown: Vec<_> = named.filter(|n| !store.members.contains_key(n.as_str())).collect();
        drop(store);
        for member in unknown.into_iter().filter_map(|name| self.registry.get(name)) {
            let labels = member.labels();
            if members.admits(member.name(), &labels) {
                snapshot.add_idle_member(member.name(), labels);
            }
        }
        Some(snapshot)
    }

    fn unsure_of(&self, key: &Key) -> Option<CacheStatus> {
        match self.informer.get(key) {
            Lookup::Unknown(cache) => Some(cache),
            _ => None,
        }
    }

    fn subscribe(&self, resource: &ResourceKey) -> Option<watch::Receiver<()>> {
        self.store.read().log.subscribe(resource)
    }

    fn after(&self, resource: &ResourceKey, members: &Members, version: Version) -> Later {
        let store = self.store.read();
        let later = store.log.after(resource, members, version);
        match later.map(|mut entries| entries.next().cloned()) {
            Some(Some(entry)) => Later::Entry(entry),
            Some(None) => Later::Nothing(store.version),
            None => Later::Expired,
        }
    }
}
