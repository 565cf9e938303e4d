//! One live cache of many Kubernetes clusters, in a small fraction of the usual memory.

mod cluster;
mod connect;
mod context;
mod error;
mod event;
mod federation;
#[cfg(all(fuzzing, feature = "test-util"))]
#[doc(hidden)]
pub mod fuzzing;
mod informer;
mod object;
mod resource;
mod selector;
mod watch;
mod watch_set;

pub use k8s_openapi;
pub use kube;

pub use crate::cluster::{Discovery, Health, InformerManager, Member};
pub use crate::connect::{Connection, ExecPolicy, Trust};
pub use crate::context::{Options, Stats};
pub use crate::error::{Error, Reason};
pub use crate::event::{CacheId, CacheState, CacheStatus, DeleteCause, Event};
pub use crate::federation::{ClusterRegistry, Federation, Kubeconfigs, Source};
pub use crate::informer::{
    Events, Handler, Index, Informer, Lookup, Query, Registration, Snapshot, SyncReport, Wait,
};
pub use crate::object::{Object, Projection};
pub use crate::resource::{GroupResource, Key, ResourceInfo, ResourceName};
pub use crate::selector::{ClusterSelector, FieldSelector, LabelSelector};
pub use crate::watch::{Scope, Watch};
pub use crate::watch_set::{Declaration, Replacement, WatchSet};
