//! One live cache of many Kubernetes clusters, in a small fraction of the usual memory.
//!
//! # A first program
//!
//! A program chooses its Kubernetes version with a feature of `k8s-openapi`, and runs on tokio:
//!
//! ```toml
//! k8s-openapi = { version = "0.29", features = ["v1_34"] }
//! tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
//! ```
//!
//! This lists some pods of every context in the kubeconfig, and tells which clusters did not answer:
//!
//! ```no_run
//! use fleetwatch::{ClusterRegistry, Federation, Kubeconfigs, Query, Wait, Watch};
//! use k8s_openapi::api::core::v1::Pod;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), fleetwatch::Error> {
//!     let registry = ClusterRegistry::default();
//!     Kubeconfigs::from_env().feed(&registry);
//!
//!     let pods = Federation::new(registry).informer(Watch::of::<Pod>().labels("app=web")?);
//!     eprintln!("{}", pods.wait_synced(Wait::settled()).await);
//!     for pod in pods.snapshot(&Query::all()) {
//!         let phase = pod.decode::<Pod>()?.status.and_then(|status| status.phase);
//!         println!("{} is {phase:?}", pod.key());
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # How the parts fit
//!
//! A [`ClusterRegistry`] holds the clusters of a fleet, each as a named [`Member`] with an
//! [`InformerManager`]. A [`Federation`] selects some of them. Give either a [`Watch`], and you get
//! an [`Informer`]: the one handle for reading and for events, over one cache for each member,
//! resource and namespace.
//!
//! | To | Start at |
//! |---|---|
//! | Say which clusters there are | [`ClusterRegistry`], [`Kubeconfigs`], [`Member`], [`Connection`] |
//! | Say what to cache | [`Watch`], or [`WatchSet`] if that changes at run time |
//! | Start a cache | [`Federation`] for many clusters, [`InformerManager`] for one |
//! | Read it | [`Informer`], by [`Key`] or by [`Query`] and [`Index`]; [`Object`], [`Unpacked`] |
//! | Pick objects by any field | [`Filter`] |
//! | Hear of changes | [`Event`], from the stream [`Events`] or in a [`Handler`]; [`Batches`] to tell caches apart |
//! | Know how far to trust it | [`Lookup`], [`CacheStatus`], [`DeleteCause`], [`Wait`] |
//! | Read objects as your own types | [`TypedInformer`] |
//! | Write a controller | [`Reconciler`], and `FakeCluster` for its tests |
//! | Act on a hub's objects in many members | [`Propagator`] |
//! | Write to a cluster | [`Writer`]; [`ClusterRegistry::api`] and [`InformerManager::client`] for any other request |
//! | Run several replicas | [`Replica`], for an [`Election`] or an [`Ownership`] of members; [`Endpoints`] for their probes and metrics |
//! | Read one object without a watch | [`Fetcher`] |
//! | Change limits and timeouts | [`Options`] |
//!
//! # What holds everywhere
//!
//! - There is no `start`. A cache runs from its first user to its last, so keep the handles.
//! - An outage never reads as a deletion. A cache that loses contact keeps its objects, turns
//!   [`Stale`](CacheState::Stale), and says why.
//! - A member that hangs or fails holds up no other member, and a slow subscriber holds up no one.
//! - An [`Object`] is kept packed. Its name, namespace and labels are read as they are; the rest is
//!   unpacked at each call.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `ring` (default), `aws-lc-rs` | The TLS provider, unless the program has installed one. Only `aws-lc-rs` has P-521, and ECDSA with SHA-512 |
//! | `test-util` | `FakeCluster`, an API server in memory for tests |

mod cluster;
mod connect;
mod context;
mod endpoints;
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
mod propagation;
mod query;
mod reconcile;
mod replicas;
mod resource;
mod selector;
mod state_dir;
mod typed;
mod watch;
mod watch_set;
mod writer;

pub use k8s_openapi;
pub use kube;

pub use crate::cluster::{Change, Discovery, Fetched, Fetcher, Health, InformerManager, Member};
pub use crate::connect::{Connection, ExecPolicy, Trust};
pub use crate::context::{Options, Stats};
pub use crate::endpoints::Endpoints;
pub use crate::error::{Error, Reason};
pub use crate::event::{CacheId, CacheState, CacheStatus, DeleteCause, Event};
#[cfg(feature = "test-util")]
pub use crate::fake::FakeCluster;
pub use crate::federation::{ClusterRegistry, Federation, Kubeconfigs, Source};
pub use crate::informer::{
    Batch, Batches, Events, Handler, Index, Informer, Lookup, Query, Registration, Snapshot,
    SyncReport, Wait,
};
pub use crate::object::{Object, Projection, Unpacked};
pub use crate::propagation::{MemberStatus, Propagate, Propagator, PropagatorBuilder};
pub use crate::query::{Filter, Matcher};
pub use crate::reconcile::{Action, Predicate, Reconciler, ReconcilerBuilder, ReconcilerStats};
pub use crate::replicas::{Election, Ownership, Replica};
pub use crate::resource::{GroupResource, Key, ResourceInfo, ResourceName};
pub use crate::selector::{ClusterSelector, FieldSelector, LabelSelector};
pub use crate::state_dir::StateDir;
pub use crate::typed::{Decoded, TypedEvent, TypedInformer};
pub use crate::watch::{Scope, Watch};
pub use crate::watch_set::{Declaration, Replacement, WatchSet};
pub use crate::writer::Writer;

/// What only Fleetwatch's other crates use. Like every hidden item, it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::object::Json;
    pub use crate::query::{Column, Field, JsonPath, Rank, Reader, Value};
}
