//! The task that carries out a schedule.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use tokio::{
    task::{self, JoinError, JoinSet, coop},
    time::{Instant, sleep_until},
};
use tokio_util::sync::DropGuard;

use super::{
    Action, Predicate, Queue,
    feeds::Feed,
    priority::{Priorities, Priority},
    schedule::{News, Standing},
};
use crate::{CacheState, DeleteCause, Error, Event, Events, Informer, Key, Lookup, Query, Reason};

/// No event tells that a member which was awaited never came, so held keys are also looked at
/// this often.
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

type Outcome = Result<Action, Failure>;
type Reconcile = Arc<dyn Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(super) struct Failure {
    pub(super) message: String,
    /// Whether another run would fail in the same way.
    pub(super) is_terminal: bool,
}

pub(super) struct Driver {
    queue: Arc<Queue>,
    informer: Informer,
    events: Events,
    predicate: Predicate,
    priorities: Priorities,
    reconcile: Reconcile,
    runs: JoinSet<Outcome>,
    keys: HashMap<task::Id, Key>,
    /// Last, so that whoever waits for the end finds the informers released.
    _ended: [DropGuard; 2],
}

impl Driver {
    pub(super) fn new(
        queue: Arc<Queue>,
        informer: Informer,
        events: Events,
        predicate: Predicate,
        reconcile: Reconcile,
    ) -> Self {
        let _ended = [&queue.stopping, &queue.stopped].map(|token| token.clone().drop_guard());
        let (priorities, runs, keys) = Default::default();
        Self { queue, informer, events, predicate, priorities, reconcile, runs, keys, _ended }
    }

    pub(super) async fn run(mut self, feeds: Vec<Feed>) {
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
            let mut ended = None;
            tokio::select! {
                () = self.queue.stopping.cancelled() => return,
                batch = self.events.next_batch() => match batch {
                    Some(batch) => self.hear(batch),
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
                self.queue.schedule.lock().sweep(|key| standing(&self.informer, key));
                sweep = Instant::now() + SWEEP_INTERVAL;
            }
            self.start_runs();
            coop::consume_budget().await;
        }
    }

    /// Hears all that had been queued, so that no run ends before the news of an outage that it
    /// saw. Clusters take turns, so that is done when one comes round again.
    fn catch_up(&mut self) {
        let mut heard = HashSet::default();
        while let Some(Some(batch)) = self.events.next_batch().now_or_never() {
            let is_first = heard.insert(batch.first().map(|event| event.cluster().to_owned()));
            self.hear(batch);
            if !is_first {
                return;
            }
        }
    }

    fn add_all(&self) {
        let all = self.informer.snapshot(&Query::all());
        let mut schedule = self.queue.schedule.lock();
        all.into_iter().for_each(|object| schedule.trigger(object.key(), Priority::Review, true));
    }

    fn hear(&mut self, mut batch: Vec<Event>) {
        // Users' code runs outside the lock.
        batch.retain(|event| self.predicate.passes(event));
        let mut schedule = self.queue.schedule.lock();
        for event in &batch {
            let priority = self.priorities.of(event);
            let (status, news) = match event {
                Event::Deleted { cause: DeleteCause::Unwatched, .. } => continue,
                Event::Added(object)
                | Event::Updated { new: object, .. }
                | Event::Deleted { object, .. } => {
                    schedule.trigger(object.key(), priority, true);
                    continue;
                }
                Event::State(status) if status.state() == CacheState::Synced => {
                    (status, News::Synced)
                }
                Event::State(status) => (status, News::Unsynced),
                Event::Detached(status) => (status, News::Detached),
            };
            let resource = status.watch().resource().group_resource();
            schedule.review(status.cluster(), resource, news, |key| standing(&self.informer, key));
        }
    }

    fn start_runs(&mut self) {
        while !self.queue.stopping.is_cancelled() {
            let standing = |key: &Key| standing(&self.informer, key);
            let Some(key) = self.queue.schedule.lock().start(Instant::now(), standing) else {
                return;
            };
            let (reconcile, own) = (Arc::clone(&self.reconcile), key.clone());
            let run = self.runs.spawn(async move { reconcile(own).await });
            self.keys.insert(run.id(), key);
        }
    }

    fn finish(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| {
            (error.id(), Err(Failure { message: "it panicked".into(), is_terminal: false }))
        });
        let Some(key) = self.keys.remove(&id) else { return };
        if let Err(Failure { message, is_terminal }) = &outcome {
            // A server may have chosen some of the text.
            let error = Error::new(Reason::ServerError, message);
            tracing::warn!(%key, %error, terminal = is_terminal, "a reconcile failed");
        }
        let mut schedule = self.queue.schedule.lock();
        match outcome {
            Err(Failure { is_terminal: true, .. }) => schedule.give_up(&key, Instant::now()),
            outcome => schedule.finish(&key, outcome.ok(), Instant::now()),
        }
    }
}

async fn forward(mut feed: Feed, queue: Arc<Queue>) {
    while let Some(trigger) = feed.next().await {
        queue.add(trigger);
        coop::consume_budget().await;
    }
}

fn standing(informer: &Informer, key: &Key) -> Standing {
    // A restored cache may be behind the writes that this program made before it was restarted.
    if informer.view().is_restored(key) {
        return Standing::NotSynced;
    }
    match informer.get(key) {
        Lookup::Found(_) => Standing::Found,
        Lookup::Absent => Standing::Absent,
        Lookup::Unknown(status) if status.state().has_data() => Standing::Unknown,
        Lookup::Unknown(status) if status.is_not_served() => Standing::NotServed,
        Lookup::Unknown(_) => Standing::NotSynced,
        Lookup::NotWatched => Standing::NotWatched,
    }
}
