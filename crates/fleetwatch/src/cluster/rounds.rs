//! Coordinates those who need a member's discovery with the task that reads it.
//!
//! A *round* is one reading of discovery. Rounds are numbered, so that a caller can wait for one
//! that began after it asked.

use std::sync::atomic::AtomicBool;

use tokio::sync::watch;

use crate::context::Observed;

/// One round answers all the requests that were made before it began.
#[derive(Debug, Default)]
pub(super) struct DiscoveryRounds {
    counts: Observed<Counts>,
    /// Whether some watch or caller is waiting for discovery to change.
    pub(super) interest: watch::Sender<bool>,
    /// Whether a watch of CRDs is open, which asks for a round after each change.
    pub(super) watches_definitions: AtomicBool,
}

#[derive(Debug, Default)]
struct Counts {
    asked: u64,
    answered: u64,
}

impl DiscoveryRounds {
    /// Asks for a round, and returns the number to wait for with [`answered`](Self::answered).
    pub(super) fn ask(&self) -> u64 {
        let mut round = 0;
        self.counts.send_modify(|counts| {
            counts.asked += 1;
            round = counts.asked;
        });
        round
    }

    /// The number of a round that begins now.
    pub(super) fn asked(&self) -> u64 {
        self.counts.borrow().asked
    }

    pub(super) async fn asked_after(&self, round: u64) {
        self.counts.when(|counts| (counts.asked > round).then_some(())).await;
    }

    pub(super) fn answer(&self, round: u64) {
        self.counts.send_modify(|counts| counts.answered = round);
    }

    pub(super) async fn answered(&self, round: u64) {
        self.counts.when(|counts| (counts.answered >= round).then_some(())).await;
    }

    pub(super) fn set_interest(&self, interest: bool) {
        self.interest.send_if_modified(|old| std::mem::replace(old, interest) != interest);
    }

    pub(super) async fn interest_is(&self, wanted: bool) {
        let _ = self.interest.subscribe().wait_for(|interest| *interest == wanted).await;
    }
}
