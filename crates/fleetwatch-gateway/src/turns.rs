//! Places that users wait for in turn.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::identity::UserKey;

/// Each user first queues behind their own requests. So one who asks for much has only a few in the
/// common queue, and the others wait for no more than those.
pub(crate) struct Turns {
    all: Arc<Semaphore>,
    by_user: DashMap<UserKey, Weak<Semaphore>>,
    each: usize,
}

/// One place, until it is dropped.
pub(crate) struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Turns {
    /// There are `all` places, of which one user can have or await `each`.
    pub(crate) fn new(all: usize, each: usize) -> Self {
        Self { all: Semaphore::new(all).into(), by_user: DashMap::new(), each }
    }

    pub(crate) async fn take(&self, user: &UserKey) -> Turn {
        let own = {
            let mut slot = self.by_user.entry(user.clone()).or_default();
            let own = slot.upgrade().unwrap_or_else(|| Semaphore::new(self.each).into());
            *slot = Arc::downgrade(&own);
            own
        };
        // Neither semaphore is ever closed.
        let own = own.acquire_owned().await.ok();
        Turn { _permits: [own, Arc::clone(&self.all).acquire_owned().await.ok()] }
    }

    /// Forgets the users who are gone.
    pub(crate) fn sweep(&self) {
        self.by_user.retain(|_, own| own.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_newcomer_waits_only_for_those_who_have_a_place() {
        let (turns, greedy) = (Turns::new(1, 1), UserKey::Named("greedy".into()));
        let held = turns.take(&greedy).await;
        let mut queued = Vec::from_iter((0..50).map(|_| turns.take(&greedy).boxed()));
        queued.push(turns.take(&UserKey::Owner).boxed());
        let mut served = || queued.iter_mut().position(|turn| turn.now_or_never().is_some());
        assert_eq!(served(), None);
        drop(held);
        assert_eq!(served(), Some(50));
    }
}
