//! Resources as URLs name them, and which caches stand for them.

use std::sync::Arc;

use fleetwatch::{CacheStatus, GroupResource, ResourceInfo};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One version of a resource, as a URL names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceKey {
    pub(crate) resource: GroupResource,
    pub(crate) version: Arc<str>,
}

impl ResourceKey {
    pub(crate) fn new(resource: GroupResource, version: &str) -> Self {
        Self { resource, version: version.into() }
    }

    pub(crate) fn of(info: &ResourceInfo) -> Self {
        Self::new(info.group_resource().clone(), info.version())
    }

    pub(crate) fn names(&self, info: &ResourceInfo) -> bool {
        self.resource == *info.group_resource() && *self.version == *info.version()
    }
}

/// A name as one segment of a path in a member.
pub(crate) fn path_segment(name: &str) -> PercentEncode<'_> {
    utf8_percent_encode(name, PATH_SEGMENT)
}

/// Whether one URL leads to the objects of both. Two members' CRDs may disagree on the scope.
pub(crate) fn has_same_paths(a: &ResourceInfo, b: &ResourceInfo) -> bool {
    (a.group_resource(), a.version(), a.is_namespaced())
        == (b.group_resource(), b.version(), b.is_namespaced())
}

/// Whether the objects of both can be served in one list.
pub(crate) fn is_same_form(a: &ResourceInfo, b: &ResourceInfo) -> bool {
    has_same_paths(a, b) && a.kind() == b.kind()
}

/// Whether a cache holds some version of `resource`, or may once its member has resolved it.
pub(crate) fn stands_for(cache: &CacheStatus, resource: &ResourceInfo) -> bool {
    match cache.resource() {
        Some(own) => own.group_resource() == resource.group_resource(),
        None => cache.watch().resource().matches(resource),
    }
}

/// Whether objects may exist of which a cache knows nothing.
pub(crate) fn lacks_data(cache: &CacheStatus) -> bool {
    !cache.state().has_data() && !cache.is_not_served()
}

/// Whether a CRD can be in this group.
pub(crate) fn may_be_custom(group: &str) -> bool {
    /// Kubernetes' own groups that end in `.k8s.io`. One that is missing here costs a request.
    const BUILT_IN: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    group.contains('.') && group.strip_suffix(".k8s.io").is_none_or(|own| !BUILT_IN.contains(&own))
}
