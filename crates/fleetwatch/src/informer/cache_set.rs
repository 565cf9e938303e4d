//! A changing set of caches, as an [`Informer`](crate::Informer) sees it.
//!
//! Locks are taken in this order: registry, manager, cache set, subscriber, cache, mailbox.

mod lookup;
mod wait;

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::{Cache, Host, host::Close, subscriber::Subscriber};
use crate::{CacheStatus, Index, Object};

pub(crate) struct CacheSet {
    host: Arc<Host>,
    state: RwLock<CacheSetState>,
    /// Cancelled once the subscribers have been sent their last events.
    closed: CancellationToken,
}

#[derive(Default)]
struct CacheSetState {
    caches: BTreeMap<Arc<str>, Vec<CountedCache>>,
    subscribers: Vec<Arc<Subscriber>>,
    indexes: Vec<Index>,
    closed: bool,
}

struct CountedCache {
    cache: Arc<Cache>,
    count: isize,
}

/// The objects and states at the moment of subscribing.
pub(super) type Capture = (Vec<Object>, Vec<CacheStatus>);

impl CacheSet {
    /// An empty set, which closes when `host` stops.
    pub(crate) fn new(host: &Arc<Host>) -> Arc<Self> {
        let (state, closed) = (RwLock::default(), CancellationToken::new());
        let cache_set = Arc::new(Self { host: Arc::clone(host), state, closed });
        host.close_on_stop(&cache_set);
        cache_set
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(super) fn is_closed(&self) -> bool {
        self.host.tasks.is_cancelled() || self.state.read().closed
    }

    /// Returns once it has been [closed](Self::close).
    pub(super) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(crate) fn caches(&self) -> Vec<Arc<Cache>> {
        self.state.read().caches.values().flatten().map(|c| Arc::clone(&c.cache)).collect()
    }

    pub(super) fn caches_of(&self, cluster: &str) -> Vec<Arc<Cache>> {
        let state = self.state.read();
        state.caches.get(cluster).into_iter().flatten().map(|c| Arc::clone(&c.cache)).collect()
    }

    /// Looks at the caches of one cluster, under the set's lock.
    pub(crate) fn with_caches_of<T>(
        &self,
        cluster: &str,
        look: impl FnOnce(&mut dyn Iterator<Item = &Cache>) -> T,
    ) -> T {
        let state = self.state.read();
        look(&mut state.caches.get(cluster).into_iter().flatten().map(|counted| &*counted.cache))
    }

    /// The first cluster, from `start` on, that has such a cache.
    pub(super) fn find_cluster(
        &self,
        start: &str,
        has: impl Fn(&Cache) -> bool,
    ) -> Option<Arc<str>> {
        let state = self.state.read();
        let mut clusters = state.caches.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        clusters
            .find(|(_, caches)| caches.iter().any(|c| has(&c.cache)))
            .map(|(name, _)| name.clone())
    }

    /// Keeps `index` on every cache, present and future.
    pub(super) fn add_index(&self, index: &Index) {
        let mut state = self.state.write();
        if !state.indexes.iter().any(|other| other.is(index)) {
            state.indexes.push(index.clone());
            state.caches.values().flatten().for_each(|counted| counted.cache.add_index(index));
        }
    }

    /// Attaches the subscriber to every cache. The caller must have
    /// [counted](Subscriber::add_cache_set) this set for it. With a `capture`, which takes a new
    /// subscriber, the present objects go there instead of being queued.
    pub(super) fn subscribe(
        &self,
        subscriber: &Arc<Subscriber>,
        mut capture: Option<&mut Capture>,
    ) {
        let mut state = self.state.write();
        if state.closed {
            return subscriber.remove_cache_set();
        }
        state.subscribers.push(Arc::clone(subscriber));
        for (cluster, caches) in &state.caches {
            for CountedCache { cache, count } in caches {
                if let Some((objects, statuses)) = &mut capture {
                    statuses.push(subscriber.capture(cache, objects));
                }
                subscriber.add_references(cache, *count);
            }
            subscriber.sync_attachments(cluster, false);
        }
    }

    pub(super) fn unsubscribe(&self, subscriber: &Arc<Subscriber>) {
        let mut state = self.state.write();
        if let Some(at) = state.subscribers.iter().position(|s| Arc::ptr_eq(s, subscriber)) {
            state.subscribers.swap_remove(at);
            state.release(subscriber);
        }
    }

    /// Ends its subscriptions and its waits, for good.
    pub(crate) fn close(&self) {
        let mut state = self.state.write();
        for subscriber in std::mem::take(&mut state.subscribers) {
            state.release(&subscriber);
        }
        state.caches.clear();
        state.closed = true;
        self.closed.cancel();
        self.host.signal.raise();
    }
}

impl Close for CacheSet {
    fn close(&self) {
        CacheSet::close(self);
    }
}

impl CacheSetState {
    fn release(&self, subscriber: &Subscriber) {
        for CountedCache { cache, count } in self.caches.values().flatten() {
            subscriber.add_references(cache, -count);
        }
        // If this was the subscriber's last cache set, this detaches it from everything, and the
        // next line has nothing to do.
        subscriber.remove_cache_set();
        self.caches.keys().for_each(|cluster| subscriber.sync_attachments(cluster, false));
    }

    fn count(&mut self, cache: &Arc<Cache>, change: isize) {
        let cluster = &cache.spec().cluster;
        let caches = self.caches.entry(Arc::clone(cluster)).or_default();
        match caches.iter_mut().find(|counted| Arc::ptr_eq(&counted.cache, cache)) {
            Some(counted) => counted.count += change,
            None => {
                self.indexes.iter().for_each(|index| cache.add_index(index));
                caches.push(CountedCache { cache: Arc::clone(cache), count: change });
            }
        }
        caches.retain(|counted| counted.count > 0);
        if caches.is_empty() {
            self.caches.remove(cluster);
        }
        self.subscribers.iter().for_each(|subscriber| subscriber.add_references(cache, change));
    }
}

/// Changes to the caches that several cache sets hold of one cluster. They are collected here, so
/// that readers and subscribers see only the net result.
#[derive(Default)]
#[must_use]
pub(crate) struct CacheSetUpdate {
    cache_sets: Vec<(Arc<CacheSet>, Vec<CountedCache>)>,
    positions: HashMap<usize, usize>,
}

impl CacheSetUpdate {
    /// Adds `count` references to each of `caches`, or takes them away if it is negative.
    pub(crate) fn count(&mut self, cache_set: &Arc<CacheSet>, caches: &[Arc<Cache>], count: isize) {
        let at = *self.positions.entry(Arc::as_ptr(cache_set).addr()).or_insert_with(|| {
            self.cache_sets.push((Arc::clone(cache_set), Vec::new()));
            self.cache_sets.len() - 1
        });
        let changes = caches.iter().map(|cache| CountedCache { cache: Arc::clone(cache), count });
        self.cache_sets[at].1.extend(changes);
    }

    /// Applies the changes. With `replay`, subscribers hear again of the objects in each cache that
    /// was affected but stays.
    pub(crate) fn commit(self, cluster: &Arc<str>, replay: bool) {
        let (mut subscribers, mut seen) = (Vec::new(), HashSet::default());
        for (cache_set, mut changes) in self.cache_sets {
            // Additions go first, so that no count is below zero on the way.
            changes.sort_by_key(|change| change.count < 0);
            let mut state = cache_set.state.write();
            if !state.closed {
                changes.iter().for_each(|change| state.count(&change.cache, change.count));
                let unseen = state.subscribers.iter().filter(|s| seen.insert(Arc::as_ptr(s)));
                subscribers.extend(unseen.cloned());
            }
        }
        subscribers.iter().for_each(|subscriber| subscriber.sync_attachments(cluster, replay));
    }
}
