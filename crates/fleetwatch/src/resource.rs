//! The names of things: resources as people spell them, as servers serve them, and single objects.

mod info;
mod key;
mod name;

use std::{fmt, str::FromStr, sync::Arc};

pub(crate) use self::info::Served;
pub use self::{info::ResourceInfo, key::Key, name::ResourceName};
use crate::Error;

/// A resource whatever its version, written as `pods` or `deployments.apps`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupResource {
    group: Arc<str>,
    resource: Arc<str>,
}

impl GroupResource {
    /// The resource with the plural name `resource` in `group`, which is empty for the core group.
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into() }
    }

    /// The resource of a Kubernetes type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::group(&()), &K::plural(&()))
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The plural name.
    pub fn resource(&self) -> &str {
        &self.resource
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.pad(&self.resource),
            group => f.pad(&format!("{}.{group}", self.resource)),
        }
    }
}

impl fmt::Debug for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for GroupResource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        name::check_spelling(text)?;
        let (resource, group) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self::new(group, resource))
    }
}
