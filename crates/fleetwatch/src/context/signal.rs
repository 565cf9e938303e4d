//! Tells waiters that something changed, without saying what.

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;

use super::Tasks;

/// Raising a signal raises its parent too, so a member's changes are also its fleet's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signal {
    own: watch::Sender<()>,
    parent: Option<watch::Sender<()>>,
}

impl Signal {
    pub(crate) fn child(&self) -> Self {
        Self { own: watch::Sender::default(), parent: Some(self.own.clone()) }
    }

    pub(crate) fn raise(&self) {
        self.own.send_replace(());
        if let Some(parent) = &self.parent {
            parent.send_replace(());
        }
    }

    /// Subscribe before looking at the state, so that no change falls between look and wait.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.own.subscribe()
    }

    /// Yields at once, then after each run of changes, until `tasks` are cancelled.
    pub(crate) fn stream(&self, tasks: &Tasks) -> BoxStream<'static, ()> {
        let mut changes = self.subscribe();
        changes.mark_changed();
        stream::unfold(changes, |mut changes| async {
            changes.changed().await.ok().map(|()| ((), changes))
        })
        .take_until(tasks.cancelled())
        .boxed()
    }
}
