//! Reading many objects at once.

use crate::{Index, LabelSelector, Object, SyncReport, event::Spec};

/// Which objects a [`Snapshot`] holds.
///
/// Each call narrows it, so an object has to meet them all: two different clusters select nothing.
///
/// ```
/// use fleetwatch::{Informer, Query};
///
/// # fn example(pods: Informer) -> Result<(), fleetwatch::Error> {
/// let web = Query::all().cluster("eu-1").namespace("shop").label_selector("app=web".parse()?);
/// println!("{} pods", pods.snapshot(&web).objects().len());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    clusters: Vec<String>,
    namespaces: Vec<String>,
    labels: LabelSelector,
    indexes: Vec<(Index, String)>,
}

impl Query {
    /// Every object.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those of one member.
    pub fn cluster(mut self, name: &str) -> Self {
        self.clusters.push(name.to_owned());
        self
    }

    /// Only those in one namespace. An empty one means none, as in a [`Key`](crate::Key).
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces.push(namespace.to_owned());
        self
    }

    /// Only those whose labels match.
    pub fn label_selector(self, selector: LabelSelector) -> Self {
        Self { labels: self.labels.and(selector), ..self }
    }

    /// Only those for which `index` gives `value`. A cache that lacks the index builds it first.
    ///
    /// The first index of a query finds the objects. The function of each further one is run on
    /// those, so put the most selective first.
    pub fn index(mut self, index: &Index, value: &str) -> Self {
        self.indexes.push((index.clone(), value.to_owned()));
        self
    }

    /// The index that finds the objects.
    pub(super) fn indexed(&self) -> Option<(&Index, &str)> {
        self.indexes.first().map(|(index, value)| (index, value.as_str()))
    }

    /// Applies the other indexes. It runs their functions, so no lock may be held.
    pub(super) fn apply_other_indexes(&self, objects: &mut Vec<Object>) {
        for (index, value) in self.indexes.iter().skip(1) {
            objects.retain(|object| index.values(object).contains(value));
        }
    }

    /// Whether a cache can hold objects that match.
    pub(super) fn concerns(&self, cache: &Spec) -> bool {
        self.clusters.iter().all(|name| **name == *cache.cluster)
            && cache.namespace().is_none_or(|own| self.is_within(own))
    }

    pub(super) fn matches_header(&self, object: &Object) -> bool {
        (self.namespaces.is_empty() || self.is_within(object.namespace().unwrap_or_default()))
            && self.labels.matches(|key| object.label(key))
    }

    /// The cluster outside which nothing matches, if there is one.
    pub(super) fn only_cluster(&self) -> Option<&str> {
        self.clusters.first().map(String::as_str)
    }

    fn is_within(&self, namespace: &str) -> bool {
        self.namespaces.iter().all(|wanted| wanted == namespace)
    }
}

/// Objects, together with the states of the caches that they were read from.
///
/// ```
/// use fleetwatch::{Informer, Query};
///
/// # fn example(pods: Informer) {
/// let snapshot = pods.snapshot(&Query::all());
/// for pod in &snapshot {
///     println!("{}", pod.key());
/// }
/// for cache in snapshot.report().unsynced() {
///     println!("there may be others in {cache}");
/// }
/// # }
/// ```
///
/// Each cache is read at one instant, and never within a list. Different caches are read one after
/// another. A snapshot never changes, and keeps no cache running.
///
/// An object's absence proves nothing unless the [`report`](Self::report) has a cache that would
/// hold it, and that is `Synced` and has [skipped](crate::CacheStatus::skipped) no object.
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
