//! What informers know of the manager or registry that made them.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::{Subject, View};
use crate::context::{Context, Signal, Tasks};

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) context: Arc<Context>,
    pub(crate) tasks: Tasks,
    /// Raised after any change in members, caches or states.
    pub(crate) signal: Signal,
    loading: AtomicBool,
    views: Mutex<Vec<Weak<View>>>,
    /// The registrations that it keeps until it stops, by the address of their dispatchers.
    detached: Mutex<HashSet<(usize, Subject)>>,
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
    pub(crate) fn child(&self) -> Arc<Self> {
        Self::with(Arc::clone(&self.context), self.tasks.child(), self.signal.child())
    }

    fn with(context: Arc<Context>, tasks: Tasks, signal: Signal) -> Arc<Self> {
        Arc::new(Self {
            context,
            tasks,
            signal,
            loading: false.into(),
            views: Mutex::default(),
            detached: Mutex::default(),
        })
    }

    pub(crate) fn view(self: &Arc<Self>) -> Arc<View> {
        let view = Arc::new(View::new(Arc::clone(self)));
        let mut views = self.views.lock();
        if views.len() == views.capacity() {
            views.retain(|view| view.strong_count() > 0);
        }
        views.push(Arc::downgrade(&view));
        drop(views);
        if self.tasks.is_cancelled() {
            view.close();
        }
        view
    }

    /// Notes a detached registration. Returns whether it is the first of its kind.
    pub(super) fn note_detached(&self, dispatcher: usize, subject: &Subject) -> bool {
        self.detached.lock().insert((dispatcher, subject.clone()))
    }

    /// Whether a source has yet to say which members there are.
    pub(crate) fn is_loading(&self) -> bool {
        self.loading.load(SeqCst)
    }

    pub(crate) fn set_loading(&self, loading: bool) {
        self.loading.store(loading, SeqCst);
    }

    /// Call after cancelling the tasks.
    pub(crate) fn close_views(&self) {
        let views = std::mem::take(&mut *self.views.lock());
        views.iter().filter_map(Weak::upgrade).for_each(|view| view.close());
        self.signal.raise();
    }
}
