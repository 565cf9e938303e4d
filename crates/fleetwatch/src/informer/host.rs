//! What informers know of the manager or registry that made them.

use std::sync::{Arc, Weak};

use foldhash::HashSet;
use parking_lot::{Mutex, RwLock};

use super::{Membership, Subject};
use crate::context::{Context, Signal, Tasks};

/// Identifies a detached registration, by the address of its handler's dispatcher and by what it
/// listens to.
pub(super) type Detached = (usize, Subject);

/// How a host closes its cache sets when it stops.
pub(super) trait Close: Send + Sync + 'static {
    fn close(&self);
}

/// The registry or the manager that owns some informers, with the tasks and the signal that they
/// use.
#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) context: Arc<Context>,
    pub(crate) tasks: Tasks,
    /// Raised after any change in members, caches or states.
    pub(crate) signal: Signal,
    membership: RwLock<Membership>,
    cache_sets: Mutex<Vec<Weak<dyn Close>>>,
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
            cache_sets: Mutex::default(),
            detached: Mutex::default(),
        })
    }

    /// Whether it is that of a registry, or of a manager outside any.
    pub(crate) fn is_root(&self) -> bool {
        !self.tasks.has_parent()
    }

    /// Has `cache_set` closed when the host stops, or closes it now if the host has stopped.
    pub(super) fn close_on_stop(&self, cache_set: &Arc<impl Close>) {
        let mut cache_sets = self.cache_sets.lock();
        if cache_sets.len() == cache_sets.capacity() {
            cache_sets.retain(|cache_set| cache_set.strong_count() > 0);
        }
        cache_sets.push(Arc::downgrade(cache_set) as _);
        drop(cache_sets);
        if self.tasks.is_cancelled() {
            cache_set.close();
        }
    }

    /// Notes a detached registration. Returns `false` if the handler is already detached for the
    /// same subject.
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

    /// Ends every informer of this host. Call it after cancelling the tasks.
    pub(crate) fn close_cache_sets(&self) {
        let cache_sets = std::mem::take(&mut *self.cache_sets.lock());
        cache_sets.iter().filter_map(Weak::upgrade).for_each(|cache_set| cache_set.close());
        self.signal.raise();
    }
}
