//! The fleet of `watch`, `query` and `serve`: resources and kubeconfigs that the command line names.

pub(crate) mod clusters;
mod resources;
mod scope;

use std::path::Path;

use anyhow::{Result, bail};
use fleetwatch::{
    ClusterRegistry, ClusterSelector, Federation, Informer, Options, SyncReport, Wait, Watch,
    WatchSet,
};
use futures::{FutureExt, StreamExt, future::OptionFuture};
use tokio_util::sync::CancellationToken;

use self::resources::Resource;
use crate::{
    open_files::Shares,
    planner::{Planner, Policy},
    units,
};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// What to cache, as kubectl spells it: pods, deploy,svc or deployments.v1.apps. The
    /// wildcards '*', '*.apps', '*.core' and 'widgets.*' leave out Secrets and Events
    #[arg(value_name = "RESOURCE", required = true, value_delimiter = ',')]
    #[arg(value_parser = resources::parse)]
    resources: Vec<Resource>,
    #[command(flatten)]
    clusters: clusters::Args,
    #[command(flatten)]
    scope: scope::Args,
}

/// The limits on what members may cost.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// The memory that one member's objects may take; past it, its caches stop growing
    #[arg(long, value_name = "SIZE", default_value = "4Gi", value_parser = units::bytes)]
    max_member_bytes: usize,
    /// The encoding to ask members for; custom resources are always read as JSON
    #[arg(long, value_name = "ENCODING", value_enum, default_value_t, help_heading = "Clusters")]
    wire: Wire,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Wire {
    #[default]
    Protobuf,
    Json,
}

/// Running caches.
#[derive(Debug)]
pub(crate) struct Fleet {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
    watches: WatchSet,
    /// Where there are wildcards, as [`Planner::planned`].
    planned: Option<CancellationToken>,
}

impl Limits {
    pub(crate) fn options(&self) -> Options {
        Options::default()
            .max_member_bytes(self.max_member_bytes)
            .protobuf(self.wire == Wire::Protobuf)
            .max_connections(Shares::get().members)
    }
}

impl Fleet {
    /// Reads the kubeconfigs and starts the caches.
    ///
    /// Finding no member is an error, unless `patient` and a directory was named, which may fill.
    pub(crate) async fn start(
        clusters: &clusters::Args,
        watches: Vec<Watch>,
        options: Options,
        patient: bool,
    ) -> Result<Self> {
        let (kubeconfigs, registry) = (clusters.kubeconfigs()?, ClusterRegistry::new(options));
        // In one set, two spellings of a resource share a cache and its events.
        let set = WatchSet::new(Federation::new(registry.clone()));
        set.declare(String::new(), watches, ClusterSelector::all())?;
        kubeconfigs.feed(&registry);

        let mut changes = registry.changes();
        while changes.next().await.is_some() && !registry.is_loaded() {}
        if registry.members().is_empty() && !(patient && clusters.names_directory()) {
            let causes: String = registry.problems().iter().map(|p| format!("\n  {p}")).collect();
            bail!("there is no cluster to watch; name a kubeconfig with --kubeconfig{causes}");
        }
        Ok(Self { registry, informer: set.all(), watches: set, planned: None })
    }

    /// Completes once the informer has a cache for all that the wildcards matched at the start.
    pub(crate) fn planned(&self) -> impl Future<Output = ()> + use<> {
        let planned = self.planned.clone().map(CancellationToken::cancelled_owned);
        OptionFuture::from(planned).map(drop)
    }

    /// Waits until every cache has synced or failed.
    pub(crate) async fn settled(&self) -> SyncReport {
        self.planned().await;
        self.informer.wait_synced(Wait::settled()).await
    }
}

impl Args {
    /// As [`Fleet::start`].
    pub(crate) async fn start(&self, options: Options, patient: bool) -> Result<Fleet> {
        let (watches, wildcards) = resources::split(&self.resources, &self.scope)?;
        let mut fleet = Fleet::start(&self.clusters, watches, options, patient).await?;
        if let Some(target) = wildcards {
            let planner = Planner::new(&fleet.registry, fleet.watches.clone(), Policy::default());
            fleet.planned = Some(planner.planned());
            tokio::spawn(resources::follow_wildcards(fleet.registry.clone(), planner, target));
        }
        Ok(fleet)
    }

    /// Whether `file`, once it exists, would be read as a kubeconfig.
    pub(crate) fn reads(&self, file: &Path) -> bool {
        self.clusters.reads(file)
    }
}
