//! Which triggers go first.

use foldhash::HashMap;

use crate::{CacheState, CacheStatus, Event, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Something has changed, or a run has asked to be repeated.
    Change,
    /// An initial list or a resync, in which most objects need no work.
    Routine,
}

pub(crate) type Trigger = (Key, Priority);

/// Tells the changes in one stream of events from its initial lists and resyncs.
#[derive(Default)]
pub(super) struct Priorities {
    /// The caches that have been `Synced`, by member.
    listed: HashMap<Box<str>, Vec<CacheStatus>>,
}

impl Priorities {
    /// Call it for every event, in order.
    pub(super) fn of(&mut self, event: &Event) -> Priority {
        let is_change = match event {
            Event::Added(object) => self.listed.get(object.cluster()).is_some_and(|caches| {
                caches.iter().any(|cache| {
                    cache.resource() == Some(object.resource())
                        && cache.namespace().is_none_or(|own| Some(own) == object.namespace())
                })
            }),
            Event::Updated { .. } | Event::Deleted { .. } => !event.is_resync(),
            Event::State(cache) if cache.state() == CacheState::Synced => {
                self.forget(cache);
                self.listed.entry(cache.cluster().into()).or_default().push(cache.clone());
                false
            }
            Event::State(_) => false,
            Event::Detached(cache) => {
                self.forget(cache);
                false
            }
        };
        if is_change { Priority::Change } else { Priority::Routine }
    }

    fn forget(&mut self, cache: &CacheStatus) {
        let Some(caches) = self.listed.get_mut(cache.cluster()) else { return };
        caches.retain(|own| own.id() != cache.id());
        if caches.is_empty() {
            self.listed.remove(cache.cluster());
        }
    }
}
