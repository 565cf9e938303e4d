//! The answer to a read of one object.

use crate::{CacheStatus, Object};

/// What an informer knows of one object. Only `Absent` means that it is gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub enum Lookup {
    /// Its last known version. The cache may be `Stale`, which
    /// [`Informer::status_of`](crate::Informer::status_of) tells.
    Found(Object),
    /// A synced cache lacks it: it does not exist, or does not match the watch's selectors.
    Absent,
    /// It may exist. The cache that would hold it is not synced or had to skip it, or its cluster may
    /// be a member that is [not known](crate::ClusterRegistry::membership_error).
    Unknown(CacheStatus),
    /// No cache of this informer covers its cluster, resource and namespace.
    NotWatched,
}

impl Lookup {
    /// The object, if it was found. This forgets why it was not.
    pub fn found(self) -> Option<Object> {
        match self {
            Self::Found(object) => Some(object),
            _ => None,
        }
    }
}
