//! One live cache of many Kubernetes clusters, in a small fraction of the usual memory.
//!
//! ```no_run
//! use fleetwatch::{ClusterRegistry, Federation, Handler, Kubeconfigs, Wait, Watch};
//! use fleetwatch::k8s_openapi::api::core::v1::Pod;
//!
//! # async fn example() -> Result<(), fleetwatch::Error> {
//! let registry = ClusterRegistry::default();
//! Kubeconfigs::from_env().feed(&registry);
//!
//! let pods = Federation::new(registry).informer(Watch::of::<Pod>().labels("app=web")?);
//! let _registration = pods.register(&Handler::new(|event| async move { println!("{event:?}") }));
//! println!("{}", pods.wait_synced(Wait::settled()).await);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Say which clusters there are | [`ClusterRegistry`], [`Kubeconfigs`], [`Member`] |
//! | Say what to cache | [`Watch`], or [`WatchSet`] if that changes at run time |
//! | Start a cache | [`Federation`] for many clusters, [`InformerManager`] for one |
//! | Read it | [`Informer`], [`Object`], [`Index`] |
//! | Hear of changes | [`Events`], [`Handler`] |
//! | Know how far to trust it | [`Lookup`], [`CacheStatus`], [`DeleteCause`] |
//! | Write a controller | [`Reconciler`], and `FakeCluster` for its tests |
//! | Read one object without a watch | [`Fetcher`] |
//!
//! Everything runs on tokio, starts with its first user, and stops with its last.

mod cluster;
mod connect;
mod context;
mod error;
mod event;
#[cfg(feature = "test-util")]
mod fake;
mod federation;
#[cfg(all(fuzzing, feature = "test-util"))]
#[doc(hidden)]
pub mod fuzzing;
mod informer;
mod object;
mod reconcile;
mod resource;
mod selector;
mod watch;
mod watch_set;

pub use k8s_openapi;
pub use kube;

pub use crate::cluster::{Change, Discovery, Fetched, Fetcher, Health, InformerManager, Member};
pub use crate::connect::{Connection, ExecPolicy, Trust};
pub use crate::context::{Options, Stats};
pub use crate::error::{Error, Reason};
pub use crate::event::{CacheId, CacheState, CacheStatus, DeleteCause, Event};
#[cfg(feature = "test-util")]
pub use crate::fake::FakeCluster;
pub use crate::federation::{ClusterRegistry, Federation, Kubeconfigs, Source};
pub use crate::informer::{
    Events, Handler, Index, Informer, Lookup, Query, Registration, Snapshot, SyncReport, Wait,
};
pub use crate::object::{Object, Projection};
pub use crate::reconcile::{Action, Reconciler, ReconcilerBuilder, ReconcilerStats};
pub use crate::resource::{GroupResource, Key, ResourceInfo, ResourceName};
pub use crate::selector::{ClusterSelector, FieldSelector, LabelSelector};
pub use crate::watch::{Scope, Watch};
pub use crate::watch_set::{Declaration, Replacement, WatchSet};
