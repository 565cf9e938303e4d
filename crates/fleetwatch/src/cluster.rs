//! One member cluster: its connection, health, discovery and shared caches.

mod bindings;
mod caches;
mod core;
mod definitions;
mod discovery;
mod fetcher;
mod health;
mod link;
mod manager;
mod member;
mod monitor;
mod plan;
mod rounds;
mod saved;
pub(crate) mod saver;

pub(crate) use self::{bindings::Demand, core::Core};
pub use self::{
    discovery::Discovery,
    fetcher::{Change, Fetched, Fetcher},
    health::Health,
    manager::InformerManager,
    member::Member,
};
