//! Real control planes, a fault relay, a scripted server and generated objects for tests.
//!
//! Start from [`shared`] for a cluster that many tests use at once, or from [`ControlPlane`] for one
//! to break. Unless a function returns a `Result`, it panics on failure, saying what went wrong.
//!
//! ```no_run
//! # async fn example() {
//! let cluster = testkit::shared(1).await;
//! let namespace = cluster.namespace().await;
//! let settings = cluster.apply(namespace.config_map("settings", "on")).await;
//! cluster.patch(&settings, serde_json::json!({"data": {"value": "off"}})).await;
//! # }
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `FLEETWATCH_TEST_KUBERNETES` | A version, such as `1.30`, to install from conda-forge and run |
//! | `KUBEBUILDER_ASSETS` | A folder with `etcd`, `kube-apiserver` and `kubectl` |
//! | `FLEETWATCH_TEST_CACHE` | Where to install tools; by default `~/.cache/fleetwatch-testkit` |
//! | `FLEETWATCH_TEST_KUBECONFIGS` | Admin kubeconfigs, separated as in `PATH`, for [`shared`] to use |

mod audit;
mod authority;
mod cluster;
mod control_plane;
pub mod corpus;
mod etcd;
pub mod fleet;
mod kubeconfig;
mod name;
pub mod openssl;
mod port;
mod process;
mod relay;
mod scratch;
pub mod scripted;
mod shared;
mod stand_in;
pub mod tools;
mod wait;

pub use audit::{AuditedRequest, Requests};
pub use authority::{Authority, Identity};
pub use cluster::{Cluster, Crd, Grant, Kubectl, KubectlOutput, Namespace, Rule, User};
pub use control_plane::{ControlPlane, ControlPlaneBuilder};
pub use etcd::{Etcd, Snapshot};
pub use kubeconfig::Kubeconfig;
pub use name::unique;
pub use port::Port;
pub use process::{Process, Signal};
pub use relay::Relay;
pub use scratch::Scratch;
pub use shared::{HUB, PAGED, STREAMING, local, reference, shared};
pub use stand_in::StandIn;
pub use wait::{PATIENCE, eventually, eventually_eq, eventually_ok, eventually_some, within};
