//! `cluster-manager watch`.

mod json;
mod outcome;
mod printer;
mod table;

use std::{collections::HashSet, pin::pin, time::Duration};

use anyhow::Result;
use fleetwatch::{Event, Events};
use futures::FutureExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use self::printer::{Output, Printer};
use crate::{
    exit::Exit,
    fleet::{self, Fleet},
    progress, terminal, units,
};

/// How long a table waits for its first rows, so that its columns fit them all.
const GATHER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// What to print on stdout
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Exit once every cache has synced or failed
    #[arg(long)]
    until_synced: bool,
    /// Exit after this long, such as 30s, with the status that --until-synced would give
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    limits: fleet::Limits,
}

impl Args {
    /// Whether it ends by itself, and has no deadline.
    pub(crate) fn is_one_shot(&self) -> bool {
        self.until_synced && self.timeout.is_none()
    }
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    let deadline = args.timeout.map(|timeout| Instant::now() + timeout);
    let stopped = if args.until_synced { Exit::Failure } else { Exit::Success };
    let fleet = tokio::select! {
        fleet = args.fleet.start(args.limits.options(), !args.until_synced) => fleet?,
        () = expiry(deadline) => anyhow::bail!("timed out reading the kubeconfigs"),
        () = shutdown.cancelled() => return Ok(stopped),
    };
    let exit = tokio::select! {
        followed = follow(&args, &fleet, deadline) => followed,
        never = progress::show(&fleet.informer) => match never {},
        closed = terminal::closed() => Err(closed.into()),
        // A script that waits for a sync must not take an interruption for one.
        () = shutdown.cancelled() => match args.until_synced {
            true => outcome::exit_status(&fleet, &fleet.informer.report()),
            false => Ok(Exit::Success),
        },
    };
    // This also ends any credential plugin that is still running.
    fleet.registry.stop().await;
    exit
}

/// Prints events until the sync, if that is all that is wanted, or until the deadline.
async fn follow(args: &Args, fleet: &Fleet, deadline: Option<Instant>) -> Result<Exit> {
    let Fleet { registry, informer, .. } = fleet;
    let mut events = informer.events();
    if args.output == Output::Table {
        let until = deadline.into_iter().fold(Instant::now() + GATHER, Instant::min);
        let _ = timeout_at(until, fleet.settled()).await;
    }
    let mut printer = Printer::new(args.output, registry, deadline);
    let mut settled = pin!(fleet.settled().fuse());
    let mut expired = pin!(expiry(deadline));
    let report = loop {
        tokio::select! {
            biased;
            report = &mut settled => {
                if args.until_synced {
                    break report;
                }
                printer.print(take_round(Vec::new(), &mut events)).await?;
                outcome::announce(&report);
            }
            () = &mut expired => break informer.report(),
            Some(batch) = events.next_batch() => printer.print(take_round(batch, &mut events)).await?,
        }
    };
    // Every event that the report accounts for is queued by now.
    printer.print(take_round(Vec::new(), &mut events)).await?;
    if args.until_synced && report.is_synced() {
        outcome::announce(&report);
    }
    outcome::exit_status(fleet, &report)
}

/// Adds all that is queued now. Clusters take turns, so that is done when one comes round again.
fn take_round(mut round: Vec<Event>, events: &mut Events) -> Vec<Event> {
    let mut served = HashSet::new();
    while let Some(batch) = events.next_batch().now_or_never().flatten() {
        let is_first = batch.first().is_some_and(|event| served.insert(event.cluster().to_owned()));
        round.extend(batch);
        if !is_first {
            break;
        }
    }
    round
}

async fn expiry(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
