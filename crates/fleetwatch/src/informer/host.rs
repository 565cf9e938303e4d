//! What informers know of the manager or registry that made them.

use std::sync::{Arc, Weak};

use foldhash::HashSet;
use parking_lot::{Mutex, RwLock};

use super::{Membership, Subject};
use crate::context::{Context, Signal, Tasks};

/// A registration that its owner has let go of: the address of its dispatcher, and what it hears.
pub(super) type Detached = (usize, Subject);

/// What a host needs of its views.
pub(super) trait Close: Send + Sync + 'static {
    fn close(&self);
}

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) context: Arc<Context>,
    pub(crate) tasks: Tasks,
    /// Raised after any change in members, caches or states.
    pub(crate) signal: Signal,
    membership: RwLock<Membership>,
    views: Mutex<Vec<Weak<dyn Close>>>,
    detached: Mutex<HashSet<Detached>>,
}

impl Host {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        Self::with(
            Arc::clone(&context),
            Tasks::new().max_sockets(context.options.max_connections),
            Signal::default(),
        )
    }

    /// The host of one member of this fleet.
    pub(crate) fn child(&self, name: &Arc<str>) -> Arc<Self> {
        Self::with(Arc::clone(&self.context), self.tasks.child(), self.signal.child(name))
    }

    fn with(context: Arc<Context>, tasks: Tasks, signal: Signal) -> Arc<Self> {
        Arc::new(Self {
            context,
            tasks,
            signal,
            membership: RwLock::default(),
            views: Mutex::default(),
            detached: Mutex::default(),
        })
    }

    /// Whether it is that of a registry, or of a manager outside any.
    pub(crate) fn is_root(&self) -> bool {
        !self.tasks.has_parent()
    }

    /// Has `view` closed when the host stops, or now if it has.
    pub(super) fn adopt(&self, view: &Arc<impl Close>) {
        let mut views = self.views.lock();
        if views.len() == views.capacity() {
            views.retain(|view| view.strong_count() > 0);
        }
        views.push(Arc::downgrade(view) as _);
        drop(views);
        if self.tasks.is_cancelled() {
            view.close();
        }
    }

    /// Notes a detached registration. Returns whether it is the first of its kind.
    pub(super) fn add_detached(&self, registration: Detached) -> bool {
        self.detached.lock().insert(registration)
    }

    pub(super) fn remove_detached(&self, registration: &Detached) {
        self.detached.lock().remove(registration);
    }

    pub(crate) fn membership(&self) -> Membership {
        match self.tasks.is_cancelled() {
            true => Membership::Stopped,
            false => self.membership.read().clone(),
        }
    }

    /// Whether a source has yet to say which members there are.
    pub(crate) fn is_loading(&self) -> bool {
        matches!(*self.membership.read(), Membership::Loading(_))
    }

    pub(crate) fn set_membership(&self, membership: Membership) {
        *self.membership.write() = membership;
    }

    /// Call after cancelling the tasks.
    pub(crate) fn close_views(&self) {
        let views = std::mem::take(&mut *self.views.lock());
        views.iter().filter_map(Weak::upgrade).for_each(|view| view.close());
        self.signal.raise();
    }
}
