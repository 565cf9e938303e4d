//! Which parts of an object are cached.

use std::{
    cmp::Ordering,
    collections::BTreeSet,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::json;
use crate::Error;

const METADATA: &str = "/metadata";
const MANAGED_FIELDS: &str = "/metadata/managedFields";

/// What keys, selectors and change detection are made of.
const ESSENTIAL: [&str; 7] = [
    "/apiVersion",
    "/kind",
    "/metadata/labels",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/resourceVersion",
    "/metadata/uid",
];

/// Which parts of an object are cached. By default that is all but `metadata.managedFields`.
///
/// ```
/// use fleetwatch::Watch;
/// use k8s_openapi::api::core::v1::Pod;
///
/// let watch = Watch::of::<Pod>().drop_field("/status")?;
/// assert!(watch.projection().dropped_fields().eq(["/status"]));
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// Projections that drop the same parts are equal, however they were asked for. Cheap to clone.
#[derive(Clone, Default)]
pub struct Projection {
    metadata_only: bool,
    keep_managed_fields: bool,
    /// As asked for. Which of them are redundant depends on the flags, which may be set later.
    pointers: Arc<BTreeSet<Box<str>>>,
}

impl Projection {
    /// Whether everything but `apiVersion`, `kind` and `metadata` is dropped.
    pub fn is_metadata_only(&self) -> bool {
        self.metadata_only
    }

    /// Whether `metadata.managedFields` is kept.
    pub(crate) fn keeps_managed_fields(&self) -> bool {
        self.keep_managed_fields && !self.pointers.contains(MANAGED_FIELDS)
    }

    /// The JSON pointers of the other fields that are dropped, sorted, and without those that lie
    /// within something else that is dropped.
    pub fn dropped_fields(&self) -> impl Iterator<Item = &str> {
        self.pointers.iter().map(|pointer| &**pointer).filter(|pointer| {
            !self.drops_by_flag(pointer)
                && !ancestors(pointer).any(|ancestor| self.pointers.contains(ancestor))
        })
    }

    pub(crate) fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub(crate) fn keep_managed_fields(self) -> Self {
        Self { keep_managed_fields: true, ..self }
    }

    /// Also drops the field at `pointer`. An index counts the elements as the server sent them.
    pub(crate) fn drop_field(mut self, pointer: &str) -> Result<Self, Error> {
        drop(json::segments(pointer)?);
        if let Some(needed) =
            ESSENTIAL.iter().find(|needed| contains(pointer, needed) || contains(needed, pointer))
        {
            let message = format!("{pointer:?} cannot be dropped: the cache needs {needed}");
            return Err(Error::invalid_input(message));
        }
        Arc::make_mut(&mut self.pointers).insert(pointer.into());
        Ok(self)
    }

    /// The narrowest projection that keeps whatever either keeps.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let pointers = (self.dropped_fields().chain(other.dropped_fields()))
            .filter(|pointer| self.drops(pointer) && other.drops(pointer));
        Self {
            metadata_only: self.metadata_only && other.metadata_only,
            keep_managed_fields: self.keeps_managed_fields() || other.keeps_managed_fields(),
            pointers: Arc::new(pointers.map(Box::from).collect()),
        }
    }

    fn drops(&self, pointer: &str) -> bool {
        self.drops_by_flag(pointer) || self.pointers.iter().any(|outer| contains(outer, pointer))
    }

    fn drops_by_flag(&self, pointer: &str) -> bool {
        (self.metadata_only && !contains(METADATA, pointer))
            || (!self.keeps_managed_fields() && contains(MANAGED_FIELDS, pointer))
    }

    fn flags(&self) -> (bool, bool) {
        (self.metadata_only, self.keeps_managed_fields())
    }
}

/// Whether `inner` points to `outer` or to something within it.
fn contains(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn ancestors(pointer: &str) -> impl Iterator<Item = &str> {
    pointer.match_indices('/').map(|(at, _)| &pointer[..at])
}

impl Ord for Projection {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.flags().cmp(&other.flags()))
            .then_with(|| self.dropped_fields().cmp(other.dropped_fields()))
    }
}

impl PartialOrd for Projection {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Projection {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Projection {}

impl Hash for Projection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.flags(), self.dropped_fields().count()).hash(state);
        self.dropped_fields().for_each(|pointer| pointer.hash(state));
    }
}

impl fmt::Debug for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection")
            .field("metadata_only", &self.metadata_only)
            .field("keeps_managed_fields", &self.keeps_managed_fields())
            .field("dropped_fields", &self.dropped_fields().collect::<Vec<_>>())
            .finish()
    }
}

#[cfg(test)]
mod tests;
