//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod members;
mod program;
mod usage;
mod watch;
