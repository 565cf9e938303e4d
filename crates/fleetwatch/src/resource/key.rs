//! The address of one object in a fleet.

use std::{fmt, sync::Arc};

use super::GroupResource;

/// Names one object: its cluster, resource, namespace and name.
///
/// ```
/// use fleetwatch::{GroupResource, Key, k8s_openapi::api::core::v1::Pod};
///
/// let key = Key::new("eu-1", GroupResource::of::<Pod>(), "web-0").within("shop");
/// assert_eq!(key.to_string(), "eu-1/pods/shop/web-0");
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    cluster: Arc<str>,
    resource: GroupResource,
    namespace: Option<Arc<str>>,
    name: Arc<str>,
}

impl Key {
    /// The key of a cluster-scoped object. Add [`within`](Self::within) for a namespaced one.
    pub fn new(cluster: &str, resource: GroupResource, name: &str) -> Self {
        Self::sharing(cluster.into(), resource, name)
    }

    /// As [`new`](Self::new), without a copy of the member's name.
    pub(crate) fn sharing(cluster: Arc<str>, resource: GroupResource, name: &str) -> Self {
        Self { cluster, resource, namespace: None, name: name.into() }
    }

    /// Sets the namespace. An empty one means none.
    #[must_use]
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.into()), ..self }
    }

    pub(crate) fn in_cluster(self, cluster: &str) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// The member's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The resource.
    pub fn resource(&self) -> &GroupResource {
        &self.resource
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Writes `CLUSTER/RESOURCE/NAMESPACE/NAME`. Servers choose those, so they are escaped.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.resource.to_string();
        for part in [self.cluster(), resource.as_str()].into_iter().chain(self.namespace()) {
            write!(f, "{}/", part.escape_debug())?;
        }
        write!(f, "{}", self.name.escape_debug())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_drive_a_terminal() {
        let key = Key::new("eu", GroupResource::new("", "roles"), "a\x1b[2J\nb").within("shop");
        assert_eq!(key.to_string(), r"eu/roles/shop/a\u{1b}[2J\nb");
    }
}
