//! What a sharded gateway knows of every member, wherever its objects are.

use std::sync::Arc;

use dashmap::DashMap;
use fleetwatch::{CacheStatus, Discovery};
use parking_lot::RwLock;

use super::definitions::{ByResource, Definitions};
use crate::{
    members::Labels,
    store::{Member, Store},
};

/// Clones share it. Its store has the members' caches, and never an object.
#[derive(Clone, Debug)]
pub(crate) struct Catalog {
    pub(super) store: Arc<RwLock<Store>>,
    pub(super) definitions: Definitions,
    pub(super) discoveries: Arc<DashMap<Arc<str>, Discovery>>,
}

/// All that handlers ask about one member, but for its objects.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberCatalog {
    pub(crate) caches: Arc<Vec<CacheStatus>>,
    pub(crate) labels: Arc<Labels>,
    pub(crate) definitions: ByResource,
    pub(crate) discovery: Option<Discovery>,
}

impl Catalog {
    pub(crate) fn new() -> Self {
        Self {
            store: Arc::new(RwLock::new(Store::new(0))),
            definitions: Definitions::default(),
            discoveries: Arc::default(),
        }
    }

    pub(crate) fn set(&self, name: &Arc<str>, member: Option<&MemberCatalog>) {
        let MemberCatalog { caches, labels, definitions, discovery } =
            member.cloned().unwrap_or_default();
        match definitions.is_empty() {
            true => drop(self.definitions.0.remove(name)),
            false => drop(self.definitions.0.insert(Arc::clone(name), definitions)),
        }
        match discovery {
            None => drop(self.discoveries.remove(name)),
            Some(discovery) => drop(self.discoveries.insert(Arc::clone(name), discovery)),
        }
        let members = &mut self.store.write().members;
        match caches.is_empty() {
            true => members.remove(name),
            false => members.insert(Arc::clone(name), Member::without_objects(caches, labels)),
        };
    }
}
