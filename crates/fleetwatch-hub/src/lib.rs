//! Fleetwatch's custom resources, and sources that fill a registry from a hub cluster.
//!
//! ```no_run
//! use fleetwatch::{ClusterRegistry, Connection, Federation, Options, Wait};
//! use fleetwatch_hub::{Hub, Inventory};
//!
//! # async fn example() -> Result<(), fleetwatch::Error> {
//! let registry = ClusterRegistry::default();
//! let hub = Hub::new(Connection::infer(None, None).await?, Options::default());
//! hub.feed(Inventory::MemberCluster, &registry);
//!
//! let pods = Federation::new(registry).informer("pods".parse()?);
//! println!("{}", pods.wait_synced(Wait::settled()).await);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Take the members from a hub | [`Hub`], [`Inventory`] |
//! | Add a member to a hub | [`MemberClusterSpec::new`] |
//! | Tell `cluster-manager run` what to cache | [`WatchTargetSpec::new`] |
//! | Install the definitions | [`crds`] |
//!
//! The resources' structs may gain fields. Make one with its `new` or `default`, and then set them.

mod crd;
mod feed;
mod hub;
mod inventory;
mod source;

pub use crate::crd::{
    MemberCluster, MemberClusterSpec, MemberClusterStatus, ReplicaStatus, ResourceRule,
    ResourceStatus, SecretKeyRef, WatchTarget, WatchTargetSpec, WatchTargetStatus, crds,
};
pub use crate::feed::Feed;
pub use crate::hub::Hub;
pub use crate::inventory::Inventory;
pub use crate::source::AccessProviders;
