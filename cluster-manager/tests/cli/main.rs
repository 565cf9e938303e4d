//! The real binary, against real API servers.
#![allow(clippy::unwrap_used)]

mod audit;
mod deploy;
mod kubeconfig;
mod local_settings;
mod members;
mod membership;
#[cfg(target_os = "linux")]
mod memory;
mod open_files;
mod output;
mod program;
mod query;
mod restarts;
mod run;
mod serve;
mod server;
mod status;
mod stored;
mod usage;
mod watch;
mod wildcards;
