//! The objects of a fake cluster, and their history.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube::core::DynamicObject;

use super::{
    definition::Definition,
    discovery::Catalog,
    failure::{Failure, expired, not_found, not_served},
};
use crate::GroupResource;

/// How many changes of one resource can be resumed from.
const HISTORY: usize = 10_000;

/// The values of an object that are not maps, by the keys that lead to them.
pub(super) type Fields = BTreeMap<Vec<String>, serde_json::Value>;

/// What the field managers of one object last applied, by their name and whether it was to the status.
pub(super) type Applied = BTreeMap<(String, bool), Fields>;

/// The namespace, which may be empty, and the name.
pub(super) type Name = (String, String);

#[derive(Default)]
pub(super) struct Store {
    version: u64,
    collections: Vec<Collection>,
    /// By the UID of the object.
    pub(super) applied: BTreeMap<String, Applied>,
}

pub(super) struct Collection {
    pub(super) definition: Definition,
    objects: BTreeMap<Name, Arc<DynamicObject>>,
    /// Every change after the version `oldest`.
    history: VecDeque<Change>,
    oldest: u64,
    watchers: Vec<UnboundedSender<Change>>,
}

#[derive(Clone)]
pub(super) struct Change {
    name: Name,
    pub(super) version: u64,
    pub(super) old: Option<Arc<DynamicObject>>,
    pub(super) new: Option<Arc<DynamicObject>>,
}

impl Store {
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn catalog(&self) -> Catalog {
        Catalog(self.collections.iter().map(|own| own.definition.info.clone()).collect())
    }

    pub(super) fn collection(&self, resource: &GroupResource) -> Result<&Collection, Failure> {
        self.position(resource).map(|at| &self.collections[at])
    }

    /// Returns whether the resource is new.
    pub(super) fn serve(&mut self, definition: Definition) -> bool {
        let is_new = self.position(definition.resource()).is_err();
        if is_new {
            self.collections.push(Collection {
                definition,
                objects: BTreeMap::new(),
                history: VecDeque::new(),
                oldest: self.version,
                watchers: Vec::new(),
            });
        }
        is_new
    }

    /// Deletes the resource's objects, and then ends its watches.
    pub(super) fn withdraw(&mut self, resource: &GroupResource) -> Result<(), Failure> {
        let mut collection = self.collections.remove(self.position(resource)?);
        while let Some(name) = collection.objects.keys().next().cloned() {
            self.version += 1;
            collection.record(self.version, name, None);
        }
        Ok(())
    }

    pub(super) fn compact(&mut self) {
        for collection in &mut self.collections {
            collection.history.clear();
            collection.oldest = self.version;
        }
    }

    /// Stores `object` at a new version.
    pub(super) fn put(
        &mut self,
        resource: &GroupResource,
        name: Name,
        mut object: DynamicObject,
    ) -> Result<Arc<DynamicObject>, Failure> {
        let at = self.position(resource)?;
        self.version += 1;
        object.metadata.resource_version = Some(self.version.to_string());
        let object = Arc::new(object);
        self.collections[at].record(self.version, name, Some(Arc::clone(&object)));
        Ok(object)
    }

    pub(super) fn remove(&mut self, resource: &GroupResource, name: Name) -> Result<(), Failure> {
        let at = self.position(resource)?;
        self.version += 1;
        self.collections[at].record(self.version, name, None);
        Ok(())
    }

    /// Every change after `version`, past and future.
    pub(super) fn follow(
        &mut self,
        resource: &GroupResource,
        version: u64,
    ) -> Result<UnboundedReceiver<Change>, Failure> {
        let at = self.position(resource)?;
        let (collection, (sender, changes)) = (&mut self.collections[at], unbounded());
        for change in collection.since(version)? {
            // The receiver is right here, so this cannot fail.
            let _ = sender.unbounded_send(change.clone());
        }
        collection.watchers.retain(|watcher| !watcher.is_closed());
        collection.watchers.push(sender);
        Ok(changes)
    }

    fn position(&self, resource: &GroupResource) -> Result<usize, Failure> {
        let mut collections = self.collections.iter();
        collections.position(|own| own.definition.resource() == resource).ok_or_else(not_served)
    }
}

impl Collection {
    pub(super) fn get(&self, name: &Name) -> Result<Arc<DynamicObject>, Failure> {
        self.objects
            .get(name)
            .cloned()
            .ok_or_else(|| not_found(self.definition.resource(), &name.1))
    }

    /// The objects as they were at `version`, in order.
    pub(super) fn at(&self, version: u64) -> Result<BTreeMap<&Name, &Arc<DynamicObject>>, Failure> {
        let mut objects: BTreeMap<_, _> = self.objects.iter().collect();
        for Change { name, old, .. } in self.since(version)?.rev() {
            match old {
                Some(old) => objects.insert(name, old),
                None => objects.remove(name),
            };
        }
        Ok(objects)
    }

    fn since(&self, version: u64) -> Result<impl DoubleEndedIterator<Item = &Change>, Failure> {
        if version < self.oldest {
            return Err(expired(version));
        }
        Ok(self.history.range(self.history.partition_point(|change| change.version <= version)..))
    }

    fn record(&mut self, version: u64, name: Name, new: Option<Arc<DynamicObject>>) {
        let old = match &new {
            Some(new) => self.objects.insert(name.clone(), Arc::clone(new)),
            None => self.objects.remove(&name),
        };
        let change = Change { name, version, old, new };
        self.watchers.retain(|watcher| watcher.unbounded_send(change.clone()).is_ok());
        self.history.push_back(change);
        if self.history.len() > HISTORY
            && let Some(forgotten) = self.history.pop_front()
        {
            self.oldest = forgotten.version;
        }
    }
}
