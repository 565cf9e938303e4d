//! A value whose changes can be waited for.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;

/// Like tokio's `watch` channel, but it always wakes its waiters in the same order.
///
/// That channel shuffles them with a generator that cannot be seeded, and a simulation could not
/// repeat a run in which several reflectors wait for one member.
#[derive(Debug, Default)]
pub(crate) struct Observed<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Observed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: RwLock::new(value), changed: Notify::new() }
    }

    pub(crate) fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.value.read()
    }

    pub(crate) fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        modify(&mut self.value.write());
        self.changed.notify_waiters();
    }

    /// Wakes the waiters only if `modify` returns `true`, and returns the same.
    pub(crate) fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let modified = modify(&mut self.value.write());
        if modified {
            self.changed.notify_waiters();
        }
        modified
    }

    /// Looks now and after each change, until `look` finds something. Cancel safe.
    pub(crate) async fn when<F>(&self, mut look: impl FnMut(&T) -> Option<F>) -> F {
        // A caller that always finds something at once must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        loop {
            // This is made before the value is read, so that a change between the reading and the
            // wait is not missed.
            let changed = self.changed.notified();
            if let Some(found) = look(&self.borrow()) {
                return found;
            }
            changed.await;
        }
    }
}
