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

/// One consumer of events. It may listen through several cache sets, and is attached only once to a
/// cache that they have in common.
///
/// A change has two steps. [`add_references`](Self::add_references) only counts, and
/// [`sync_attachments`](Self::sync_attachments) acts on the net result. So a cache that one set
/// drops while another takes it up stays attached.
pub(super) struct Subscriber {
    mailbox: Arc<Mailbox>,
    replacement: Replacement,
    state: Mutex<SubscriberState>,
}

/// How a subscriber hears of the objects that a cache and its replacement both hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replacement {
    AsUpdates,
    /// The old cache's objects are deleted and the new one's added, so no event spans two caches.
    AsDeletesAndAdds,
}

#[derive(Default)]
struct SubscriberState {
    attachments: IndexMap<CacheId, Attachment>,
    /// By cluster, the caches whose references have changed since its attachments were last synced.
    touched: HashMap<Arc<str>, Vec<CacheId>>,
    cache_sets: usize,
}

struct Attachment {
    cache: Arc<Cache>,
    references: usize,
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

    /// Takes all the events of one cluster. They include either all of those from a
    /// [`sync_attachments`](Self::sync_attachments), or none.
    pub(super) fn poll_lane(&self, cx: &task::Context<'_>) -> Poll<Option<Backlog>> {
        let _no_sync_in_progress = self.state.lock();
        self.mailbox.poll_lane(cx)
    }

    pub(super) fn is_attached(&self, cache: &Cache) -> bool {
        self.state.lock().attachments.get(cache.id()).is_some_and(|attachment| attachment.attached)
    }

    /// Whether it still listens to some cache set.
    pub(super) fn has_cache_sets(&self) -> bool {
        self.state.lock().cache_sets > 0
    }

    /// Counts one more cache set. Returns `true` if the mailbox has no consumer, so that the caller
    /// has to start one.
    pub(super) fn add_cache_set(&self) -> bool {
        let mut state = self.state.lock();
        state.cache_sets += 1;
        self.mailbox.open()
    }

    /// Counts one cache set less. After the last one, the mailbox is closed without further events.
    pub(super) fn remove_cache_set(&self) {
        let mut state = self.state.lock();
        state.cache_sets -= 1;
        if state.cache_sets == 0 {
            let ended = std::mem::take(&mut *state);
            ended
                .attachments
                .values()
                .for_each(|attachment| attachment.cache.forget(&self.mailbox));
            self.mailbox.close();
        }
    }

    pub(super) fn add_references(&self, cache: &Arc<Cache>, change: isize) {
        let mut state = self.state.lock();
        let SubscriberState { attachments, touched, .. } = &mut *state;
        let attachment =
            attachments.entry(cache.id().clone()).or_insert_with(|| Attachment::new(cache));
        attachment.references = attachment.references.saturating_add_signed(change);
        if !std::mem::replace(&mut attachment.touched, true) {
            touched.entry(Arc::clone(&cache.spec().cluster)).or_default().push(cache.id().clone());
        }
    }

    /// Attaches a new cache, and returns its present objects and status instead of queueing them.
    pub(super) fn capture(&self, cache: &Arc<Cache>, objects: &mut Vec<Object>) -> CacheStatus {
        let mut state = self.state.lock();
        state
            .attachments
            .insert(cache.id().clone(), Attachment { attached: true, ..Attachment::new(cache) });
        cache.capture(&self.mailbox, objects)
    }

    /// Attaches and detaches the caches of one cluster, as their references now require. With
    /// `replay`, a cache whose references have changed but that stays attached is replayed.
    pub(super) fn sync_attachments(&self, cluster: &Arc<str>, replay: bool) {
        let mut state = self.state.lock();
        let (mut leaving, mut joining) = (Vec::new(), Vec::new());
        for id in state.touched.remove(cluster).unwrap_or_default() {
            let Some(attachment) = state.attachments.get_mut(&id) else { continue };
            let (attached, is_wanted) = (attachment.attached, attachment.references > 0);
            (attachment.attached, attachment.touched) = (is_wanted, false);
            match (attached, is_wanted) {
                (true, true) if replay => attachment.cache.replay(&self.mailbox),
                (true, false) => leaving.push(Arc::clone(&attachment.cache)),
                (false, true) => joining.push(Arc::clone(&attachment.cache)),
                _ => {}
            }
            if !is_wanted {
                state.attachments.swap_remove(&id);
            }
        }
        // Deletes go before adds, or a name that both sides hold would end as deleted.
        let mut handovers = Vec::new();
        for old in leaving {
            let detached = old.detach(&self.mailbox);
            let successor = joining.iter().position(|new| replaces(new, &old));
            match successor.filter(|_| self.replacement == Replacement::AsUpdates) {
                Some(at) => handovers.push((joining.remove(at), Some(detached))),
                None => self.mailbox.push(old.id(), detached.into_deletes().into_iter()),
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
        for attachment in
            self.state.lock().attachments.values().filter(|attachment| attachment.attached)
        {
            attachment.cache.replay(&self.mailbox);
        }
    }
}

impl Attachment {
    fn new(cache: &Arc<Cache>) -> Self {
        Self { cache: Arc::clone(cache), references: 0, attached: false, touched: false }
    }
}

/// Whether `new` may hold the same objects as `old`, in another version or scope.
fn replaces(new: &Cache, old: &Cache) -> bool {
    let (new, old) = (new.spec(), old.spec());
    new.group_resource() == old.group_resource()
        && new.namespace().zip(old.namespace()).is_none_or(|(new, old)| new == old)
}
