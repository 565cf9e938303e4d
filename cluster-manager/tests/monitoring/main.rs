//! The metrics and the status page, checked with promtool and Chromium.
//!
//! Those two cannot be fetched on every machine, so this runs only when it is named:
//! `cargo test --workspace --test monitoring`.
#![allow(clippy::unwrap_used)]

mod browser;
mod metrics;
mod page;

// The `cli` tests use the parts of these that are not used here.
#[allow(dead_code)]
#[path = "../cli/members.rs"]
mod members;
#[allow(dead_code)]
#[path = "../cli/program.rs"]
mod program;
#[allow(dead_code)]
#[path = "../cli/server.rs"]
mod server;
