//! The description of one member cluster.

mod name;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::SystemTime,
};

use crate::Connection;

/// A cluster as a source describes it: a name, how to reach it, and its labels.
///
/// ```
/// # fn example(connection: fleetwatch::Connection) {
/// let member = fleetwatch::Member::new("eu-1", connection).labels([("region", "eu")]);
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Member {
    pub(crate) name: Arc<str>,
    pub(crate) connection: Connection,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) fallback_namespace: Option<String>,
    pub(crate) forbidden_advice: Option<String>,
    pub(crate) origin: String,
    pub(crate) created: Option<SystemTime>,
}

impl Member {
    /// A member without labels, watched in every namespace.
    pub fn new(name: impl Into<Arc<str>>, connection: Connection) -> Self {
        Self {
            name: name.into(),
            connection,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            namespaces: BTreeSet::new(),
            fallback_namespace: None,
            forbidden_advice: None,
            origin: String::new(),
            created: None,
        }
    }

    /// A name for `text` that is also a label value, so that selectors can pick the member by it.
    ///
    /// Other characters become `-`, and a name of over 63 is cut and given a hash.
    pub fn name_for(text: &str) -> String {
        name::label_value(text)
    }

    /// Adds labels, by which a [`ClusterSelector`](crate::ClusterSelector) picks members.
    pub fn labels(
        mut self,
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.labels.extend(labels.into_iter().map(|(key, value)| (key.into(), value.into())));
        self
    }

    /// Adds an annotation: a setting for whatever uses the member, which no selector looks at.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// Confines every watch to these namespaces, each with a state of its own. Cluster-scoped
    /// resources are then not watched. With no namespaces, nothing is confined.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces.extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// The namespace to watch where a list of all namespaces is forbidden. The cache's
    /// [notice](crate::CacheStatus::notice) then says so. The wider list is tried again each time
    /// that discovery is read, and takes over once it works.
    pub fn fallback_namespace(self, namespace: impl Into<String>) -> Self {
        Self { fallback_namespace: Some(namespace.into()), ..self }
    }

    /// Where the description came from, such as a file and a context. Reports of a clash name it.
    pub fn origin(self, origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), ..self }
    }

    /// When the description was made. Of one source's claims to a name, the oldest wins. One
    /// without a time counts as the oldest.
    pub fn created(self, time: SystemTime) -> Self {
        Self { created: Some(time), ..self }
    }

    /// Sets what to do about a missing right, for whoever knows how its credentials were made. The
    /// message of a cache that is [`Forbidden`](crate::Reason::Forbidden) ends with it.
    #[doc(hidden)]
    pub fn forbidden_advice(self, advice: impl Into<String>) -> Self {
        Self { forbidden_advice: Some(advice.into()), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
