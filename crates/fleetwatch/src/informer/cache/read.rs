//! How a cache is read, directly and through indexes.

use super::Cache;
use crate::{
    CacheState, CacheStatus, Index, Lookup, Object, Query,
    informer::{
        index::IndexTable,
        store::{Name, Skipped, Store},
    },
};

/// How many objects are indexed before other work gets a chance to run.
const INDEXING_BATCH: usize = 128;

impl Cache {
    pub(in crate::informer) fn lookup(&self, name: Name<'_>) -> Lookup {
        let inner = self.inner.read();
        match inner.store.get(name) {
            _ if inner.skipped.contains(name) => Lookup::Unknown(self.status_of(&inner)),
            Some(object) => Lookup::Found(object.clone()),
            None if inner.condition.state != CacheState::Synced || inner.skipped.has_nameless() => {
                Lookup::Unknown(self.status_of(&inner))
            }
            None => Lookup::Absent,
        }
    }

    /// Looks at the objects under the lock.
    pub(in crate::informer) fn inspect<T>(&self, look: impl FnOnce(&Store, &Skipped) -> T) -> T {
        let inner = self.inner.read();
        look(&inner.store, &inner.skipped)
    }

    /// Appends the objects that match, and returns the state that they were read in.
    pub(in crate::informer) fn select(
        &self,
        query: &Query,
        found: &mut Vec<Object>,
    ) -> CacheStatus {
        let matches = |object: &&Object| query.matches_header(object);
        let Some((index, value)) = query.indexed() else {
            let inner = self.inner.read();
            found.extend(inner.store.iter().filter(matches).cloned());
            return self.status_of(&inner);
        };
        self.add_index(index);
        while self.index_batch(index) {}
        let (mut unindexed, inner) = (Vec::new(), self.inner.read());
        for table in inner.tables.iter().filter(|table| table.is_for(index)) {
            found.extend(table.with_value(value).filter(matches).cloned());
            unindexed.extend(table.unindexed().filter(matches).cloned());
        }
        let status = self.status_of(&inner);
        drop(inner);
        found.extend(unindexed.into_iter().filter(|o| index.values(o).iter().any(|v| v == value)));
        status
    }

    /// Starts keeping `index`. Its function is not run yet, so every object begins as unindexed.
    pub(in crate::informer) fn add_index(&self, index: &Index) {
        let has_it = |tables: &[IndexTable]| tables.iter().any(|table| table.is_for(index));
        if has_it(&self.inner.read().tables) {
            return;
        }
        let mut inner = self.inner.write();
        if !has_it(&inner.tables) {
            inner.tables.retain(|table| !table.is_abandoned());
            let table = IndexTable::new(index, inner.store.iter());
            inner.tables.push(table);
        }
    }

    /// Adds a batch of unindexed objects to `index`. Returns whether there may be more.
    pub(in crate::informer) fn index_batch(&self, index: &Index) -> bool {
        let batch: Vec<Object> = {
            let inner = self.inner.read();
            let tables = inner.tables.iter().filter(|table| table.is_for(index));
            tables.flat_map(IndexTable::unindexed).take(INDEXING_BATCH).cloned().collect()
        };
        if batch.is_empty() {
            return false;
        }
        let values: Vec<_> = batch.iter().map(|object| index.values(object)).collect();
        let mut inner = self.inner.write();
        for table in inner.tables.iter_mut().filter(|table| table.is_for(index)) {
            batch.iter().zip(&values).for_each(|(object, values)| table.insert(object, values));
        }
        batch.len() == INDEXING_BATCH
    }

    /// Adds the new objects to every index, so that queries do not have to.
    pub(in crate::informer) async fn update_indexes(&self) {
        let behind: Vec<_> =
            self.inner.read().tables.iter().filter_map(IndexTable::behind).collect();
        for index in behind {
            while self.index_batch(&index) {
                tokio::task::yield_now().await;
            }
        }
    }
}
