//! The work queue.
//!
//! Feeds put keys into a [`Schedule`], which decides what runs when. One driver task starts the
//! runs, and tells the schedule how they ended and what became of the caches.

mod builder;
mod driver;
mod feeds;
mod gate;
mod metrics;
mod predicate;
mod priority;
mod schedule;

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::{builder::ReconcilerBuilder, predicate::Predicate};
pub(crate) use self::{
    gate::{Gain, Gate},
    metrics::Metrics,
};
use self::{
    priority::{Priority, Trigger},
    schedule::Schedule,
};
use crate::{Election, Informer, Key};

/// A work queue that calls one function with the key of each object that needs attention.
///
/// ```
/// use fleetwatch::{Action, Informer, Lookup, Reconciler};
///
/// # async fn example(deployments: Informer, replica_sets: Informer) {
/// let reconciler = Reconciler::builder(&deployments).owns(&replica_sets).start(move |key| {
///     let found = deployments.get(&key);
///     async move {
///         match found {
///             Lookup::Found(deployment) => {
///                 println!("{key} wants {:?}", deployment.field::<u32>("/spec/replicas")?);
///             }
///             Lookup::Absent => println!("{key} is gone"),
///             _ => {}
///         }
///         Ok::<_, fleetwatch::Error>(Action::done())
///     }
/// });
/// # reconciler.stop().await;
/// # }
/// ```
///
/// # Ordering
///
/// A key is queued once however often it is triggered, and never runs twice at the same time: a
/// trigger during a run makes it run once more. The keys of one cluster start in the order in
/// which they were queued, but changes go before initial lists and resyncs. Clusters
/// [take turns](ReconcilerBuilder::concurrency).
///
/// A run that returns an error or panics is logged, and repeated after a
/// [backoff](ReconcilerBuilder::backoff). A trigger cuts any wait short.
///
/// # Caches
///
/// Every key belongs to the informer that the reconciler was built on.
///
/// - A key waits until its cache has first synced, also if that was
///   [restored](crate::CacheStatus::is_restored).
/// - Keys do run during an outage. One whose run failed, or could have read
///   [`Lookup::Unknown`](crate::Lookup::Unknown), runs again as soon as its cache is `Synced`.
/// - While the [members are not known](crate::ClusterRegistry::membership_error), a key of a
///   cluster that is not among them waits.
/// - A key that the informer does not watch, such as one of a departed cluster, is dropped without
///   a run. If it is running, that run may finish. One that it never reported is logged and
///   [counted](ReconcilerStats::unwatched).
///
/// # Replicas
///
/// Under an [`Ownership`](crate::Ownership), the keys of other replicas' members are dropped. When
/// this replica gains a member, that member's objects and whatever is related to them are triggered.
/// A [leader](ReconcilerBuilder::leader) works in the same way, for all keys at once.
///
/// # Cancellation and drop
///
/// [`stop`](Self::stop) lets the runs in progress finish. Dropping the last clone cancels
/// them at their next `await`. So does a [timeout](ReconcilerBuilder::timeout), or the loss of the
/// key's member or of the leadership. Until then the reconciler keeps its informers running.
#[derive(Clone)]
#[must_use = "dropping it cancels its runs"]
pub struct Reconciler {
    queue: Arc<Queue>,
    _driver: Arc<AbortOnDropHandle<()>>,
    _leader: Option<Election>,
}

/// What handles and feeds share with the driver.
pub(crate) struct Queue {
    schedule: Mutex<Schedule>,
    added: Notify,
    wants_all: Notify,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

/// What a successful run asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    repeat_after: Option<Duration>,
}

/// The counters of one [`Reconciler`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReconcilerStats {
    /// The keys that wait for their turn.
    pub queued: usize,
    /// The keys that wait for a time, or for their cache.
    pub waiting: usize,
    /// The runs in progress.
    pub running: usize,
    /// Those of them that have [stalled](ReconcilerBuilder::stall_after).
    pub stalled: usize,
    /// The runs that have ended.
    pub runs: u64,
    /// Those of them that returned an error, panicked or timed out.
    pub failures: u64,
    /// The keys that were triggered, and dropped because the informer does not watch them.
    pub unwatched: u64,
}

impl Reconciler {
    /// Begins a reconciler of the objects of `informer`. Each add, update and delete is a trigger.
    pub fn builder(informer: &Informer) -> ReconcilerBuilder {
        ReconcilerBuilder::new(informer)
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// Triggers a run for `key`. After a stop this does nothing.
    pub fn enqueue(&self, key: Key) {
        self.queue.enqueue(key);
    }

    /// Triggers a run for every object, behind the keys that have changed.
    pub fn enqueue_all(&self) {
        self.queue.wants_all.notify_one();
    }

    /// Its counters now.
    pub fn stats(&self) -> ReconcilerStats {
        self.queue.schedule.lock().stats()
    }

    /// Drops the keys that wait, and returns when the runs in progress have finished.
    ///
    /// Dropping this future does not undo the stop. To limit the wait, put a timeout on it and
    /// then drop the reconciler. A run that awaits it would wait for itself.
    pub async fn stop(&self) {
        self.queue.stopping.cancel();
        self.stopped().await;
    }

    /// Completes when it has ended: after a drop, or after it or its informer's manager or
    /// registry is stopped. It does not keep the reconciler running.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.queue.stopped.clone().cancelled_owned()
    }
}

impl fmt::Debug for Reconciler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconciler").finish_non_exhaustive()
    }
}

impl Queue {
    pub(crate) fn read(&self) -> (ReconcilerStats, Metrics) {
        let schedule = self.schedule.lock();
        (schedule.stats(), schedule.read_metrics(Instant::now()))
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    pub(crate) fn enqueue(&self, key: Key) {
        self.add((key, Priority::Change));
    }

    fn add(&self, (key, priority): Trigger) {
        let mut schedule = self.schedule.lock();
        if !self.stopping.is_cancelled() {
            schedule.at(Instant::now()).trigger(key, priority, false);
            self.added.notify_one();
        }
    }
}

impl Action {
    /// Nothing more, until the next trigger.
    pub const fn done() -> Self {
        Self { repeat_after: None }
    }

    /// Another run after `delay`, or at the next trigger if that comes first.
    pub const fn requeue(delay: Duration) -> Self {
        Self { repeat_after: Some(delay) }
    }
}
