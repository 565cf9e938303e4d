//! The names of things: resources as people spell them, as servers serve them, and single objects.

mod info;
mod key;
mod name;

use std::{fmt, sync::Arc};

pub use self::{info::ResourceInfo, key::Key, name::ResourceName};
pub(crate) use self::{info::Served, name::Spelling};

/// A resource whatever its version, written as `pods` or `deployments.apps`.
///
/// It is exact. Text that a person typed is a [`ResourceName`], which a cluster resolves.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupResource {
    group: Arc<str>,
    plural: Arc<str>,
}

impl GroupResource {
    /// The resource with this plural name in `group`, which is empty for the core group.
    pub fn new(group: &str, plural: &str) -> Self {
        Self { group: group.into(), plural: plural.into() }
    }

    /// The resource of a Kubernetes type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::group(&()), &K::plural(&()))
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The plural name, as in URLs.
    pub fn plural(&self) -> &str {
        &self.plural
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.pad(&self.plural),
            group => f.pad(&format!("{}.{group}", self.plural)),
        }
    }
}

impl fmt::Debug for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whether `text` could be the name of a namespace.
pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}
