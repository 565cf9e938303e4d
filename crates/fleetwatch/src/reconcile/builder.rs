//! Setting up a reconciler.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Action, Predicate, Queue, Reconciler,
    driver::{Driver, Outcome, Primary},
    feeds::{self, Feed},
    gate::Gate,
    priority::Priority,
    schedule::{Limits, Schedule},
};
use crate::{CacheStatus, Election, Federation, Informer, Key, Object, informer::Host};

/// The triggers and limits of a [`Reconciler`].
///
/// The functions that map to keys run on the runtime's threads, so they must not block. One that
/// panics is logged, and gives no keys that time.
#[must_use = "nothing runs until `start` is called"]
pub struct ReconcilerBuilder {
    informer: Informer,
    predicate: Predicate,
    feeds: Vec<Feed>,
    timeout: Option<Duration>,
    resync: Duration,
    limits: Limits,
    leader: Option<Election>,
    /// If set, the keys name this host's members, and do not belong to `informer`.
    unbound: Option<Arc<Host>>,
}

impl ReconcilerBuilder {
    pub(super) fn new(informer: &Informer) -> Self {
        Self {
            informer: informer.clone(),
            predicate: Predicate::always(),
            feeds: Vec::new(),
            timeout: None,
            resync: Duration::ZERO,
            limits: Limits::default(),
            leader: None,
            unbound: None,
        }
    }

    /// Makes it a plain queue, for keys that name members of `host` but are no objects of theirs.
    /// Its informer then triggers nothing and holds up nothing.
    pub(crate) fn unbound(self, host: &Arc<Host>) -> Self {
        Self { unbound: Some(Arc::clone(host)), ..self }
    }

    /// Runs only while this replica is the leader. When it wins, it begins as if it had just been
    /// started, from the caches that it has kept warm. When it loses, its runs are cancelled.
    ///
    /// A standby drops its triggers, including those of [`keys`](Self::keys) and
    /// [`Reconciler::enqueue`].
    pub fn leader(self, election: &Election) -> Self {
        Self { leader: Some(election.clone()), ..self }
    }

    /// Lets an update of the reconciler's own objects trigger only if `predicate` passes it.
    pub fn when(self, predicate: Predicate) -> Self {
        Self { predicate, ..self }
    }

    /// When an object of `owned` changes, triggers those that its owner references name, in its
    /// own cluster. An owner that it has just lost is triggered too.
    ///
    /// When a cache of `owned` turns `Synced`, every object in that cluster is triggered, since a
    /// run before that could not tell what it owns.
    pub fn owns(self, owned: &Informer) -> Self {
        self.owns_when(owned, Predicate::always())
    }

    /// As [`owns`](Self::owns), for the updates that `predicate` passes.
    pub fn owns_when(self, owned: &Informer, predicate: Predicate) -> Self {
        let feed = feeds::owners(self.informer.clone(), owned, predicate);
        self.feed(feed)
    }

    /// When an object of `informer` changes, triggers the keys that `map` gives for its old and its
    /// new version. They may be in any cluster: a member's objects can trigger a hub's.
    pub fn related<I>(
        self,
        informer: &Informer,
        map: impl Fn(&Object) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.related_when(informer, Predicate::always(), map)
    }

    /// As [`related`](Self::related), for the updates that `predicate` passes.
    pub fn related_when<I>(
        self,
        informer: &Informer,
        predicate: Predicate,
        map: impl Fn(&Object) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.feed(feeds::objects(informer, predicate, map))
    }

    /// When a member of `fleet` joins, leaves or is relabelled, triggers every object.
    pub fn members(self, fleet: &Federation) -> Self {
        let feed = feeds::members(self.informer.clone(), fleet.clone());
        self.feed(feed)
    }

    /// When a cache of `informer` comes, goes or changes its state, triggers the keys that `map`
    /// gives. Use it where a run reads that informer and may find an object unknown.
    pub fn related_states<I>(
        self,
        informer: &Informer,
        map: impl Fn(&CacheStatus) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.feed(feeds::states(informer, map))
    }

    /// Triggers each key that `keys` yields. The reconciler outlives the stream's end or panic.
    pub fn keys(self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.feed(feeds::keys(keys.map(|key| (key, Priority::Change))))
    }

    /// As [`keys`](Self::keys), but these are queued behind the keys that have changed.
    pub(crate) fn routine_keys(self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.feed(feeds::keys(keys.map(|key| (key, Priority::Routine))))
    }

    fn feed(mut self, feed: Feed) -> Self {
        self.feeds.push(feed);
        self
    }

    /// Cancels a run that takes longer than `time`, which then has failed. Default: no limit.
    pub fn timeout(self, time: Duration) -> Self {
        Self { timeout: Some(time), ..self }
    }

    /// Triggers every object each `period`. Default: zero, which means never.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// How many runs there are at once: in all, and for one cluster. Default: 32 and 8.
    ///
    /// Both are at least one. One cluster gets less than the total, unless that is one. A free
    /// slot goes to the clusters in turn, so a long queue in one does not delay the others.
    pub fn concurrency(mut self, total: usize, per_cluster: usize) -> Self {
        self.limits.total = total.max(1);
        self.limits.per_cluster = per_cluster.min(self.limits.total - 1).max(1);
        self
    }

    /// After how long a run counts as stalled. Default: 10 s.
    ///
    /// A stalled run goes on, and counts against its cluster's limit but no longer against the
    /// total. Clusters that have one share half of the slots. So however many clusters hang, the
    /// others keep running. [`Duration::MAX`] gives that up, and makes the total strict.
    pub fn stall_after(mut self, time: Duration) -> Self {
        self.limits.stall_after = time;
        self
    }

    /// The pause after a key's first failure, and the longest that doubling makes it. Each pause is
    /// shortened at random by up to a quarter. Default: 100 ms and 5 minutes; at least 1 ms.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.limits.first_pause = first.max(Duration::from_millis(1));
        self.limits.longest_pause = longest.max(self.limits.first_pause);
        self
    }

    /// Starts calling `reconcile`, each time in a task of its own. Its errors are logged through
    /// `tracing`, so they show only if the program has a subscriber.
    ///
    /// # Panics
    ///
    /// If there is no tokio runtime, neither here nor where the informer's registry was made.
    pub fn start<F, E>(self, reconcile: impl Fn(Key) -> F + Send + Sync + 'static) -> Reconciler
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.start_with(reconcile, |_| false)
    }

    /// As [`start`](Self::start), but an error for which `is_terminal` is true is not retried. Its key
    /// runs again at the next trigger.
    ///
    /// # Panics
    ///
    /// As `start`.
    pub fn start_with<F, E>(
        self,
        reconcile: impl Fn(Key) -> F + Send + Sync + 'static,
        is_terminal: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Reconciler
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: fmt::Display,
    {
        let Self { informer, predicate, mut feeds, timeout, resync, limits, leader, unbound } =
            self;
        let queue = Arc::new(Queue {
            schedule: Mutex::new(Schedule::new(limits, Instant::now())),
            added: Notify::new(),
            wants_all: Notify::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let (is_terminal, limit) = (Arc::new(is_terminal), timeout.unwrap_or(Duration::MAX));
        let reconcile = Arc::new(move |key| {
            let is_terminal = Arc::clone(&is_terminal);
            let run =
                tokio::time::timeout(limit, reconcile(key)).map(move |outcome| match outcome {
                    Ok(Ok(action)) => Outcome::Done(action),
                    // The alternate form of an `anyhow::Error` includes its causes.
                    Ok(Err(error)) if is_terminal(&error) => {
                        Outcome::FailedForGood(format!("{error:#}"))
                    }
                    Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
                    Err(_) => Outcome::TimedOut(limit),
                });
            run.boxed()
        });
        let gate =
            Gate::new(unbound.as_deref().unwrap_or(informer.cache_set().host()), leader.as_ref());
        let primary = unbound.is_none().then(|| {
            feeds.push(feeds::gained(informer.clone()));
            Primary::new(informer, resync, predicate)
        });
        let (runtime, feeds) =
            (gate.tasks().runtime(), feeds.into_iter().map(|feed| feed(&gate)).collect());
        let task =
            runtime.spawn(Driver::new(Arc::clone(&queue), primary, gate, reconcile).run(feeds));
        Reconciler { queue, _driver: Arc::new(AbortOnDropHandle::new(task)), _leader: leader }
    }
}

impl fmt::Debug for ReconcilerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReconcilerBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
