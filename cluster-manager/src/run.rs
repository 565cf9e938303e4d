//! `cluster-manager run`: the members and the watches come from a hub.
//!
//! Every replica runs the sources and the [`Controller`], which works out the caches and what each
//! object's status should be. The elected one also runs the [`Writer`].

mod controller;
mod outage;
mod policy;
mod prerequisites;
mod sources;
mod status;
mod targets;
mod writer;

use anyhow::{Context, Result};
use fleetwatch::{ClusterRegistry, Options, Replica};
use fleetwatch_hub::Hub;
use futures::FutureExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{controller::Controller, writer::Writer};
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
    if let Some(name) = &args.tls_secret {
        let remote = Remote::new("hub", &connection);
        let share = args.serving.share_certificate(&remote, &namespace, name);
        let Some(shared) = shutdown.run_until_cancelled(share).await else {
            return Ok(Exit::Success);
        };
        shared?;
    }

    let registry = ClusterRegistry::new(options);
    let member_clusters = args.sources.feed(&hub, &registry);
    let manager = hub.manager().clone();
    let lacking = prerequisites::lacking(&manager, member_clusters.is_some());
    let controller = Controller::new(&hub, &registry, member_clusters, args.policy.policy());
    let (informer, hold_until) = (controller.informer.clone(), controller.planned().boxed());
    let election = Replica::new(&manager, &namespace, LEASE).elect()?;
    let writer = Writer::new(&manager, election.identity(), controller.updates());
    let controller = AbortOnDropHandle::new(tokio::spawn(controller.run()));

    // Reviews get sockets of their own, so that a flood of them cannot cost the Lease.
    let hub = Some(serving::Hub { reviews: connection.client(), manager: manager.clone() });
    let served = Served { registry: registry.clone(), informer: informer.clone(), hub, hold_until };
    let serve = serving::serve(&args.serving, served, shutdown.clone());
    // Whatever ends the command also hands over the Lease.
    let resign = shutdown.child_token();
    let work = async {
        let _resign = resign.drop_guard_ref();
        tokio::select! {
            outcome = serve => outcome,
            error = lacking => Err(error),
            outcome = controller => outcome.context("the controller has failed"),
        }
    };
    let write_status = async {
        resign.run_until_cancelled(election.lead(|| writer.run())).await;
        election.resign().await;
    };
    let (outcome, ()) = tokio::join!(work, write_status);
    // The informer outlives this, so that its caches are saved.
    registry.stop().await;
    outcome.map(|()| Exit::Success)
}
