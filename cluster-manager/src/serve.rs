//! `cluster-manager serve`.

use anyhow::Result;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::{
    exit::{Exit, Usage},
    fleet::{self, Fleet},
    serving::{self, Served},
};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    serving: serving::Args,
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    if let Some(file) = args.serving.kubeconfig().filter(|file| args.fleet.reads(file)) {
        let message = format!(
            "--write-kubeconfig {} is among the kubeconfigs that are watched, so the gateway \
             would be its own member; write it elsewhere, or name the members with --kubeconfig",
            file.display()
        );
        return Err(Usage(message).into());
    }
    let start = args.fleet.start(args.serving.options()?, true);
    let Some(fleet) = shutdown.run_until_cancelled(start).await else { return Ok(Exit::Success) };
    let fleet = fleet?;
    let (hold_until, Fleet { registry, informer, .. }) = (fleet.planned().boxed(), fleet);
    let served = Served {
        registry: registry.clone(),
        informer: informer.clone(),
        hub: None,
        sharding: None,
        hold_until,
    };
    let outcome = serving::serve(&args.serving, served, shutdown).await;
    // The informer outlives this, so that its caches are saved.
    registry.stop().await;
    outcome.map(|()| Exit::Success)
}
