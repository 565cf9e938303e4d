//! Watches a fleet of Kubernetes clusters and serves its cache to kubectl.

mod admin;
mod completions;
mod crds;
mod exit;
mod fleet;
mod hub;
mod logging;
mod membership;
mod names;
mod remote;
mod run;
mod serve;
mod serving;
mod signals;
mod terminal;
mod units;
mod watch;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use crate::exit::Exit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Watches a fleet of Kubernetes clusters and serves its cache to kubectl
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print the objects of every cluster in your kubeconfigs, and then their changes
    Watch(Box<watch::Args>),
    /// Cache the clusters in your kubeconfigs, and serve them to kubectl as one
    Serve(Box<serve::Args>),
    /// Cache and serve the fleet that a hub's MemberClusters and WatchTargets describe
    Run(Box<run::Args>),
    /// Add a cluster to a hub's fleet, with a read-only ServiceAccount
    Join(Box<membership::join::Args>),
    /// Remove what `join` made
    Leave(Box<membership::leave::Args>),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    /// Runs until it is done, or until `shutdown` is cancelled by a signal.
    async fn run(self, shutdown: CancellationToken) -> Result<Exit> {
        match self {
            Self::Watch(args) => watch::run(*args, shutdown).await,
            Self::Serve(args) => serve::run(*args, shutdown).await,
            Self::Run(args) => run::run(*args, shutdown).await,
            Self::Join(args) => membership::join::run(*args, shutdown).await,
            Self::Leave(args) => membership::leave::run(*args, shutdown).await,
            Self::Crds => crds::run(),
            Self::Completions(args) => completions::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, logging } = Cli::parse();
    logging.init();
    exit::conclude(execute(command), logging.format).into()
}

fn execute(command: Command) -> Result<Exit> {
    install_tls_provider();
    raise_file_limit();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async { command.run(signals::shutdown()?).await });
    // A line that is being written may finish, but a full pipe must not prevent the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn install_tls_provider() {
    // This fails only if there is a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Each member and each client takes a socket, and shells often allow only 1,024.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
