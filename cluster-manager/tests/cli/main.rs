//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod members;
mod program;
mod run;
mod serve;
mod server;
mod usage;
mod watch;
