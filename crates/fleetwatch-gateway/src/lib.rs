//! A read-only Kubernetes API over a Fleetwatch cache, as a tower service.
//!
//! kubectl and stock informers read a whole fleet through a [`Gateway`], and none of their reads
//! of objects reaches a member. Logs and shells can be [passed on](GatewayBuilder::pass_through).
//! There are four views:
//!
//! | Prefix | View | Names | If a selected member has no data |
//! |---|---|---|---|
//! | none | the fleet, for people | their own | answers with the rest, and warns |
//! | `/qualified` | the fleet, for programs | `NAME@CLUSTER` | 503 |
//! | `/partitioned` | the fleet, for tools that follow selectors | `NAMESPACE@CLUSTER`, or else `NAME@CLUSTER` | 503 |
//! | `/clusters/NAME` | one member | their own | 503 |
//!
//! The service does not listen, and knows nothing of TLS: give it to a server such as hyper's, as
//! [`Gateway`] shows.
//!
//! ```no_run
//! use fleetwatch::{ClusterRegistry, Federation, Kubeconfigs, Options, Watch};
//! use fleetwatch_gateway::Gateway;
//!
//! # async fn example(token: String) -> Result<(), fleetwatch::Error> {
//! let registry = ClusterRegistry::new(Options::default());
//! Kubeconfigs::from_env().feed(&registry);
//! let pods = Federation::new(registry.clone()).informer("pods".parse::<Watch>()?);
//! let gateway = Gateway::builder(&registry, pods).token(token).start();
//! # Ok(())
//! # }
//! ```

mod access;
mod backend;
mod body;
mod builder;
mod definition;
mod failure;
mod fields;
mod gateway;
mod handlers;
mod identity;
mod json;
mod layers;
mod members;
mod pass_through;
mod peers;
mod quota;
mod readiness;
mod recent;
mod render;
mod request;
mod resource;
mod roster;
mod shards;
mod stats;
mod store;
mod turns;
mod version;
mod warning;

pub use crate::{
    body::Body, builder::GatewayBuilder, gateway::Gateway, layers::AuditEvent,
    pass_through::PassThrough, peers::PeerService, stats::GatewayStats,
};
