//! `cluster-manager run`: the members and the watches come from a hub.
//!
//! Every replica runs the sources and the [`Controller`], which works out the caches and what each
//! object's status should be. The elected one also runs the [`Writer`]. With `--sharded`, it
//! writes only the targets' status, and each member's is written by its owner.

mod controller;
mod outage;
mod policy;
mod prerequisites;
mod reports;
mod sharding;
mod sources;
mod status;
mod targets;
mod writer;

use anyhow::{Context, Result};
use fleetwatch::{ClusterRegistry, Election, Options, Replica};
use fleetwatch_hub::Hub;
use futures::{FutureExt, future::join};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{controller::Controller, reports::Reports, writer::Writer};
use crate::{
    exit::Exit,
    hub,
    remote::Remote,
    serving::{self, Served},
};

const LEASE: &str = "cluster-manager";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    sources: sources::Args,
    #[command(flatten)]
    hub: hub::Args,
    #[command(flatten)]
    policy: policy::Args,
    #[command(flatten)]
    serving: serving::Args,
    /// A Secret in the hub namespace with the certificate of all replicas. An empty one is filled
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert", help_heading = "Serving")]
    tls_secret: Option<String>,
    #[command(flatten)]
    sharding: sharding::Args,
}

pub(crate) async fn run(mut args: Args, shutdown: CancellationToken) -> Result<Exit> {
    args.sources.check()?;
    let options = args.serving.options()?;
    let providers = args.policy.access_providers()?;
    let (trust, connection) = (args.policy.trust()?, args.hub.connection().await?);
    let namespace = args.hub.namespace();
    let hub = Hub::new(connection.clone(), Options::default())
        .access_providers(providers)
        .namespace(&namespace)
        .trust(trust);
    let hub = args.sources.configure(hub);
    tracing::info!(server = connection.server(), namespace, "reading the hub");
    let (manager, registry) = (hub.manager().clone(), ClusterRegistry::new(options));
    let (remote, replica) =
        (Remote::new("hub", &connection), Replica::new(&manager, &namespace, LEASE));
    let read_secrets = async {
        if let Some(name) = &args.tls_secret {
            args.serving.share_certificate(&remote, &namespace, name).await?;
        }
        args.sharding.join(replica.clone(), &registry, &remote, &namespace).await
    };
    let Some(peers) = shutdown.run_until_cancelled(read_secrets).await.transpose()? else {
        return Ok(Exit::Success);
    };
    drop(remote);

    let (member_clusters, reports) =
        (args.sources.feed(&hub, &registry), peers.clone().map(Reports::new));
    let lacking = prerequisites::lacking(&manager, member_clusters.is_some());
    let controller = Controller::new(&hub, &registry, member_clusters, args.policy.policy())
        .sharded(reports.clone());
    let (informer, hold_until) = (controller.informer.clone(), controller.planned().boxed());
    let election = replica.elect()?;
    let writer = Writer::new(&manager, election.identity(), controller.updates());
    let controller = AbortOnDropHandle::new(tokio::spawn(controller.run()));

    // Reviews get sockets of their own, so that a flood of them cannot cost the Lease.
    let hub = Some(serving::Hub { reviews: connection.client(), manager: manager.clone() });
    let sharding = reports
        .as_ref()
        .map(|own| serving::Sharding { peers: own.peers.clone(), routes: own.router() });
    let served = Served {
        registry: registry.clone(),
        informer: informer.clone(),
        hub,
        sharding,
        hold_until,
    };
    // Whatever ends the command also hands over the members and the Lease. It serves until they are handed over.
    let (stopping, handed_over) = (shutdown.child_token(), CancellationToken::new());
    let work = async {
        let _stopping = stopping.drop_guard_ref();
        tokio::select! {
            outcome = serving::serve(&args.serving, served, handed_over.clone()) => outcome,
            error = lacking => Err(error),
            outcome = controller => outcome.context("the controller has failed"),
        }
    };
    let leave = async {
        stopping.cancelled().await;
        if let Some(peers) = peers.filter(|_| shutdown.is_cancelled()) {
            tracing::info!("handing over the members");
            peers.ownership.leave().await;
        }
        handed_over.cancel();
    };
    let write = async {
        stopping.run_until_cancelled(write_status(&election, &writer, reports.as_ref())).await;
        election.resign().await;
    };
    let (outcome, (), ()) = tokio::join!(work, leave, write);
    // The informer outlives this, so that its caches are saved.
    registry.stop().await;
    outcome.map(|()| Exit::Success)
}

async fn write_status(election: &Election, writer: &Writer, reports: Option<&Reports>) {
    let Some(reports) = reports else {
        election.lead(|| writer.run(|_| true)).await;
        return;
    };
    let targets = || join(reports.collect(), writer.run(|update| update.member_name().is_none()));
    let members = writer
        .run(|update| update.member_name().is_some_and(|name| reports.peers.ownership.owns(name)));
    join(election.lead(targets), members).await;
}
