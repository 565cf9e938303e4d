//! The fleet of `watch`, `query` and `serve`: resources and kubeconfigs that the command line names.

pub(crate) mod clusters;
mod scope;

use std::path::Path;

use anyhow::{Result, bail};
use fleetwatch::{
    ClusterRegistry, ClusterSelector, Federation, Informer, Options, ResourceName, Watch, WatchSet,
};
use futures::StreamExt;

use crate::{open_files::Shares, units};

/// The built-in members of kubectl's category `all`.
const ALL: [&str; 10] = [
    "pods",
    "replicationcontrollers",
    "services",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "horizontalpodautoscalers.autoscaling",
    "cronjobs.batch",
    "jobs.batch",
];

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// What to cache, as kubectl spells it: pods, deploy,svc or deployments.v1.apps
    #[arg(value_name = "RESOURCE", required = true, value_delimiter = ',')]
    resources: Vec<ResourceName>,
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
}

/// Running caches.
#[derive(Debug)]
pub(crate) struct Fleet {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
}

impl Limits {
    pub(crate) fn options(&self) -> Options {
        Options::default()
            .max_member_bytes(self.max_member_bytes)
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
        set.declare((), watches, ClusterSelector::all())?;
        kubeconfigs.feed(&registry);

        let mut changes = registry.changes();
        while changes.next().await.is_some() && !registry.is_loaded() {}
        if registry.members().is_empty() && !(patient && clusters.names_directory()) {
            let causes: String = registry.problems().iter().map(|p| format!("\n  {p}")).collect();
            bail!("there is no cluster to watch; name a kubeconfig with --kubeconfig{causes}");
        }
        Ok(Self { registry, informer: set.all() })
    }
}

impl Args {
    /// As [`Fleet::start`].
    pub(crate) async fn start(&self, options: Options, patient: bool) -> Result<Fleet> {
        Fleet::start(&self.clusters, self.watches()?, options, patient).await
    }

    /// Whether `file`, once it exists, would be read as a kubeconfig.
    pub(crate) fn reads(&self, file: &Path) -> bool {
        self.clusters.reads(file)
    }

    fn watches(&self) -> Result<Vec<Watch>> {
        let mut watches = Vec::new();
        for resource in &self.resources {
            if resource.to_string() == "all" {
                watches.extend(ALL.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?);
            } else {
                watches.push(Watch::new(resource.clone()));
            }
        }
        watches.into_iter().map(|watch| self.scope.apply(watch)).collect()
    }
}
