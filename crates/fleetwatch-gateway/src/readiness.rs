//! How far a gateway has come between its start and its end.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The members or the watches are not known yet, so nothing is served.
    #[default]
    Loading,
    /// The view of a member is served once that member has answered.
    Syncing,
    /// As `Syncing`, and the fleet view is served too, since some cache has been restored.
    Restored,
    Serving,
    /// The store no longer follows the caches, for this reason.
    Stopped(&'static str),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Readiness {
    phase: watch::Sender<Phase>,
    /// Cancelled when the watches are to end.
    pub(crate) draining: CancellationToken,
}

impl Readiness {
    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
        if let Phase::Stopped(_) = phase {
            self.draining.cancel();
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.phase() == Phase::Serving && !self.draining.is_cancelled()
    }

    /// Returns `false` if it never will be ready again.
    pub(crate) async fn wait_ready(&self) -> bool {
        let mut phases = self.phase.subscribe();
        let serving = async { drop(phases.wait_for(|phase| *phase == Phase::Serving).await) };
        self.draining.run_until_cancelled(serving).await;
        self.is_ready()
    }
}
