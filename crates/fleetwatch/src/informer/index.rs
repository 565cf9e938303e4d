//! Secondary indexes.

use std::{
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashMapExt};
use serde::Deserialize;
use smallvec::SmallVec;

use super::backlog::Delta;
use crate::Object;

type Function = dyn Fn(&Object) -> Vec<String> + Send + Sync;

/// A way to find objects by values derived from them, in every cluster at once.
///
/// ```
/// use fleetwatch::{Index, Informer, Query};
///
/// # fn example(pods: Informer) {
/// let by_node = Index::new(|pod| pod.field::<String>("/spec/nodeName").ok().flatten());
/// let on_node = pods.snapshot(&Query::all().index(&by_node, "node-1"));
/// # }
/// ```
///
/// Make an index once and keep it. Clones are the same index, but each call of a constructor makes
/// another, which every cache has to build anew.
///
/// # Ordering and drop
///
/// A query through an index is never behind the cache. A cache keeps the index up to date from the
/// first [`add_index`](crate::Informer::add_index) or [query](crate::Query::index) until the last
/// clone is dropped. An informer holds a clone of each index that was added to it.
#[derive(Clone)]
pub struct Index(Arc<Function>);

impl Index {
    /// An index of the values that `values` gives for each object.
    ///
    /// The function runs under no lock, usually once for each version of an object. It runs on the
    /// runtime's threads, so it must not block. If it panics, that object gets no values.
    pub fn new<I>(values: impl Fn(&Object) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = String>,
    {
        Self(Arc::new(move |object| values(object).into_iter().collect()))
    }

    /// An index by the value of one label.
    pub fn label(key: &str) -> Self {
        let key = key.to_owned();
        Self::new(move |object| object.label(&key).map(str::to_owned))
    }

    /// An index by the UID of each owner.
    pub fn owner() -> Self {
        #[derive(Deserialize)]
        struct Owner {
            uid: String,
        }
        Self::new(|object| {
            let owners = object.field::<Vec<Owner>>("/metadata/ownerReferences").ok().flatten();
            owners.into_iter().flatten().map(|owner| owner.uid)
        })
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn values(&self, object: &Object) -> Vec<String> {
        catch_unwind(AssertUnwindSafe(|| (self.0)(object))).unwrap_or_else(|_| {
            tracing::error!(key = %object.key(), "an index function panicked");
            Vec::new()
        })
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

/// Objects by their address, which is unique while they are held.
type Objects = HashMap<usize, Object>;

/// One index of one cache.
///
/// The user's function must not run under the cache's lock, so a new object is first kept as
/// `unindexed`. A query runs the function on those objects itself, and is therefore never behind
/// the cache.
pub(super) struct IndexTable {
    index: Weak<Function>,
    unindexed: Objects,
    by_value: HashMap<Arc<str>, Objects>,
    values: HashMap<usize, SmallVec<[Arc<str>; 1]>>,
}

impl IndexTable {
    pub(super) fn new<'a>(index: &Index, objects: impl Iterator<Item = &'a Object>) -> Self {
        Self {
            index: Arc::downgrade(&index.0),
            unindexed: objects.map(|object| (object.address(), object.clone())).collect(),
            by_value: HashMap::new(),
            values: HashMap::new(),
        }
    }

    pub(super) fn is_for(&self, index: &Index) -> bool {
        std::ptr::addr_eq(self.index.as_ptr(), Arc::as_ptr(&index.0))
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.index.strong_count() == 0
    }

    /// The table's index, if it has unindexed objects.
    pub(super) fn behind(&self) -> Option<Index> {
        (!self.unindexed.is_empty()).then(|| self.index.upgrade().map(Index)).flatten()
    }

    pub(super) fn unindexed(&self) -> impl Iterator<Item = &Object> {
        self.unindexed.values()
    }

    pub(super) fn with_value(&self, value: &str) -> impl Iterator<Item = &Object> {
        self.by_value.get(value).into_iter().flat_map(Objects::values)
    }

    pub(super) fn apply(&mut self, delta: &Delta) {
        if let Delta::Updated { old, .. } | Delta::Deleted { old, .. } = delta {
            self.remove(old.address());
        }
        if let Delta::Added(new) | Delta::Updated { new, .. } = delta {
            self.unindexed.insert(new.address(), new.clone());
        }
    }

    /// Indexes the object under `values`. It does nothing if the object has been indexed or
    /// replaced since those were worked out.
    pub(super) fn insert(&mut self, object: &Object, values: &[String]) {
        if self.unindexed.remove(&object.address()).is_none() {
            return;
        }
        if self.unindexed.is_empty() {
            self.unindexed.shrink_to(16);
        }
        for value in values.iter().map(String::as_str) {
            let known = self.by_value.get_key_value(value).map(|(value, _)| Arc::clone(value));
            let value = known.unwrap_or_else(|| value.into());
            let objects = self.by_value.entry(Arc::clone(&value)).or_default();
            if objects.insert(object.address(), object.clone()).is_none() {
                self.values.entry(object.address()).or_default().push(value);
            }
        }
    }

    fn remove(&mut self, address: usize) {
        self.unindexed.remove(&address);
        for value in self.values.remove(&address).into_iter().flatten() {
            if let Some(objects) = self.by_value.get_mut(&value) {
                objects.remove(&address);
                shrink(objects);
                if objects.is_empty() {
                    self.by_value.remove(&value);
                }
            }
        }
        shrink(&mut self.unindexed);
        shrink(&mut self.by_value);
        shrink(&mut self.values);
    }
}

/// Frees the memory of a map that has become mostly empty. A map never does that by itself.
fn shrink<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    if table.len() < table.capacity() / 8 && table.capacity() > 64 {
        table.shrink_to(table.len() * 2);
    }
}
