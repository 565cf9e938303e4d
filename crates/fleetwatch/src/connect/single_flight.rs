//! Work that many callers need at once and that should run only once.

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{interrupted, stopped};
use crate::{Error, context::Tasks};

/// The latest run of some work.
///
/// The work runs as a task, so a caller that gives up does not cancel it for the others or for its
/// own next attempt. Dropping this cancels it.
pub(crate) struct SingleFlight<T>(Mutex<Option<Run<T>>>);

struct Run<T> {
    outcome: watch::Receiver<Option<Outcome<T>>>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) struct Outcome<T> {
    pub(super) result: Result<T, Error>,
    pub(super) started: Instant,
    pub(crate) finished: Instant,
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    /// Waits for the run in progress, if there is one. Otherwise it returns the last outcome if
    /// `serves` accepts that, or else starts a run among `tasks`. A new run is given the last run's
    /// value.
    pub(crate) async fn get<F>(
        &self,
        tasks: &Tasks,
        serves: impl FnOnce(&Outcome<T>) -> bool,
        start: impl FnOnce(Option<T>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let mut outcome = self.join(tasks, serves, start);
        let ended = |_| if tasks.is_cancelled() { stopped() } else { interrupted() };
        let outcome = outcome.wait_for(Option::is_some).await.map_err(ended)?;
        outcome.as_ref().ok_or_else(interrupted)?.result.clone()
    }

    fn join<F>(
        &self,
        tasks: &Tasks,
        serves: impl FnOnce(&Outcome<T>) -> bool,
        start: impl FnOnce(Option<T>) -> F,
    ) -> watch::Receiver<Option<Outcome<T>>>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let mut latest = self.0.lock();
        let mut previous = None;
        if let Some(run) = &*latest {
            // If the task has ended without an outcome, its owner was cancelled or its runtime has
            // shut down.
            let is_alive = run.outcome.has_changed().is_ok();
            match &*run.outcome.borrow() {
                None if is_alive => return run.outcome.clone(),
                Some(outcome) if serves(outcome) => return run.outcome.clone(),
                Some(outcome) => previous = outcome.result.clone().ok(),
                None => {}
            }
        }
        let (sender, outcome) = watch::channel(None);
        let (started, work) = (Instant::now(), start(previous));
        let task = tasks.spawn(async move {
            let result = work.await;
            sender.send_replace(Some(Outcome { result, started, finished: Instant::now() }));
        });
        *latest = Some(Run { outcome: outcome.clone(), _task: AbortOnDropHandle::new(task) });
        outcome
    }
}
