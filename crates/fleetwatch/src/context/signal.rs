//! Tells waiters that something changed, without saying what.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use futures::{
    future::ready,
    stream::{self, BoxStream, StreamExt},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Tasks;

/// Raising a signal raises its parent too, so a member's changes are also its fleet's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signal {
    own: Arc<Listeners>,
    /// With the name by which the parent knows this child.
    parent: Option<(Arc<Listeners>, Arc<str>)>,
}

#[derive(Debug, Default)]
struct Listeners {
    wake: watch::Sender<()>,
    /// For each stream of [`Signal::children`], the names that it has yet to yield.
    unseen: Mutex<Vec<Weak<Mutex<BTreeSet<String>>>>>,
}

impl Signal {
    pub(crate) fn child(&self, name: &Arc<str>) -> Self {
        Self { own: Arc::default(), parent: Some((Arc::clone(&self.own), Arc::clone(name))) }
    }

    pub(crate) fn raise(&self) {
        self.own.wake.send_replace(());
        if let Some((parent, name)) = &self.parent {
            for unseen in parent.unseen.lock().iter().filter_map(Weak::upgrade) {
                unseen.lock().insert(name.to_string());
            }
            parent.wake.send_replace(());
        }
    }

    /// Subscribe before reading the state, so that a change between the reading and the wait is not
    /// missed.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.own.wake.subscribe()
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

    /// Yields the names of the children that have been raised, beginning with those of `present`.
    pub(crate) fn children(
        &self,
        tasks: &Tasks,
        present: impl FnOnce() -> Vec<String>,
    ) -> BoxStream<'static, BTreeSet<String>> {
        let unseen = Arc::<Mutex<BTreeSet<String>>>::default();
        let mut all = self.own.unseen.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&unseen));
        drop(all);
        let present = present();
        unseen.lock().extend(present);
        let taken = self.stream(tasks).map(move |()| std::mem::take(&mut *unseen.lock()));
        taken.filter(|names| ready(!names.is_empty())).boxed()
    }
}
