//! What a sync wait asks for, and what it reports.

use std::{fmt, time::Duration};

use super::Membership;
use crate::{CacheState, CacheStatus, Error, event::Condition};

/// What a sync wait waits for, and for how long. Without a timeout it waits for ever.
///
/// ```
/// use std::time::Duration;
///
/// use fleetwatch::{Informer, Wait};
///
/// # async fn example(pods: Informer) {
/// let report = pods.wait_synced(Wait::settled().timeout(Duration::from_secs(30))).await;
/// for cache in report.unsynced() {
///     eprintln!("going on without {cache}");
/// }
/// # }
/// ```
///
/// A wait first lets every [`Source`](crate::Source) load, and includes the caches that come
/// meanwhile. A stop ends it. Cancelling it affects nothing else.
#[derive(Clone, Debug)]
#[must_use]
pub struct Wait {
    accept_failure: bool,
    pub(super) timeout: Option<Duration>,
}

impl Wait {
    /// Until every cache is `Synced`. One dead member keeps this waiting, and so does one that
    /// does not serve the resource, or a source of members that cannot be read.
    pub fn synced() -> Self {
        Self { accept_failure: false, timeout: None }
    }

    /// Until every cache has synced or failed, so that none is `Syncing` or catching up after a
    /// [restore](CacheStatus::is_restored). A source that has answered with a failure
    /// does not keep this waiting, and shows in the
    /// [report](SyncReport::membership_error).
    pub fn settled() -> Self {
        Self { accept_failure: true, timeout: None }
    }

    /// Gives up after `timeout`. That affects no cache and no other wait.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(super) fn accepts_membership(&self, membership: &Membership) -> bool {
        matches!(membership, Membership::Known) || (self.accept_failure && membership.is_settled())
    }

    pub(super) fn accepts(&self, cache: &Condition) -> bool {
        cache.state == CacheState::Synced || (self.accept_failure && cache.is_settled())
    }
}

/// The states of some caches, by cluster and resource, each as it was when the report was made.
///
/// With no caches, as when no member is selected, it is synced. After a stop it is neither synced
/// nor settled. [`Wait`] has an example.
#[derive(Clone, Debug)]
#[must_use = "it tells whether the caches synced"]
pub struct SyncReport {
    caches: Vec<CacheStatus>,
    membership: Membership,
}

impl SyncReport {
    pub(super) fn new(mut caches: Vec<CacheStatus>, membership: Membership) -> Self {
        caches.sort_by(|a, b| (a.cluster(), a.watch()).cmp(&(b.cluster(), b.watch())));
        Self { caches, membership }
    }

    /// Whether the members are all known and every cache is `Synced`.
    pub fn is_synced(&self) -> bool {
        self.meets(&Wait::synced())
    }

    /// Whether no source is loading and every cache has synced or failed, as [`Wait::settled`] asks.
    pub fn is_settled(&self) -> bool {
        self.meets(&Wait::settled())
    }

    /// Why there may be members whose caches are not in this report, as
    /// [`ClusterRegistry::membership_error`](crate::ClusterRegistry::membership_error) says.
    pub fn membership_error(&self) -> Option<Error> {
        self.membership.error()
    }

    /// Every cache, sorted by cluster and resource.
    pub fn caches(&self) -> &[CacheStatus] {
        &self.caches
    }

    /// The caches that are not `Synced`.
    pub fn unsynced(&self) -> impl Iterator<Item = &CacheStatus> {
        self.caches.iter().filter(|cache| cache.state() != CacheState::Synced)
    }

    pub(super) fn meets(&self, wait: &Wait) -> bool {
        wait.accepts_membership(&self.membership)
            && self.caches.iter().all(|cache| wait.accepts(cache.condition()))
    }
}

/// Writes a count, and then a line for each cache that is not synced.
impl fmt::Display for SyncReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.caches.len();
        write!(f, "{} of {all} caches synced", all - self.unsynced().count())?;
        if let Some(error) = self.membership_error() {
            write!(f, "; {error}")?;
        }
        self.unsynced().try_for_each(|cache| write!(f, "\n{cache}"))
    }
}
