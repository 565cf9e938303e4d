//! Caches: how they are filled, read and followed.
//!
//! A [`Reflector`] fills one [`Cache`]. A [`CacheSet`] is a changing set of caches, and an
//! [`Informer`] is a handle on one such set.

mod backlog;
mod batches;
mod cache;
mod cache_set;
mod collection;
mod events;
mod frames;
mod handler;
mod host;
mod index;
mod lookup;
mod mailbox;
mod membership;
mod own_writes;
mod protobuf;
mod query;
mod reflector;
mod store;
mod subscriber;
mod wait;
pub(crate) mod wire;

use std::{fmt, sync::Arc};

pub use self::{
    batches::{Batch, Batches},
    events::Events,
    handler::{Handler, Registration},
    index::Index,
    lookup::Lookup,
    query::{Query, Snapshot},
    wait::{SyncReport, Wait},
};
pub(crate) use self::{
    cache::{Cache, CacheFile, Unsaved},
    cache_set::{CacheSet, CacheSetUpdate},
    collection::Collection,
    host::Host,
    membership::Membership,
    reflector::{Interruption, MemberContext, Reflector, Upstream},
};
use self::{
    cache_set::Capture,
    subscriber::{Replacement, Subscriber},
};
use crate::{CacheStatus, ClusterSelector, Key, Watch};

/// The handle for reading cached objects and hearing of their changes, in one cluster or many.
///
/// It comes from a [`Federation`](crate::Federation), an
/// [`InformerManager`](crate::InformerManager) or a [`WatchSet`](crate::WatchSet).
///
/// ```
/// use fleetwatch::{Informer, Lookup, Query, Wait};
///
/// # async fn example(pods: Informer) {
/// println!("{}", pods.wait_synced(Wait::settled()).await);
/// for pod in pods.snapshot(&Query::all().namespace("shop")) {
///     println!("{}", pod.key());
/// }
/// match pods.find("eu-1", Some("shop"), "web-0") {
///     Lookup::Found(pod) => println!("at version {}", pod.resource_version()),
///     Lookup::Absent => println!("gone"),
///     _ => println!("cannot tell"),
/// }
/// # }
/// ```
///
/// # Ordering
///
/// Reads come from memory, and wait for no server. A cache changes before its subscribers hear of
/// that, so a read is at least as new as the last [`Event`](crate::Event) of the same cache, and
/// may be newer. Your own write shows a moment after the server has answered it, which
/// [`wait_for_version`](Self::wait_for_version) waits for. There is no order
/// between clusters.
///
/// # Cancellation and drop
///
/// Dropping [`wait_synced`](Self::wait_synced) affects nothing. Clones are cheap. The caches run
/// from the moment the informer is made until the last clone, [`Events`] and [`Registration`] are
/// dropped, unless others use them too. Once its manager or registry has stopped it holds nothing,
/// and every lookup gives [`Lookup::Unknown`].
#[derive(Clone)]
#[must_use = "dropping it stops its caches"]
pub struct Informer {
    /// Keeps the informer's watches running until it is dropped.
    _guard: Arc<dyn Send + Sync>,
    cache_set: Arc<CacheSet>,
    subject: Subject,
}

/// What an informer reads. Two informers of one host with equal subjects always have the same
/// caches, so a handler that is detached on both has to be kept only once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    /// One cache set, identified by its address.
    CacheSet(usize),
    Watch(Arc<(ClusterSelector, Watch)>),
}

impl Informer {
    pub(crate) fn new(cache_set: Arc<CacheSet>, guard: Arc<dyn Send + Sync>) -> Self {
        Self {
            _guard: guard,
            subject: Subject::CacheSet(Arc::as_ptr(&cache_set).addr()),
            cache_set,
        }
    }

    /// Notes that the informer holds exactly the caches of `watch` in `clusters`.
    pub(crate) fn of(self, clusters: ClusterSelector, watch: Watch) -> Self {
        Self { subject: Subject::Watch(Arc::new((clusters, watch))), ..self }
    }

    pub(crate) fn cache_set(&self) -> &CacheSet {
        &self.cache_set
    }

    /// What is known of one object. An outage never reads as a deletion.
    pub fn get(&self, key: &Key) -> Lookup {
        self.cache_set.lookup(key.cluster(), Some(key.resource()), (key.namespace(), key.name()))
    }

    /// The status of the cache that [`get`](Self::get) answers from, which tells whether an object
    /// that it has found may be out of date. `None` if no cache covers the key.
    pub fn status_of(&self, key: &Key) -> Option<CacheStatus> {
        self.cache_set.status_of(key)
    }

    /// As [`get`](Self::get), for an informer of one resource, whose plural you need not know.
    ///
    /// On an informer of several resources it answers for any that has the name, so use `get`.
    pub fn find(&self, cluster: &str, namespace: Option<&str>, name: &str) -> Lookup {
        self.cache_set.lookup(cluster, None, (namespace.filter(|ns| !ns.is_empty()), name))
    }

    /// The objects that match, and the states of their caches.
    pub fn snapshot(&self, query: &Query) -> Snapshot {
        let (mut membership, mut objects) = (self.cache_set.host().membership(), Vec::new());
        let caches = match query.only_cluster() {
            Some(cluster) => self.cache_set.caches_of(cluster),
            None => self.cache_set.caches(),
        };
        if query.only_cluster().is_some() && !caches.is_empty() {
            membership = membership.of_known_member();
        }
        let concerned = caches.iter().filter(|cache| query.concerns(cache.spec()));
        let statuses = concerned.map(|cache| cache.select(query, &mut objects)).collect();
        query.apply_other_indexes(&mut objects);
        Snapshot { objects, report: self.cache_set.report_of(statuses, membership) }
    }

    /// Keeps `index` on every cache of this informer, present and future, so that no query has to
    /// build it. The objects that are already cached are indexed before this returns.
    pub fn add_index(&self, index: &Index) {
        self.cache_set.add_index(index);
        for cache in self.cache_set.caches() {
            while cache.index_batch(index) {}
        }
    }

    /// For each cache: its objects as `Added`, its state, and then every change.
    pub fn events(&self) -> Events {
        Events::new(self.listen(Replacement::AsUpdates, None))
    }

    /// As [`events`](Self::events), in batches that each name the cache that they came from.
    pub fn batches(&self) -> Batches {
        Batches::new(self.listen(Replacement::AsDeletesAndAdds, None))
    }

    /// Everything that is cached now, and exactly the events after it.
    pub fn subscribe(&self) -> (Snapshot, Events) {
        let (membership, mut capture) = (self.cache_set.host().membership(), Capture::default());
        let events = Events::new(self.listen(Replacement::AsUpdates, Some(&mut capture)));
        let (objects, statuses) = capture;
        let report = self.cache_set.report_of(statuses, membership);
        (Snapshot { objects, report }, events)
    }

    /// Calls `handler` with what [`events`](Self::events) would yield.
    ///
    /// # Panics
    ///
    /// If there is no tokio runtime, neither here nor where the registry was made.
    pub fn register(&self, handler: &Handler) -> Registration {
        handler.register(self)
    }

    /// The state of each cache now.
    pub fn report(&self) -> SyncReport {
        self.cache_set.report()
    }

    /// Waits until every source has loaded its members, and then for the caches.
    ///
    /// It reports on each cache, also after a timeout or a stop.
    pub async fn wait_synced(&self, wait: Wait) -> SyncReport {
        self.cache_set.wait(wait).await
    }

    fn listen(&self, replacement: Replacement, capture: Option<&mut Capture>) -> Subscription {
        let subscriber = Subscriber::new(&self.cache_set.host().context, replacement);
        subscriber.add_cache_set();
        Subscription::new(self, subscriber, capture)
    }
}

impl fmt::Debug for Informer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer").finish_non_exhaustive()
    }
}

/// Keeps a subscriber subscribed to an informer's caches until it is dropped.
struct Subscription {
    informer: Informer,
    subscriber: Arc<Subscriber>,
}

impl Subscription {
    fn new(
        informer: &Informer,
        subscriber: Arc<Subscriber>,
        capture: Option<&mut Capture>,
    ) -> Self {
        informer.cache_set.subscribe(&subscriber, capture);
        Self { informer: informer.clone(), subscriber }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.informer.cache_set.unsubscribe(&self.subscriber);
    }
}
