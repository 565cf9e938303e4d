//! A resource as one cluster serves it.

use std::{fmt, sync::Arc};

use kube::core::{ApiResource, GroupVersionKind, GroupVersionResource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::GroupResource;
use crate::Error;

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One version of a resource, as a cluster's discovery describes it. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Serialized", into = "Serialized")]
pub struct ResourceInfo(Arc<Served>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Served {
    pub(crate) resource: GroupResource,
    pub(crate) version: Box<str>,
    pub(crate) kind: Box<str>,
    pub(crate) singular: Box<str>,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) namespaced: bool,
    pub(crate) watchable: bool,
}

impl From<Served> for ResourceInfo {
    fn from(served: Served) -> Self {
        Self(Arc::new(served))
    }
}

impl ResourceInfo {
    /// A watchable resource without short names or categories.
    #[cfg(any(test, feature = "test-util"))]
    pub(crate) fn plain(resource: &ApiResource, namespaced: bool) -> Self {
        Self::from(Served {
            resource: GroupResource::new(&resource.group, &resource.plural),
            version: resource.version.as_str().into(),
            kind: resource.kind.as_str().into(),
            singular: resource.kind.to_lowercase().into(),
            short_names: Vec::new(),
            categories: Vec::new(),
            namespaced,
            watchable: true,
        })
    }

    /// The resource, without its version.
    pub fn group_resource(&self) -> &GroupResource {
        &self.0.resource
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.0.resource.group()
    }

    /// The version, such as `v1`.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// The `apiVersion` of its objects, such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match self.group() {
            "" => self.version().to_owned(),
            group => format!("{group}/{}", self.version()),
        }
    }

    /// The `kind` of its objects.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// The plural name, as in URLs.
    pub fn plural(&self) -> &str {
        self.0.resource.plural()
    }

    /// The singular name.
    pub fn singular(&self) -> &str {
        &self.0.singular
    }

    /// Its short names, such as `deploy`.
    pub fn short_names(&self) -> &[String] {
        &self.0.short_names
    }

    /// The categories that it belongs to, such as `all`.
    pub fn categories(&self) -> &[String] {
        &self.0.categories
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// Whether it can be both listed and watched, and so cached.
    pub fn is_watchable(&self) -> bool {
        self.0.watchable
    }

    /// Its group, version and kind.
    pub fn gvk(&self) -> GroupVersionKind {
        GroupVersionKind::gvk(self.group(), self.version(), self.kind())
    }

    /// Its group, version and plural name.
    pub fn gvr(&self) -> GroupVersionResource {
        GroupVersionResource::gvr(self.group(), self.version(), self.plural())
    }

    /// The description that a dynamic [`kube::Api`] takes.
    pub(crate) fn api_resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&self.gvk(), self.plural())
    }

    /// The URL path of the collection, or of one object in it.
    pub(crate) fn path(&self, namespace: Option<&str>, name: Option<&str>) -> String {
        let group = match self.group() {
            "" => vec!["api"],
            group => vec!["apis", group],
        };
        let namespace = namespace.filter(|_| self.is_namespaced()).map(|ns| ["namespaces", ns]);
        let segments = group
            .into_iter()
            .chain([self.version()])
            .chain(namespace.into_iter().flatten())
            .chain([self.plural()])
            .chain(name);
        segments.map(|segment| format!("/{}", utf8_percent_encode(segment, PATH_SEGMENT))).collect()
    }

    /// The path of one object, if its namespace and name can lead to nothing else.
    pub(crate) fn object_path(&self, namespace: Option<&str>, name: &str) -> Result<String, Error> {
        if self.is_namespaced() && namespace.is_none() {
            return Err(Error::invalid_input("the resource is namespaced, so name a namespace"));
        }
        // These would lead to a collection or a subresource instead.
        let strays = |name: &&str| matches!(*name, "" | "." | "..") || name.contains(['/', '%']);
        match namespace.into_iter().chain([name]).find(strays) {
            Some(name) => Err(Error::invalid_input(format!("{name:?} cannot be a name"))),
            None => Ok(self.path(namespace, Some(name))),
        }
    }
}

/// Writes kubectl's fully qualified spelling: `deployments.v1.apps`, or `pods.v1.` in the core group.
impl fmt::Display for ResourceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.plural(), self.version(), self.group())
    }
}

impl fmt::Debug for ResourceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A [`ResourceInfo`] as it is serialized. Saved caches hold this form.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Serialized {
    group: String,
    version: String,
    plural: String,
    kind: String,
    singular: String,
    short_names: Vec<String>,
    categories: Vec<String>,
    namespaced: bool,
    watchable: bool,
}

impl From<ResourceInfo> for Serialized {
    fn from(info: ResourceInfo) -> Self {
        Self {
            group: info.group().to_owned(),
            version: info.version().to_owned(),
            plural: info.plural().to_owned(),
            kind: info.kind().to_owned(),
            singular: info.singular().to_owned(),
            short_names: info.short_names().to_vec(),
            categories: info.categories().to_vec(),
            namespaced: info.is_namespaced(),
            watchable: info.is_watchable(),
        }
    }
}

impl From<Serialized> for ResourceInfo {
    fn from(saved: Serialized) -> Self {
        Self::from(Served {
            resource: GroupResource::new(&saved.group, &saved.plural),
            version: saved.version.into(),
            kind: saved.kind.into(),
            singular: saved.singular.into(),
            short_names: saved.short_names,
            categories: saved.categories,
            namespaced: saved.namespaced,
            watchable: saved.watchable,
        })
    }
}
