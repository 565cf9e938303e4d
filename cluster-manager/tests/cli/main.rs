//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod program;
mod usage;
