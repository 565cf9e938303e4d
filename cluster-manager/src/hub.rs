//! The arguments that name the hub.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use fleetwatch::Connection;
use fleetwatch_hub::Hub;

use crate::names::namespace;

const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Hub")]
pub(crate) struct Args {
    /// The hub's kubeconfig [default: as kubectl, then the pod's own cluster]
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<PathBuf>,
    /// The hub's context in that kubeconfig [default: the current one]
    #[arg(long, value_name = "CONTEXT")]
    hub_context: Option<String>,
    /// The namespace of the members' Secrets and of the Lease [default: the pod's own, else
    /// fleetwatch-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    hub_namespace: Option<String>,
}

impl Args {
    pub(crate) async fn connection(&self) -> Result<Connection> {
        Connection::infer(self.hub_kubeconfig.as_deref(), self.hub_context.as_deref())
            .await
            .context("cannot find the hub (see --hub-kubeconfig and --hub-context)")
    }

    pub(crate) fn namespace(&self) -> String {
        let named = self.hub_namespace.clone().or_else(pod_namespace);
        named.unwrap_or_else(|| Hub::DEFAULT_NAMESPACE.to_owned())
    }
}

fn pod_namespace() -> Option<String> {
    env::var_os("KUBERNETES_SERVICE_HOST").filter(|host| !host.is_empty())?;
    let from_file = || namespace(fs::read_to_string(POD_NAMESPACE_FILE).ok()?.trim()).ok();
    env::var("POD_NAMESPACE").ok().and_then(|name| namespace(&name).ok()).or_else(from_file)
}
