//! One live cache of many Kubernetes clusters, in a small fraction of the usual memory.

mod connect;
mod error;
mod informer;
mod object;
mod resource;
mod selector;

pub use k8s_openapi;
pub use kube;

pub use crate::connect::{Connection, ExecPolicy, Trust};
pub use crate::error::{Error, Reason};
pub use crate::object::{Object, Projection};
pub use crate::resource::{GroupResource, Key, ResourceInfo, ResourceName};
pub use crate::selector::{ClusterSelector, FieldSelector, LabelSelector};
