//! What subscribers hear.

mod status;

use std::fmt;

use serde::Serialize;

pub use self::status::{CacheId, CacheState, CacheStatus};
pub(crate) use self::status::{Condition, Counts, Spec};
use crate::Object;

/// A change in a cache.
///
/// ```
/// use fleetwatch::{DeleteCause, Event};
///
/// fn show(event: &Event) {
///     match event {
///         Event::Added(new) | Event::Updated { new, .. } => println!("{}", new.key()),
///         Event::Deleted { object, cause: DeleteCause::Deleted | DeleteCause::Missing, .. } => {
///             println!("{} no longer exists", object.key());
///         }
///         Event::State(cache) => println!("{cache}"),
///         _ => {}
///     }
/// }
/// ```
///
/// # Ordering
///
/// For one object the order is `Added`, any number of `Updated`, then `Deleted`. The same name
/// with a new UID is a delete and an add. Events of one cluster arrive in order; those of
/// different clusters interleave. An object that two caches hold is reported for each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// An object entered the cache, or was there when the subscriber came.
    Added(Object),
    /// An object changed. In a [resync](Self::is_resync) both sides are the same.
    #[non_exhaustive]
    Updated {
        /// The version that this subscriber last heard of.
        old: Object,
        /// The version that replaces it.
        new: Object,
    },
    /// An object left the cache.
    #[non_exhaustive]
    Deleted {
        /// Its last known version.
        object: Object,
        /// Why it left, which tells whether it may still exist.
        cause: DeleteCause,
    },
    /// A cache was attached, or changed its state. This follows the objects that it accounts for,
    /// so the first `Synced` marks the end of the initial list.
    ///
    /// The same state comes again when the resource becomes known, or the error or notice changes.
    State(CacheStatus),
    /// A cache is no longer watched, and all its objects have been reported gone.
    Detached(CacheStatus),
}

/// Why an object left a cache.
///
/// Only `Deleted` and `Missing` mean that it no longer exists. Take any other cause, including
/// those of later releases, to mean that it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum DeleteCause {
    /// The server reported its deletion.
    Deleted,
    /// Its deletion was not seen, but a new list lacks it, its name has a new UID, or its
    /// resource is gone.
    Missing,
    /// It is gone from under a selector or a filter. It may still exist.
    Unmatched,
    /// Its cluster or its watch left. It may still exist.
    Unwatched,
}

impl Event {
    /// The member that it concerns.
    pub fn cluster(&self) -> &str {
        match self {
            Self::Added(object) | Self::Updated { new: object, .. } => object.cluster(),
            Self::Deleted { object, .. } => object.cluster(),
            Self::State(status) | Self::Detached(status) => status.cluster(),
        }
    }

    /// The newest version of the object that it concerns, if any.
    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Added(object) | Self::Updated { new: object, .. } => Some(object),
            Self::Deleted { object, .. } => Some(object),
            Self::State(_) | Self::Detached(_) => None,
        }
    }

    /// Whether it replays an object that has not changed.
    pub fn is_resync(&self) -> bool {
        matches!(self, Self::Updated { old, new } if old.ptr_eq(new))
    }
}

impl fmt::Display for DeleteCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
