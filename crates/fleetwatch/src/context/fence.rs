//! What a replica may act on, and until when.
//!
//! A fence holds the names of the members that the replica owns, and one deadline for all of them.
//! Whoever renews the replica's Lease moves the deadline. Runs and writes go through
//! [`Fence::guard`], which reads the clock before each poll. So a process that was paused past the
//! deadline stops its work as soon as it wakes, without waiting for another task to notice the
//! pause.

use std::{
    collections::BTreeSet, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration,
};

use foldhash::HashMap;
use futures::stream::BoxStream;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Signal, Tasks};

/// How long work that has been cancelled gets to reach its next `await`.
const CANCEL_TIME: Duration = Duration::from_secs(1);

/// A new fence lets all work through, until it is [enforced](Self::enforce).
#[derive(Debug, Default)]
pub(crate) struct Fence {
    state: RwLock<FenceState>,
    /// Fires for a name when the answer of `admits` for it may have changed.
    signal: Signal,
}

#[derive(Debug, Default)]
struct FenceState {
    is_enforced: bool,
    term: Option<Term>,
    held: HashMap<Arc<str>, Held>,
}

/// An unbroken time in which the Lease has been valid.
#[derive(Clone, Copy, Debug)]
struct Term {
    start: Instant,
    end: Instant,
}

#[derive(Clone, Debug, Default)]
struct Held {
    /// The runs and writes in progress. It is closed once no new run may start.
    work: TaskTracker,
    revoked: CancellationToken,
}

/// While a name is being given up, the runs in progress may still write, but no new run starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Run,
    Write,
}

impl Fence {
    /// From now on, lets through only the work on names that are held. Returns `false` if the fence
    /// was enforced already.
    pub(crate) fn enforce(&self) -> bool {
        !std::mem::replace(&mut self.state.write().is_enforced, true)
    }

    /// Moves the deadline.
    pub(crate) fn extend(&self, end: Instant) {
        let mut state = self.state.write();
        let unbroken = state.current_term();
        state.term =
            Some(Term { start: unbroken.map_or_else(Instant::now, |term| term.start), end });
        if unbroken.is_none() {
            state.held.keys().for_each(|name| self.announce(name));
        }
    }

    /// For how long the Lease has been valid without a break; `None` if it is not valid now.
    pub(crate) fn valid_for(&self) -> Option<Duration> {
        Some(self.state.read().current_term()?.start.elapsed())
    }

    pub(crate) fn hold(&self, name: &str) {
        let name = Arc::<str>::from(name);
        self.state.write().held.entry(Arc::clone(&name)).or_default();
        self.announce(&name);
    }

    /// Cancels the work on `name` at once.
    pub(crate) fn revoke(&self, name: &str) {
        if let Some((name, held)) = self.state.write().held.remove_entry(name) {
            held.revoked.cancel();
            self.announce(&name);
        }
    }

    pub(crate) fn revoke_all(&self) {
        let mut state = self.state.write();
        state.term = None;
        for (name, held) in state.held.drain() {
            held.revoked.cancel();
            self.announce(&name);
        }
    }

    /// Starts no more runs on `name`, waits up to `limit` for those in progress, and cancels the rest.
    pub(crate) async fn drain(&self, name: &str, limit: Duration) {
        let closed = self.state.write().held.get(name).map(|held| {
            held.work.close();
            held.work.clone()
        });
        let Some(work) = closed else { return };
        let _ = timeout(limit, work.wait()).await;
        self.revoke(name);
        let _ = timeout(CANCEL_TIME, work.wait()).await;
    }

    /// Whether a run on `name` could start now.
    pub(crate) fn admits(&self, name: &str) -> bool {
        let state = self.state.read();
        !state.is_enforced || state.admitted(name, Work::Run).is_some()
    }

    /// The names on which a run could start now.
    pub(crate) fn admitted(&self) -> BTreeSet<String> {
        let state = self.state.read();
        let names = state.held.keys().filter(|name| state.admitted(name, Work::Run).is_some());
        names.map(|name| name.to_string()).collect()
    }

    /// Yields the names for which [`admits`](Self::admits) may have changed, until `tasks` are
    /// cancelled. It does not tell when the deadline passes.
    pub(crate) fn changes(&self, tasks: &Tasks) -> BoxStream<'static, BTreeSet<String>> {
        self.signal.children(tasks, Vec::new)
    }

    /// Polls `future` for as long as `name` is held. Returns `None` if the name is not held, or is
    /// lost before the future ends.
    pub(crate) async fn guard<F: Future>(
        &self,
        name: &str,
        work: Work,
        future: F,
    ) -> Option<F::Output> {
        let permit = {
            let state = self.state.read();
            match state.is_enforced {
                true => Some(
                    state
                        .admitted(name, work)
                        .map(|held| (held.revoked.clone(), held.work.token()))?,
                ),
                false => None,
            }
        };
        let Some((revoked, _in_progress)) = permit else { return Some(future.await) };
        let (mut revoked, mut future) = (pin!(revoked.cancelled()), pin!(future));
        let mut deadline = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            let Some(term) = self.state.read().current_term() else { return Poll::Ready(None) };
            if deadline.deadline() != term.end {
                deadline.as_mut().reset(term.end);
            }
            if revoked.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            if deadline.as_mut().poll(cx).is_ready() {
                // The term may have been extended just now, so look at it again.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            future.as_mut().poll(cx).map(Some)
        })
        .await
    }

    fn announce(&self, name: &Arc<str>) {
        self.signal.child(name).raise();
    }
}

impl FenceState {
    fn current_term(&self) -> Option<Term> {
        self.term.filter(|term| Instant::now() < term.end)
    }

    fn admitted(&self, name: &str, work: Work) -> Option<&Held> {
        let held = self.held.get(name).filter(|_| self.current_term().is_some())?;
        (work == Work::Write || !held.work.is_closed()).then_some(held)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn holding(name: &str, term: Duration) -> Fence {
        let fence = Fence::default();
        fence.enforce();
        fence.extend(Instant::now() + term);
        fence.hold(name);
        fence
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_wakes_after_the_deadline_is_not_polled_again() {
        let fence = holding("a", 9 * SECOND);
        let mut work = pin!(fence.guard("a", Work::Run, sleep(SECOND)));
        assert_eq!(work.as_mut().now_or_never(), None);
        advance(10 * SECOND).await;
        assert_eq!(work.await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn renewals_keep_work_running_and_their_end_stops_it() {
        let (fence, start) = (holding("a", 3 * SECOND), Instant::now());
        let renew = async {
            sleep(2 * SECOND).await;
            fence.extend(start + 7 * SECOND);
        };
        let (outcome, ()) = tokio::join!(fence.guard("a", Work::Run, pending::<()>()), renew);
        assert_eq!((outcome, start.elapsed()), (None, 7 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_lets_runs_write_and_finish_but_starts_none() {
        let (fence, start) = (holding("a", 60 * SECOND), Instant::now());
        let run = fence.guard("a", Work::Run, async {
            sleep(SECOND).await;
            (
                fence.guard("a", Work::Write, async {}).await,
                fence.guard("a", Work::Run, async {}).await,
            )
        });
        let (outcome, ()) = tokio::join!(biased; run, fence.drain("a", 5 * SECOND));
        assert_eq!((outcome, start.elapsed()), (Some((Some(()), None)), SECOND));
        assert_eq!(fence.guard("a", Work::Write, async {}).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_cancels_a_run_that_outlasts_its_limit() {
        let (fence, start) = (holding("a", 60 * SECOND), Instant::now());
        let run = fence.guard("a", Work::Run, pending::<()>());
        let (outcome, ()) = tokio::join!(biased; run, fence.drain("a", 5 * SECOND));
        assert_eq!((outcome, start.elapsed()), (None, 5 * SECOND));
    }
}
