//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod browser;
mod members;
mod monitoring;
mod page;
mod program;
mod run;
mod serve;
mod server;
mod usage;
mod watch;
