//! One leader among the replicas.

mod candidate;

use std::{convert::Infallible, fmt, sync::Arc};

use futures::StreamExt;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::candidate::Candidate;
use super::leases::{LeaseClient, Timing};
use crate::{
    Error,
    context::{Fence, Tasks, Work},
};

/// A replica's part in electing one leader, from [`Replica::elect`](crate::Replica::elect).
///
/// ```
/// use fleetwatch::{Action, Informer, InformerManager, Reconciler, Replica};
///
/// # async fn example(hub: InformerManager, deployments: Informer) -> Result<(), fleetwatch::Error> {
/// let election = Replica::new(&hub, "scaler-system", "scaler").elect()?;
/// let reconciler = Reconciler::builder(&deployments).leader(&election).start(async |key| {
///     println!("only the leader hears of {key}");
///     Ok::<_, fleetwatch::Error>(Action::done())
/// });
/// # let shutdown = async {};
/// shutdown.await;
/// election.resign().await;
/// # Ok(())
/// # }
/// ```
///
/// It needs the rights `get`, `create` and `update` on Leases in its namespace. Informers run on
/// every replica, so a standby's caches are warm when it wins. A leader that loses the Lease goes
/// back to standing by.
///
/// # Ordering
///
/// A leader's work is cancelled before another replica can win, even if its process was paused or has
/// lost the hub. A request that it has already sent can still land later.
///
/// # Cancellation and drop
///
/// Clones are the same candidate. Dropping the last one cancels the leader's work, and leaves the
/// Lease to run out. [`resign`](Self::resign) frees it at once.
#[derive(Clone)]
#[must_use = "dropping it ends the candidacy"]
pub struct Election(Arc<Running>);

struct Running {
    lease: String,
    identity: String,
    fence: Arc<Fence>,
    /// Cancelled when it is asked to resign.
    tasks: Tasks,
    ended: CancellationToken,
    _campaign: AbortOnDropHandle<()>,
}

/// The task that takes the Lease, and renews it.
struct Campaign {
    client: LeaseClient,
    lease: String,
    timing: Timing,
    candidate: Candidate,
    fence: Arc<Fence>,
    ended: CancellationToken,
}

impl Election {
    /// The one name that an election's fence can hold.
    pub(crate) const LEADER: &str = "leader";

    pub(super) fn start(
        client: LeaseClient,
        lease: String,
        identity: String,
        timing: Timing,
    ) -> Self {
        let (fence, tasks, ended) =
            (Arc::new(Fence::default()), Tasks::new(), CancellationToken::new());
        fence.enforce();
        let runtime = client.hub().running().host.tasks.runtime();
        let campaign = Campaign {
            client,
            lease: lease.clone(),
            timing,
            candidate: Candidate::new(identity.clone(), timing),
            fence: Arc::clone(&fence),
            ended: ended.clone(),
        };
        let _campaign = AbortOnDropHandle::new(runtime.spawn(campaign.run(tasks.cancelled())));
        Self(Arc::new(Running { lease, identity, fence, tasks, ended, _campaign }))
    }

    pub(crate) fn lease(&self) -> &str {
        &self.0.lease
    }

    pub(crate) fn fence(&self) -> &Arc<Fence> {
        &self.0.fence
    }

    /// What the Lease's `holderIdentity` is while this replica leads.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// Whether it leads at this instant.
    pub fn is_leader(&self) -> bool {
        self.0.fence.admits(Self::LEADER)
    }

    /// Calls `work` each time this replica becomes the leader, and drops its future when that ends.
    ///
    /// It returns the output of the first call that finishes, or `None` once it resigns.
    pub async fn lead<F: Future>(&self, mut work: impl FnMut() -> F) -> Option<F::Output> {
        let Running { fence, tasks, .. } = &*self.0;
        let mut changes = fence.changes(tasks);
        loop {
            let outcome = tokio::select! {
                biased;
                () = tasks.cancelled() => return None,
                outcome = fence.guard(Self::LEADER, Work::Run, async { work().await }) => outcome,
            };
            if outcome.is_some() {
                return outcome;
            }
            changes.next().await?;
        }
    }

    /// Ends the candidacy for good. A leader first lets its reconcilers' runs end, within the
    /// [`drain_timeout`](crate::Replica::drain_timeout), and then frees the Lease.
    pub async fn resign(&self) {
        self.0.tasks.cancel();
        self.0.ended.cancelled().await;
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("identity", &self.identity()).finish_non_exhaustive()
    }
}

impl Campaign {
    async fn run(mut self, resigned: impl Future<Output = ()>) {
        let (fence, timing) = (Arc::clone(&self.fence), self.timing);
        let drained = async {
            resigned.await;
            fence.drain(Election::LEADER, timing.drain).await;
        };
        tokio::select! {
            biased;
            () = drained => fence.revoke_all(),
            never = self.compete() => match never {},
        }
        let release = self.client.release(&self.lease, &self.candidate.identity);
        if timing.in_time(release).await == Ok(true) {
            tracing::info!(lease = self.lease, "released the Lease");
        }
    }

    async fn compete(&mut self) -> Infallible {
        loop {
            let term_end = self.acquire().await;
            tracing::info!(
                lease = self.lease,
                identity = self.candidate.identity,
                "holding the Lease"
            );
            self.fence.hold(Election::LEADER);
            self.keep(term_end).await;
            self.fence.revoke_all();
            tracing::warn!(lease = self.lease, "lost the Lease");
        }
    }

    /// Returns when the first term ends.
    async fn acquire(&mut self) -> Instant {
        loop {
            if let Some(term_end) = self.attempt().await {
                return term_end;
            }
            let (now, retry) = (Instant::now(), Instant::now() + self.timing.retry());
            let expiry = self.candidate.rival_expiry().filter(|at| *at > now);
            sleep_until(expiry.map_or(retry, |at| at.min(retry))).await;
        }
    }

    /// Returns when another has the Lease, or a term ends without a renewal.
    async fn keep(&mut self, mut term_end: Instant) {
        while self.candidate.rival_expiry().is_none_or(|at| at <= Instant::now()) {
            self.fence.extend(term_end);
            let renewal = async {
                sleep(self.timing.retry()).await;
                self.attempt().await
            };
            tokio::select! {
                biased;
                () = sleep_until(term_end) => return,
                renewed = renewal => term_end = renewed.unwrap_or(term_end),
            }
        }
    }

    /// Returns the end of the term, if one was won.
    async fn attempt(&mut self) -> Option<Instant> {
        let (timing, term_end) = (self.timing, Instant::now() + self.timing.term());
        let outcome = timing.in_time(self.claim()).await;
        let has_won = outcome.map_err(|error| self.client.log_failure(&self.lease, error));
        (has_won == Ok(true)).then_some(term_end)
    }

    async fn claim(&mut self) -> Result<bool, Error> {
        let mut lease = self.client.get(&self.lease).await?.unwrap_or_default();
        let Some(spec) = self.candidate.consider(lease.spec.unwrap_or_default()) else {
            return Ok(false);
        };
        (lease.metadata.name, lease.spec) = (Some(self.lease.clone()), Some(spec));
        Ok(self.client.write(&lease).await?.is_some())
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        self.fence.revoke_all();
        self.ended.cancel();
    }
}
