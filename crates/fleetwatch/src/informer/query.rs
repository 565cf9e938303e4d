//! Reading many objects at once.

use crate::{Index, LabelSelector, Object, SyncReport, event::Spec};

/// Which objects a [`Snapshot`] holds. Each call narrows it, and none unpacks an object.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    cluster: Option<String>,
    namespace: Option<String>,
    labels: LabelSelector,
    index: Option<(Index, String)>,
}

impl Query {
    /// Every object.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those of one member.
    pub fn cluster(self, name: &str) -> Self {
        Self { cluster: Some(name.to_owned()), ..self }
    }

    /// Only those in one namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// Only those whose labels match.
    pub fn labels(self, selector: LabelSelector) -> Self {
        Self { labels: self.labels.and(selector), ..self }
    }

    /// Only those for which `index` gives `value`. A cache that lacks the index builds it first.
    pub fn index(self, index: &Index, value: &str) -> Self {
        Self { index: Some((index.clone(), value.to_owned())), ..self }
    }

    pub(super) fn indexed(&self) -> Option<(&Index, &str)> {
        self.index.as_ref().map(|(index, value)| (index, value.as_str()))
    }

    /// Whether a cache can hold objects that match.
    pub(super) fn concerns(&self, cache: &Spec) -> bool {
        self.cluster.as_deref().is_none_or(|name| name == &*cache.cluster)
            && cache.namespace().zip(self.namespace.as_deref()).is_none_or(|(a, b)| a == b)
    }

    pub(super) fn matches_header(&self, object: &Object) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && self.labels.matches(|key| object.label(key))
    }
}

/// Objects, together with the states of the caches that they were read from.
///
/// Each cache is read at one instant, and never within a list. An object's absence proves nothing
/// unless the [`report`](Self::report) is synced and no object was skipped.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) objects: Vec<Object>,
    pub(super) report: SyncReport,
}

impl Snapshot {
    /// The objects, grouped by cache and otherwise in no order.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The caches that could hold such objects.
    pub fn report(&self) -> &SyncReport {
        &self.report
    }
}

impl IntoIterator for Snapshot {
    type Item = Object;
    type IntoIter = std::vec::IntoIter<Object>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.into_iter()
    }
}

impl<'a> IntoIterator for &'a Snapshot {
    type Item = &'a Object;
    type IntoIter = std::slice::Iter<'a, Object>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.iter()
    }
}
