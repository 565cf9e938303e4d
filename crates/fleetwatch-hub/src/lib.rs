//! Fleetwatch's custom resources, and sources that fill a registry from a hub cluster.
//!
//! ```no_run
//! use fleetwatch::{ClusterRegistry, Connection, Federation, Wait};
//! use fleetwatch_hub::{Hub, Inventory};
//!
//! # async fn example() -> Result<(), fleetwatch::Error> {
//! let registry = ClusterRegistry::default();
//! Hub::new(Connection::infer(None, None).await?).feed(Inventory::MemberCluster, &registry);
//!
//! let pods = Federation::new(registry).informer("pods".parse()?);
//! println!("{}", pods.wait_synced(Wait::settled()).await);
//! # Ok(())
//! # }
//! ```

mod crd;
mod hub;
mod source;

pub use crate::crd::{
    MemberCluster, MemberClusterSpec, MemberClusterStatus, ResourceRule, ResourceStatus,
    SecretKeyRef, WatchTarget, WatchTargetSpec, WatchTargetStatus, crds,
};
pub use crate::hub::Hub;
pub use crate::source::{AccessProviders, Feed, Inventory};
