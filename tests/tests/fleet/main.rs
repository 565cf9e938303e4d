//! Fleetwatch from outside, against real API servers.
//!
//! Every test that needs a server is a module of this one binary, so that all of them share the
//! control planes of [`testkit::shared`].

mod credentials;
mod informers;
mod kubeconfigs;
mod transport;
