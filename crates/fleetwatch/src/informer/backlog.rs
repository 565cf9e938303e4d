//! The events of one cluster that one subscriber has yet to take.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use crate::{CacheId, CacheStatus, DeleteCause, Event, Object};

/// An [`Event`], with the further details that merging and filtering need.
#[derive(Clone, Debug)]
pub(super) enum Delta {
    Added(Object),
    Updated {
        old: Object,
        new: Object,
    },
    Deleted {
        /// The version that the subscriber knows.
        old: Object,
        /// The version that came with the server's delete event.
        last: Option<Object>,
        cause: DeleteCause,
    },
    State {
        status: CacheStatus,
        /// Whether this is the first that the subscriber hears of the cache.
        first: bool,
    },
    Detached(CacheStatus),
}

impl Delta {
    pub(super) fn gone(old: Object, cause: DeleteCause) -> Self {
        Self::Deleted { old, last: None, cause }
    }

    /// Appends the deltas that lead from `old` to `new`, which have the same name. If their UIDs
    /// differ, `old` is deleted with `cause`.
    pub(super) fn replace(
        old: Option<Object>,
        new: Object,
        cause: DeleteCause,
        to: &mut Vec<Self>,
    ) {
        match old {
            Some(old) if old.ptr_eq(&new) => {}
            Some(old) if old.uid() == new.uid() => to.push(Self::Updated { old, new }),
            Some(old) => to.extend([Self::gone(old, cause), Self::Added(new)]),
            None => to.push(Self::Added(new)),
        }
    }
}

impl From<Delta> for Event {
    fn from(delta: Delta) -> Self {
        match delta {
            Delta::Added(object) => Self::Added(object),
            Delta::Updated { old, new } => Self::Updated { old, new },
            Delta::Deleted { old, last, cause } => {
                Self::Deleted { object: last.unwrap_or(old), cause }
            }
            Delta::State { status, .. } => Self::State(status),
            Delta::Detached(status) => Self::Detached(status),
        }
    }
}

/// A delta, and the cache that it came from.
pub(super) type Queued = (CacheId, Delta);

/// It is a plain queue until it passes its limit. From then on it merges the events of each object,
/// until it is empty again.
#[derive(Debug)]
pub(super) enum Backlog {
    Plain(VecDeque<Queued>),
    Merged(Box<Merged>),
}

impl Default for Backlog {
    fn default() -> Self {
        Self::Plain(VecDeque::new())
    }
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Plain(deltas) => deltas.len(),
            Self::Merged(merged) => merged.deltas.len(),
        }
    }

    /// Queues the deltas. The limit is checked before they are added, so that one long list does
    /// not make a subscriber count as lagging.
    pub(super) fn extend(&mut self, deltas: impl Iterator<Item = Queued>, limit: usize) {
        match self {
            Self::Plain(queued) if queued.len() < limit => queued.extend(deltas),
            Self::Plain(queued) => {
                let mut merged = Box::<Merged>::default();
                queued.drain(..).chain(deltas).for_each(|delta| merged.push(delta));
                *self = Self::Merged(merged);
            }
            Self::Merged(merged) => deltas.for_each(|delta| merged.push(delta)),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Queued> {
        match self {
            Self::Plain(deltas) => deltas.pop_front(),
            Self::Merged(merged) => {
                let delta = merged.pop();
                if merged.deltas.is_empty() {
                    *self = Self::default();
                }
                delta
            }
        }
    }
}

/// A queue that merges. It has at most one entry for each object that was delivered or is current,
/// and two for each cache.
///
/// An update or a delete carries the very allocation that it replaces, so entries are found by an
/// object's address. That keeps apart the copies that overlapping caches hold under one name.
#[derive(Debug, Default)]
pub(super) struct Merged {
    deltas: BTreeMap<u64, Queued>,
    next: u64,
    by_newest: HashMap<usize, u64>,
    by_cache: HashMap<CacheId, u64>,
}

impl Merged {
    fn push(&mut self, (cache, delta): Queued) {
        self.next += 1;
        let end = self.next;
        let (at, delta) = match delta {
            Delta::Added(new) => (end, Delta::Added(new)),
            // An update keeps its place, so that a busy object is not starved.
            Delta::Updated { old, new } => match self.take_object(&old) {
                Some((at, None)) => (at, Delta::Added(new)),
                Some((at, Some(old))) => (at, Delta::Updated { old, new }),
                None => (end, Delta::Updated { old, new }),
            },
            Delta::Deleted { old, last, cause } => match self.take_object(&old) {
                Some((_, None)) => return,
                Some((_, Some(known))) => {
                    (end, Delta::Deleted { old: known, last: last.or(Some(old)), cause })
                }
                None => (end, Delta::Deleted { old, last, cause }),
            },
            // A state moves to the end, behind the objects that it accounts for.
            Delta::State { status, first } => {
                let first = self.take_first_state(status.id()) || first;
                (end, Delta::State { status, first })
            }
            Delta::Detached(status) => match self.take_first_state(status.id()) {
                true => return,
                false => (end, Delta::Detached(status)),
            },
        };
        self.insert(at, cache, delta);
    }

    fn pop(&mut self) -> Option<Queued> {
        let (_, (cache, delta)) = self.deltas.pop_first()?;
        match &delta {
            Delta::Added(new) | Delta::Updated { new, .. } => self.by_newest.remove(&new.address()),
            Delta::State { status, .. } => self.by_cache.remove(status.id()),
            Delta::Deleted { .. } | Delta::Detached(_) => None,
        };
        Some((cache, delta))
    }

    /// Removes the queued add or update whose new version is `newest`. Returns its position, and
    /// the version that the subscriber last received, if any.
    fn take_object(&mut self, newest: &Object) -> Option<(u64, Option<Object>)> {
        let at = self.by_newest.remove(&newest.address())?;
        match self.deltas.remove(&at)?.1 {
            Delta::Updated { old, .. } => Some((at, Some(old))),
            _ => Some((at, None)),
        }
    }

    /// Removes the cache's queued state. Returns `true` if that was the first state, so that the
    /// subscriber has not heard of the cache yet.
    fn take_first_state(&mut self, cache: &CacheId) -> bool {
        let queued = self.by_cache.remove(cache).and_then(|at| self.deltas.remove(&at));
        matches!(queued, Some((_, Delta::State { first: true, .. })))
    }

    fn insert(&mut self, at: u64, cache: CacheId, delta: Delta) {
        match &delta {
            Delta::Added(new) | Delta::Updated { new, .. } => {
                self.by_newest.insert(new.address(), at)
            }
            Delta::State { status, .. } => self.by_cache.insert(status.id().clone(), at),
            Delta::Deleted { .. } | Delta::Detached(_) => None,
        };
        self.deltas.insert(at, (cache, delta));
    }
}
