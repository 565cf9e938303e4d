//! Keeps one mailbox attached to the caches that it wants, once to each.

use std::{
    sync::Arc,
    task::{self, Poll},
};

use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Cache, backlog::Backlog, mailbox::Mailbox};
use crate::{CacheId, CacheStatus, Object, context::Context};

/// One consumer of events. Any number of views can want the same cache for it.
///
/// A change has two steps. [`want`](Self::want) counts, and [`settle`](Self::settle) acts on the
/// net result, so a cache that one view drops as another takes it up is never interrupted.
pub(super) struct Subscriber {
    mailbox: Arc<Mailbox>,
    replacement: Replacement,
    state: Mutex<State>,
}

/// How a subscriber hears of the objects that a cache and its replacement both hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replacement {
    AsUpdates,
    /// The old cache's objects are deleted and the new one's added, so no event spans two caches.
    AsDeletesAndAdds,
}

#[derive(Default)]
struct State {
    links: IndexMap<CacheId, Link>,
    /// The caches whose counts have changed since their cluster was last settled.
    touched: HashMap<Arc<str>, Vec<CacheId>>,
    views: usize,
}

struct Link {
    cache: Arc<Cache>,
    wanted: usize,
    attached: bool,
    touched: bool,
}

impl Subscriber {
    pub(super) fn new(context: &Context, replacement: Replacement) -> Arc<Self> {
        Arc::new(Self {
            mailbox: Arc::new(Mailbox::new(context)),
            replacement,
            state: Mutex::default(),
        })
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    /// A whole lane, which holds all of a [`settle`](Self::settle) or none of it.
    pub(super) fn poll_lane(&self, cx: &task::Context<'_>) -> Poll<Option<Backlog>> {
        let _between_settles = self.state.lock();
        self.mailbox.poll_lane(cx)
    }

    pub(super) fn is_attached(&self, cache: &Cache) -> bool {
        self.state.lock().links.get(cache.id()).is_some_and(|link| link.attached)
    }

    /// Whether some view still feeds it.
    pub(super) fn has_views(&self) -> bool {
        self.state.lock().views > 0
    }

    /// Counts one more view. Returns whether the mailbox needs a consumer, having none.
    pub(super) fn enter(&self) -> bool {
        let mut state = self.state.lock();
        state.views += 1;
        self.mailbox.open()
    }

    /// Counts one view less. The last one ends the mailbox, without further events.
    pub(super) fn leave(&self) {
        let mut state = self.state.lock();
        state.views -= 1;
        if state.views == 0 {
            let ended = std::mem::take(&mut *state);
            ended.links.values().for_each(|link| link.cache.forget(&self.mailbox));
            self.mailbox.close();
        }
    }

    pub(super) fn want(&self, cache: &Arc<Cache>, change: isize) {
        let mut state = self.state.lock();
        let State { links, touched, .. } = &mut *state;
        let link = links.entry(cache.id().clone()).or_insert_with(|| Link::new(cache));
        link.wanted = link.wanted.saturating_add_signed(change);
        if !std::mem::replace(&mut link.touched, true) {
            touched.entry(Arc::clone(&cache.spec().cluster)).or_default().push(cache.id().clone());
        }
    }

    /// Attaches a cache that is new to it, handing over its present instead of queueing that.
    pub(super) fn capture(&self, cache: &Arc<Cache>, objects: &mut Vec<Object>) -> CacheStatus {
        let mut state = self.state.lock();
        state.links.insert(cache.id().clone(), Link { attached: true, ..Link::new(cache) });
        cache.capture(&self.mailbox, objects)
    }

    /// Attaches and detaches the caches of one cluster. With `replay`, one that was touched but
    /// stays is replayed.
    pub(super) fn settle(&self, cluster: &Arc<str>, replay: bool) {
        let mut state = self.state.lock();
        let (mut leaving, mut joining) = (Vec::new(), Vec::new());
        for id in state.touched.remove(cluster).unwrap_or_default() {
            let Some(link) = state.links.get_mut(&id) else { continue };
            let (attached, wanted) = (link.attached, link.wanted > 0);
            (link.attached, link.touched) = (wanted, false);
            match (attached, wanted) {
                (true, true) if replay => link.cache.replay(&self.mailbox),
                (true, false) => leaving.push(Arc::clone(&link.cache)),
                (false, true) => joining.push(Arc::clone(&link.cache)),
                _ => {}
            }
            if !wanted {
                state.links.swap_remove(&id);
            }
        }
        // Deletes go before adds, or a name that both sides hold would end as deleted.
        let mut handovers = Vec::new();
        for old in leaving {
            let departure = old.detach(&self.mailbox);
            let successor = joining.iter().position(|new| succeeds(new, &old));
            match successor.filter(|_| self.replacement == Replacement::AsUpdates) {
                Some(at) => handovers.push((joining.remove(at), Some(departure))),
                None => self.mailbox.push(old.id(), departure.farewell().into_iter()),
            }
        }
        for (new, predecessor) in
            handovers.into_iter().chain(joining.into_iter().map(|n| (n, None)))
        {
            new.attach(&self.mailbox, predecessor);
        }
    }

    /// Queues every object of every cache again.
    pub(super) fn resync(&self) {
        for link in self.state.lock().links.values().filter(|link| link.attached) {
            link.cache.replay(&self.mailbox);
        }
    }
}

impl Link {
    fn new(cache: &Arc<Cache>) -> Self {
        Self { cache: Arc::clone(cache), wanted: 0, attached: false, touched: false }
    }
}

/// Whether `new` may hold the same objects as `old`, in another version or scope.
fn succeeds(new: &Cache, old: &Cache) -> bool {
    let (new, old) = (new.spec(), old.spec());
    new.group_resource() == old.group_resource()
        && new.namespace().zip(old.namespace()).is_none_or(|(new, old)| new == old)
}
