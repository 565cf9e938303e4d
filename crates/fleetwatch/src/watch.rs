//! What to cache.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::{Error, FieldSelector, LabelSelector, Projection, ResourceName};

/// What to cache: a resource, the [`Scope`] of its objects, and the [`Projection`] of each.
///
/// Each cluster resolves the resource through its own discovery. Watches that resolve alike share
/// one cache and one watch on the server, however they were spelled.
///
/// ```
/// use fleetwatch::{Watch, k8s_openapi::api::core::v1::Pod};
///
/// let pods = Watch::of::<Pod>().namespace("shop").labels("app=web")?;
/// let deployments = "deploy".parse::<Watch>()?.drop_field("/spec/template")?;
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// A watch is only a description. [`Federation::informer`](crate::Federation::informer) and
/// [`InformerManager::informer`](crate::InformerManager::informer) start its caches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct Watch {
    resource: ResourceName,
    scope: Scope,
    projection: Projection,
}

/// Which objects of a resource are cached. The server does the selecting.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    namespaces: BTreeSet<String>,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Watch {
    /// Every object of a resource, whole but for `metadata.managedFields`.
    pub fn new(resource: impl Into<ResourceName>) -> Self {
        Self { resource: resource.into(), scope: Scope::default(), projection: Default::default() }
    }

    /// Every object of a Kubernetes type, at that type's version.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(ResourceName::of::<K>())
    }

    /// Adds a namespace to watch, in place of all of them. Each has a cache and a state of its own.
    ///
    /// A cluster-scoped resource ignores namespaces, as it does in kubectl.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.namespaces([namespace])
    }

    /// Calls [`namespace`](Self::namespace) for each. With none, a watch of all stays one of all.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scope.namespaces.extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// Narrows the watch by a label selector such as `app=web,tier!=db`.
    ///
    /// # Errors
    ///
    /// If the selector is malformed.
    pub fn labels(self, selector: &str) -> Result<Self, Error> {
        Ok(self.label_selector(selector.parse()?))
    }

    /// Narrows the watch by a label selector that is already parsed.
    pub fn label_selector(mut self, selector: LabelSelector) -> Self {
        self.scope.labels = self.scope.labels.and(selector);
        self
    }

    /// Narrows the watch by a field selector such as `spec.nodeName=a`.
    ///
    /// # Errors
    ///
    /// If the selector is malformed. A field that the server does not offer shows in the cache's
    /// state instead, as [`Reason::Rejected`](crate::Reason::Rejected).
    pub fn fields(self, selector: &str) -> Result<Self, Error> {
        Ok(self.field_selector(selector.parse()?))
    }

    /// Narrows the watch by a field selector that is already parsed.
    pub fn field_selector(mut self, selector: FieldSelector) -> Self {
        self.scope.fields = self.scope.fields.and(selector);
        self
    }

    /// Asks the server for metadata alone.
    pub fn metadata_only(self) -> Self {
        Self { projection: self.projection.metadata_only(), ..self }
    }

    /// Keeps `metadata.managedFields`, which is otherwise dropped.
    pub fn keep_managed_fields(self) -> Self {
        Self { projection: self.projection.keep_managed_fields(), ..self }
    }

    /// Drops the field at a JSON pointer, such as `/spec/template`, from every object.
    ///
    /// # Errors
    ///
    /// If the pointer is malformed, or names the kind, name, namespace, UID, version or labels.
    pub fn drop_field(self, pointer: &str) -> Result<Self, Error> {
        Ok(Self { projection: self.projection.drop_field(pointer)?, ..self })
    }

    /// Replaces the projection, for instance with a [union](Projection::union) of others.
    pub fn with_projection(self, projection: Projection) -> Self {
        Self { projection, ..self }
    }

    /// The resource, as it was spelled.
    pub fn resource(&self) -> &ResourceName {
        &self.resource
    }

    /// Which objects are cached.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Which parts of them are cached.
    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    pub(crate) fn with_resource(self, resource: ResourceName) -> Self {
        Self { resource, ..self }
    }

    /// The same watch in just this namespace, or in all.
    pub(crate) fn only_in(mut self, namespace: Option<&str>) -> Self {
        self.scope.namespaces.clear();
        self.namespaces(namespace)
    }
}

impl Scope {
    /// The namespaces; empty for all of them.
    pub fn namespaces(&self) -> &BTreeSet<String> {
        &self.namespaces
    }

    /// The label selector.
    pub fn labels(&self) -> &LabelSelector {
        &self.labels
    }

    /// The field selector.
    pub fn fields(&self) -> &FieldSelector {
        &self.fields
    }

    /// Whether an object can leave the scope and go on existing.
    pub(crate) fn is_selective(&self) -> bool {
        !self.labels.is_empty() || !self.fields.fields().all(is_identity)
    }

    /// Whether an object of this name could be in scope.
    pub(crate) fn admits(&self, namespace: Option<&str>, name: &str) -> bool {
        namespace.is_none_or(|ns| self.namespaces.is_empty() || self.namespaces.contains(ns))
            && self.fields.admits("metadata.name", name)
            && self.fields.admits("metadata.namespace", namespace.unwrap_or_default())
    }
}

fn is_identity(field: &str) -> bool {
    matches!(field, "metadata.name" | "metadata.namespace")
}

/// Takes any spelling of a resource that kubectl takes.
impl FromStr for Watch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse::<ResourceName>().map(Self::new)
    }
}

impl fmt::Display for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.resource, ScopeSuffix(&self.scope))
    }
}

/// Reads well after a resource's name: ` in shop with app=web`, or nothing.
pub(crate) struct ScopeSuffix<'a>(pub(crate) &'a Scope);

impl fmt::Display for ScopeSuffix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scope { namespaces, labels, fields } = self.0;
        for (at, namespace) in namespaces.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { " in " } else { "," }, namespace.escape_debug())?;
        }
        if !labels.is_empty() {
            write!(f, " with {labels}")?;
        }
        if !fields.is_empty() {
            write!(f, " where {}", fields.to_string().escape_debug())?;
        }
        Ok(())
    }
}
