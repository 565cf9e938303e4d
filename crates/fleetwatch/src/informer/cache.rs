//! One resource of one cluster: its objects, its state, and who hears of them.
//!
//! One lock covers all three, and events are queued under it. That is what makes a list atomic,
//! keeps states in order with events, and lets a late subscriber start without gap or repeat.

mod read;
mod saved;
mod write;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::RwLock;

pub(crate) use self::saved::{CacheFile, Unsaved};
pub(super) use self::write::Write;
use super::{
    backlog::Delta,
    index::IndexTable,
    mailbox::Mailbox,
    store::{Skipped, Store, name_of},
};
use crate::{
    CacheId, CacheState, CacheStatus, DeleteCause, Object,
    context::Signal,
    event::{Condition, Counts, Spec},
};

pub(crate) struct Cache {
    id: CacheId,
    inner: RwLock<Inner>,
    /// Raised when the state changes.
    signal: Signal,
}

struct Inner {
    store: Store,
    skipped: Skipped,
    tables: Vec<IndexTable>,
    mailboxes: Vec<Arc<Mailbox>>,
    condition: Condition,
    counts: Counts,
    /// Whether it watches one namespace because the list of all namespaces is forbidden.
    is_fallback: bool,
    /// The resource version from which a watch would bring the objects up to date.
    version: Option<String>,
    /// Whether it has changed since it was saved.
    is_unsaved: AtomicBool,
}

/// The objects and the status of a cache at the moment when a subscriber was detached from it.
pub(super) struct DetachedCache {
    objects: Store,
    status: CacheStatus,
}

impl Cache {
    pub(crate) fn new(spec: Spec, signal: Signal) -> Self {
        let inner = Inner {
            store: Store::default(),
            skipped: Skipped::default(),
            tables: Vec::new(),
            mailboxes: Vec::new(),
            condition: Condition::syncing(),
            counts: Counts::default(),
            is_fallback: false,
            version: None,
            is_unsaved: false.into(),
        };
        Self { id: CacheId::new(spec), inner: RwLock::new(inner), signal }
    }

    pub(crate) fn id(&self) -> &CacheId {
        &self.id
    }

    pub(crate) fn spec(&self) -> &Spec {
        self.id.spec()
    }

    pub(crate) fn state(&self) -> CacheState {
        self.inner.read().condition.state
    }

    pub(crate) fn condition(&self) -> Condition {
        self.inner.read().condition.clone()
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.inner.read().condition.is_restored
    }

    pub(super) fn version(&self) -> Option<String> {
        self.inner.read().version.clone()
    }

    pub(crate) fn status(&self) -> CacheStatus {
        self.status_of(&self.inner.read())
    }

    fn status_of(&self, inner: &Inner) -> CacheStatus {
        let counts = Counts {
            version: inner.version.as_ref().and_then(|version| version.parse().ok()),
            objects: inner.store.len(),
            bytes: inner.store.bytes(),
            skipped: inner.skipped.len(),
            ..inner.counts
        };
        let fallback = self.spec().namespace().filter(|_| inner.is_fallback).map(|namespace| {
            format!("listing all namespaces is forbidden, so only {namespace:?} is watched")
        });
        let notice =
            fallback.into_iter().chain(inner.skipped.notice()).reduce(|a, b| a + "; " + &b);
        CacheStatus::new(self.id.clone(), inner.condition.clone(), counts, notice)
    }

    /// Queues the objects and the state, and from then on every change.
    ///
    /// If this cache takes over from another, the objects that both hold are updates.
    pub(super) fn attach(&self, mailbox: &Arc<Mailbox>, predecessor: Option<DetachedCache>) {
        let mut inner = self.inner.write();
        let mut deltas = Vec::with_capacity(inner.store.len() + 1);
        match predecessor {
            None => deltas.extend(inner.store.iter().cloned().map(Delta::Added)),
            Some(mut predecessor) => {
                for new in inner.store.iter() {
                    let old = predecessor.objects.remove(name_of(new));
                    Delta::replace(old, new.clone(), DeleteCause::Unwatched, &mut deltas);
                }
                deltas.extend(predecessor.into_deletes());
            }
        }
        deltas.push(Delta::State { status: self.status_of(&inner), first: true });
        mailbox.push(&self.id, deltas.into_iter());
        inner.mailboxes.push(Arc::clone(mailbox));
    }

    /// As [`attach`](Self::attach), but returns the present objects and status instead of queueing
    /// them.
    pub(super) fn capture(&self, mailbox: &Arc<Mailbox>, objects: &mut Vec<Object>) -> CacheStatus {
        let mut inner = self.inner.write();
        inner.mailboxes.push(Arc::clone(mailbox));
        objects.extend(inner.store.iter().cloned());
        self.status_of(&inner)
    }

    pub(super) fn detach(&self, mailbox: &Arc<Mailbox>) -> DetachedCache {
        let mut inner = self.inner.write();
        inner.mailboxes.retain(|other| !Arc::ptr_eq(other, mailbox));
        DetachedCache { objects: inner.store.clone(), status: self.status_of(&inner) }
    }

    /// Detaches a mailbox that no one reads any more.
    pub(super) fn forget(&self, mailbox: &Arc<Mailbox>) {
        self.inner.write().mailboxes.retain(|other| !Arc::ptr_eq(other, mailbox));
    }

    /// Queues every object, as an update to itself.
    pub(super) fn replay(&self, mailbox: &Mailbox) {
        let inner = self.inner.read();
        let unchanged =
            |object: &Object| Delta::Updated { old: object.clone(), new: object.clone() };
        mailbox.push(&self.id, inner.store.iter().map(unchanged));
    }
}

impl DetachedCache {
    /// The events that tell the subscriber that every object is unwatched, and that the cache is
    /// detached.
    pub(super) fn into_deletes(self) -> Vec<Delta> {
        let gone = self.objects.iter().map(|old| Delta::gone(old.clone(), DeleteCause::Unwatched));
        gone.chain([Delta::Detached(self.status)]).collect()
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(self.spec()).finish()
    }
}
