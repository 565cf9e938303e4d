//! The cap on concurrent lists.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

/// A list has stalled if it gets fewer bytes than this between two reviews.
const MIN_BYTES_PER_REVIEW: usize = 64 * 1024;
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

/// Even a list that makes progress gives up its permit after this long, since it may be endless.
const MAX_PERMIT_TIME: Duration = Duration::from_mins(1);

/// Hands out the permits to list: those of a whole fleet, or one member's share of them.
#[derive(Clone, Debug)]
pub(crate) struct ListLimiter {
    fleet: Arc<Semaphore>,
    member: Option<Arc<Semaphore>>,
    lists: usize,
}

impl ListLimiter {
    pub(crate) fn new(lists: usize) -> Self {
        Self { fleet: Arc::new(Semaphore::new(lists)), member: None, lists }
    }

    pub(crate) fn for_member(&self) -> Self {
        Self { member: Some(Arc::new(Semaphore::new((self.lists / 4).max(1)))), ..self.clone() }
    }

    pub(crate) async fn take(&self) -> ListPermit {
        let mut permits = Vec::new();
        // The member's own permit is taken first, so that one member cannot fill the fleet's queue.
        for semaphore in self.member.iter().chain([&self.fleet]) {
            permits.extend(Arc::clone(semaphore).acquire_owned().await);
        }
        let now = Instant::now();
        ListPermit { permits, review: now + REVIEW_INTERVAL, end: now + MAX_PERMIT_TIME, bytes: 0 }
    }
}

/// The right to run one list. A list that loses its permit carries on, but no longer keeps others
/// waiting.
#[derive(Debug)]
pub(crate) struct ListPermit {
    permits: Vec<OwnedSemaphorePermit>,
    review: Instant,
    end: Instant,
    bytes: usize,
}

impl ListPermit {
    /// Awaits `wait`, which is a wait for the server, and gives up the permit if the list stalls
    /// meanwhile.
    pub(crate) async fn during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        while !self.permits.is_empty() {
            tokio::select! {
                biased;
                output = &mut wait => return output,
                () = sleep_until(self.review) => self.progress(0),
            }
        }
        wait.await
    }

    pub(crate) fn progress(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        let now = Instant::now();
        if now >= self.review {
            if self.bytes < MIN_BYTES_PER_REVIEW || now >= self.end {
                self.permits.clear();
            }
            (self.review, self.bytes) = (now + REVIEW_INTERVAL, 0);
        }
    }
}
