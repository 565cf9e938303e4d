//! The task that carries out a schedule.

use std::{future::pending, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::{
    task::{self, JoinError, JoinSet, coop},
    time::{Instant, sleep_until},
};
use tokio_util::sync::DropGuard;

use super::{
    Action, Predicate, Queue,
    gate::Gate,
    priority::{Priorities, Priority, Trigger},
    schedule::{CacheChange, KeyState},
};
use crate::{CacheState, DeleteCause, Error, Event, Events, Informer, Key, Lookup, Query, Reason};

/// A key may wait for a member that turns out not to exist, and no event says so. So the keys that
/// wait for a cache are also looked at this often.
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

pub(super) type Reconcile = Arc<dyn Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// How a run has ended.
pub(super) enum Outcome {
    Done(Action),
    Failed(String),
    /// Another run would fail in the same way.
    FailedForGood(String),
    TimedOut(Duration),
    Panicked,
    /// The replica no longer leads, or no longer owns the key's member.
    Cancelled,
}

/// The informer that the keys belong to.
pub(super) struct Primary {
    informer: Informer,
    events: Events,
    predicate: Predicate,
    priorities: Priorities,
}

pub(super) struct Driver {
    queue: Arc<Queue>,
    /// The informer that the keys belong to. Without one, every key that the gate admits runs.
    primary: Option<Primary>,
    gate: Gate,
    reconcile: Reconcile,
    runs: JoinSet<Outcome>,
    keys: HashMap<task::Id, Key>,
    /// This field is dropped last, so that whoever waits for the end finds the informers released.
    _ended: [DropGuard; 2],
}

impl Primary {
    pub(super) fn new(informer: Informer, resync: Duration, predicate: Predicate) -> Self {
        Self {
            events: informer.events().resync(resync),
            informer,
            predicate,
            priorities: Priorities::default(),
        }
    }
}

impl Driver {
    pub(super) fn new(
        queue: Arc<Queue>,
        primary: Option<Primary>,
        gate: Gate,
        reconcile: Reconcile,
    ) -> Self {
        let _ended = [&queue.stopping, &queue.stopped].map(|token| token.clone().drop_guard());
        let (runs, keys) = Default::default();
        Self { queue, primary, gate, reconcile, runs, keys, _ended }
    }

    pub(super) async fn run(mut self, feeds: Vec<BoxStream<'static, Trigger>>) {
        let forward = |feed| forward(feed, Arc::clone(&self.queue));
        let mut feeds: JoinSet<()> = feeds.into_iter().map(forward).collect();
        self.work().await;

        self.queue.stopping.cancel();
        feeds.shutdown().await;
        self.queue.schedule.lock().drop_all();
        while let Some(ended) = self.runs.join_next_with_id().await {
            self.finish(ended);
        }
    }

    /// Returns when the reconciler or its informer has been stopped.
    async fn work(&mut self) {
        let mut sweep = Instant::now() + SWEEP_INTERVAL;
        loop {
            let deadline = self.queue.schedule.lock().deadline().map_or(sweep, |at| at.min(sweep));
            let (mut ended, has_primary) = (None, self.primary.is_some());
            tokio::select! {
                () = self.queue.stopping.cancelled() => return,
                () = self.gate.tasks().cancelled(), if !has_primary => return,
                batch = next_batch(&mut self.primary) => match batch {
                    Some(batch) => self.handle_events(batch),
                    None => return,
                },
                Some(run) = self.runs.join_next_with_id() => ended = Some(run),
                () = self.queue.added.notified() => {}
                () = self.queue.wants_all.notified() => self.add_all(),
                () = sleep_until(deadline) => {}
            }
            self.catch_up();
            if let Some(ended) = ended {
                self.finish(ended);
            }
            if sweep <= Instant::now() {
                self.queue.schedule.lock().at(Instant::now()).sweep(|key| self.key_state(key));
                sweep = Instant::now() + SWEEP_INTERVAL;
            }
            self.start_runs();
            coop::consume_budget().await;
        }
    }

    /// Handles the events that are already queued. A run may have seen an outage in the cache, and
    /// the schedule must know of that before the run is finished. Clusters take turns, so every
    /// queued event has been handled once a cluster comes up a second time.
    fn catch_up(&mut self) {
        let mut heard = HashSet::default();
        while let Some(Some(batch)) = next_batch(&mut self.primary).now_or_never() {
            let is_first = heard.insert(batch.first().map(|event| event.cluster().to_owned()));
            self.handle_events(batch);
            if !is_first {
                return;
            }
        }
    }

    fn add_all(&self) {
        let Some(all) = self.primary.as_ref().map(|own| own.informer.snapshot(&Query::all()))
        else {
            return;
        };
        let mut schedule = self.queue.schedule.lock();
        let schedule = schedule.at(Instant::now());
        all.into_iter().for_each(|object| schedule.trigger(object.key(), Priority::Routine, true));
    }

    fn handle_events(&mut self, batch: Vec<Event>) {
        let Some(Primary { predicate, priorities, .. }) = &mut self.primary else { return };
        // Users' code runs outside the lock.
        let passed = batch.into_iter().filter(|event| predicate.passes(event));
        let batch = Vec::from_iter(passed.map(|event| (priorities.of(&event), event)));
        let mut schedule = self.queue.schedule.lock();
        let schedule = schedule.at(Instant::now());
        for (priority, event) in &batch {
            let (status, change) = match event {
                Event::Deleted { cause: DeleteCause::Unwatched, .. } => continue,
                Event::Added(object)
                | Event::Updated { new: object, .. }
                | Event::Deleted { object, .. } => {
                    schedule.trigger(object.key(), *priority, true);
                    continue;
                }
                Event::State(status) if status.state() == CacheState::Synced => {
                    (status, CacheChange::Synced)
                }
                Event::State(status) => (status, CacheChange::Unsynced),
                Event::Detached(status) => (status, CacheChange::Detached),
            };
            let resource = status.watch().resource().group_resource();
            schedule.review(status.cluster(), resource, change, |key| self.key_state(key));
        }
    }

    fn start_runs(&mut self) {
        while !self.queue.stopping.is_cancelled() {
            let Some(key) =
                self.queue.schedule.lock().start(Instant::now(), |key| self.key_state(key))
            else {
                return;
            };
            let (reconcile, gate, own) =
                (Arc::clone(&self.reconcile), self.gate.clone(), key.clone());
            let run = self.runs.spawn(async move {
                let run = async { reconcile(own.clone()).await };
                gate.guard(own.cluster(), run).await.unwrap_or(Outcome::Cancelled)
            });
            self.keys.insert(run.id(), key);
        }
    }

    fn finish(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| (error.id(), Outcome::Panicked));
        let Some(key) = self.keys.remove(&id) else { return };
        outcome.log(&key);
        let (mut schedule, now) = (self.queue.schedule.lock(), Instant::now());
        schedule.metrics.panics += u64::from(matches!(outcome, Outcome::Panicked));
        schedule.metrics.timeouts += u64::from(matches!(outcome, Outcome::TimedOut(_)));
        match outcome {
            Outcome::Done(action) => schedule.finish(&key, Some(action), now),
            Outcome::Cancelled => schedule.finish(&key, Some(Action::requeue(Duration::ZERO)), now),
            Outcome::FailedForGood(_) => schedule.give_up(&key, now),
            Outcome::Failed(_) | Outcome::TimedOut(_) | Outcome::Panicked => {
                schedule.finish(&key, None, now)
            }
        }
    }

    fn key_state(&self, key: &Key) -> KeyState {
        if !self.gate.admits(key.cluster()) {
            return KeyState::NotOwned;
        }
        let Some(Primary { informer, .. }) = &self.primary else { return KeyState::Found };
        // A restored cache may be behind the writes that this program made before it was restarted.
        if informer.cache_set().is_restored(key) {
            return KeyState::NotSynced;
        }
        match informer.get(key) {
            Lookup::Found(_) => KeyState::Found,
            Lookup::Absent => KeyState::Absent,
            Lookup::Unknown(status) if status.state().has_data() => KeyState::Unknown,
            Lookup::Unknown(status) if status.is_not_served() => KeyState::NotServed,
            Lookup::Unknown(_) => KeyState::NotSynced,
            Lookup::NotWatched => KeyState::NotWatched,
        }
    }
}

impl Outcome {
    fn log(&self, key: &Key) {
        let message = match self {
            Self::Done(_) => return,
            Self::Cancelled => {
                return tracing::debug!(%key, "a reconcile was left to another replica");
            }
            Self::Failed(message) | Self::FailedForGood(message) => message,
            Self::TimedOut(limit) => &format!("it did not end within {limit:?}"),
            Self::Panicked => "it panicked",
        };
        // A server may have chosen some of the text, so it goes through `Error`, which makes it
        // safe to log.
        let error = Error::new(Reason::ServerError, message);
        tracing::warn!(%key, %error, terminal = matches!(self, Self::FailedForGood(_)), "a reconcile failed");
    }
}

async fn next_batch(primary: &mut Option<Primary>) -> Option<Vec<Event>> {
    match primary {
        Some(primary) => primary.events.next_batch().await,
        None => pending().await,
    }
}

async fn forward(mut feed: BoxStream<'static, Trigger>, queue: Arc<Queue>) {
    while let Some(trigger) = feed.next().await {
        queue.add(trigger);
        coop::consume_budget().await;
    }
}
