//! Watches a fleet of Kubernetes clusters and serves its cache to kubectl.

mod admin;
mod columns;
mod completions;
mod crds;
mod exit;
mod fleet;
mod hub;
mod kubeconfig;
mod line_queue;
mod logging;
mod membership;
mod memory;
mod names;
mod open_files;
mod peers;
mod pem;
mod planner;
mod private_file;
mod progress;
mod query;
mod reader;
mod remote;
mod run;
mod serve;
mod serving;
mod signals;
mod terminal;
mod units;
mod watch;

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rustls::crypto::CryptoProvider;
use tokio::{runtime::Runtime, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{exit::Exit, terminal::STDERR};

/// How long a command that has nothing to drain may take to end after a signal.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// At the exit of a command that is not one-shot, how long stderr may take nothing.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

/// At an exit after a signal, how long all output that is still pending may take.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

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
    /// Ask one question of the whole fleet: find, count or sort objects by any field
    Query(Box<query::Args>),
    /// Cache the clusters in your kubeconfigs, and serve them to kubectl as one
    Serve(Box<serve::Args>),
    /// Cache and serve the fleet that a hub's MemberClusters and WatchTargets describe
    Run(Box<run::Args>),
    /// Add a cluster to a hub's fleet, with a read-only ServiceAccount
    Join(Box<membership::join::Args>),
    /// Remove what `join` made
    Leave(Box<membership::leave::Args>),
    /// Write a kubeconfig with which a user of the hub reads the gateway
    Kubeconfig(Box<reader::Args>),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    /// Whether it ends by itself and has no deadline. Such a command says little, and waits for
    /// the reader of stderr rather than lose any of it.
    fn is_one_shot(&self) -> bool {
        match self {
            Self::Serve(_) | Self::Run(_) => false,
            Self::Watch(args) => args.is_one_shot(),
            Self::Query(_)
            | Self::Join(_)
            | Self::Leave(_)
            | Self::Kubeconfig(_)
            | Self::Crds
            | Self::Completions(_) => true,
        }
    }

    /// How long it may take to end after a signal.
    fn grace(&self) -> Duration {
        match self {
            // These have `--drain-timeout`, and never wait for their output.
            Self::Serve(_) | Self::Run(_) => Duration::MAX,
            _ => STOP_TIMEOUT,
        }
    }

    /// Runs until it is done, or until `shutdown` is cancelled by a signal.
    async fn run(self, shutdown: CancellationToken) -> Result<Exit> {
        match self {
            Self::Watch(args) => watch::run(*args, shutdown).await,
            Self::Query(args) => query::run(*args, shutdown).await,
            Self::Serve(args) => serve::run(*args, shutdown).await,
            Self::Run(args) => run::run(*args, shutdown).await,
            Self::Join(args) => membership::join::run(*args, shutdown).await,
            Self::Leave(args) => membership::leave::run(*args, shutdown).await,
            Self::Kubeconfig(args) => reader::run(*args, shutdown).await,
            Self::Crds => crds::run(),
            Self::Completions(args) => completions::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, logging } = Cli::parse();
    let exit = execute(command, &logging).unwrap_or_else(|error| {
        // The queue of stderr may be the very thing that has failed to start.
        let _ = writeln!(io::stderr(), "error: {error:#}");
        Exit::Failure
    });
    exit.into()
}

/// Fails only if the command cannot be started. The command's own error goes to the log.
fn execute(command: Command, logging: &logging::Args) -> Result<Exit> {
    terminal::start().context("cannot start the log's thread")?;
    logging.init();
    install_tls_provider();
    open_files::raise_limit();
    let runtime = Runtime::new().context("cannot start the runtime")?;
    runtime.spawn(memory::keep_returning());
    let exit = runtime.block_on(async {
        let shutdown = signals::shutdown(command.grace())?;
        let mut patience = FLUSH_PATIENCE;
        if command.is_one_shot() {
            STDERR.lift_limit();
            patience = Duration::MAX;
        }
        let outcome = command.run(shutdown.clone()).await;
        STDERR.lift_limit();
        let exit = exit::conclude(outcome, logging.format);
        tokio::select! {
            _ = spawn_blocking(move || STDERR.flush(patience)) => {}
            () = async { shutdown.cancelled().await; sleep(FLUSH_TIMEOUT).await } => {}
        }
        Ok(exit)
    });
    // A line that is being written may finish, but a full pipe must not prevent the exit.
    runtime.shutdown_timeout(FLUSH_TIMEOUT);
    exit
}

fn tls_provider() -> Result<&'static Arc<CryptoProvider>> {
    CryptoProvider::get_default().context("there is no TLS provider")
}

fn install_tls_provider() {
    // This fails only if there is a provider already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
