//! What the members of a registry share: options, limits, dictionaries and counters.

mod backoff;
mod budget;
mod fence;
mod list_limiter;
mod observed;
mod options;
mod schemas;
mod signal;
mod sockets;
mod tasks;
mod timer_alignment;

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

pub use self::options::Options;
use self::schemas::Schemas;
pub(crate) use self::{
    backoff::{Backoff, StartupRetries, jitter},
    budget::{Budget, Reservation},
    fence::{Fence, Work},
    list_limiter::{ListLimiter, ListPermit},
    observed::Observed,
    signal::Signal,
    tasks::Tasks,
    timer_alignment::TimerAlignment,
};
use crate::{object::DictionaryPool, state_dir::Folder};

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) dictionaries: Arc<DictionaryPool>,
    pub(crate) schemas: Schemas,
    pub(crate) folder: Option<Arc<Folder>>,
    pub(crate) list_limiter: ListLimiter,
    pub(crate) counters: Arc<Counters>,
    /// The members that this replica may write to.
    pub(crate) fence: Arc<Fence>,
}

impl Context {
    pub(crate) fn new(options: Options) -> Arc<Self> {
        Arc::new(Self {
            dictionaries: Arc::default(),
            schemas: Schemas::default(),
            folder: options.state_dir.as_ref().and_then(|folder| folder.take()),
            list_limiter: ListLimiter::new(options.max_concurrent_lists),
            counters: Arc::default(),
            fence: Arc::default(),
            options,
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) queued_events: AtomicUsize,
    pub(crate) merged_events: AtomicU64,
    pub(crate) handler_panics: AtomicU64,
    pub(crate) protobuf_fallbacks: AtomicU64,
}

/// The counters of event delivery and of connections. Those of each cache are in its
/// [`CacheStatus`](crate::CacheStatus).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The events that now wait in subscribers' queues.
    pub queued_events: usize,
    /// The events that were merged into others because a subscriber lagged.
    pub merged_events: u64,
    /// The calls of handlers that panicked.
    pub handler_panics: u64,
    /// The connections to members that are open, or being opened.
    pub connections: usize,
    /// How often a resource of a member has had to be read as JSON instead of as
    /// [protobuf](Options::protobuf).
    pub protobuf_fallbacks: u64,
}

impl Counters {
    pub(crate) fn stats(&self, tasks: &Tasks) -> Stats {
        Stats {
            connections: tasks.sockets().count(),
            queued_events: self.queued_events.load(Relaxed),
            merged_events: self.merged_events.load(Relaxed),
            handler_panics: self.handler_panics.load(Relaxed),
            protobuf_fallbacks: self.protobuf_fallbacks.load(Relaxed),
        }
    }
}
