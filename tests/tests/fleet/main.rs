//! Fleetwatch from outside, against real API servers.
//!
//! Every test that needs a server is a module of this one binary, so that all of them share the
//! control planes of [`testkit::shared`].

#![allow(clippy::unwrap_used)]

mod credentials;
mod delivery;
mod fake;
mod faults;
mod federation;
mod fetcher;
mod gateway;
mod hub;
mod informers;
mod inventories;
mod kubeconfigs;
mod plugin;
mod reads;
mod reconciler;
mod replicas;
mod resources;
mod restarts;
mod transport;
mod watch_sets;
mod wire;
mod witness;
