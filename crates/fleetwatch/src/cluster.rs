//! One member cluster: its connection, health, discovery and shared caches.
//!
//! Each of these uses only the ones after it:
//!
//! 1. [`InformerManager`] is the public handle on a member.
//! 2. `monitor` probes the member and reads its discovery, and `saver` writes its files.
//! 3. [`RunningMember`] holds the member's lock, applies every change, and starts the tasks that
//!    fill its caches.
//! 4. `state` binds each watch to its caches. A `Transaction` changes those bindings in one step.
//! 5. `cache_pool` keeps the caches, and counts the watches that use each.
//! 6. `transport` sends the requests, and `rounds` numbers the readings of discovery.

mod cache_pool;
mod definitions;
mod discovery;
mod fetcher;
mod health;
mod manager;
mod member;
mod monitor;
mod plan;
mod rounds;
mod running;
mod saved;
pub(crate) mod saver;
mod state;
mod transport;

pub use self::{
    discovery::Discovery,
    fetcher::{Change, Fetched, Fetcher},
    health::Health,
    manager::InformerManager,
    member::Member,
};
pub(crate) use self::{running::RunningMember, state::WatchRequest};
