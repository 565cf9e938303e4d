//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod browser;
mod deploy;
mod members;
mod membership;
mod monitoring;
mod page;
mod program;
mod run;
mod serve;
mod server;
mod usage;
mod watch;
