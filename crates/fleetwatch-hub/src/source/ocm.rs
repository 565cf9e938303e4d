//! The `ocm` source: Open Cluster Management's `ManagedCluster` objects.

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetwatch::{Connection, Error, GroupResource, Member, Object, Reason, Watch};
use kube::config::Cluster;
use serde::Deserialize;

use super::{
    Format, HubSettings, SecretScope, Secrets,
    access::{self, invalid},
    foreign_member, marker,
};

/// The add-on puts this on the Secret that it names after a `ManagedServiceAccount`.
const LABEL: &str = "authentication.open-cluster-management.io/is-managed-serviceaccount=true";

pub(super) struct ManagedClusters;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    hub_accepts_client: Option<bool>,
    managed_cluster_client_configs: Option<Vec<ClientConfig>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientConfig {
    #[serde(default)]
    url: String,
    /// PEM, in base64.
    ca_bundle: Option<String>,
}

impl Format for ManagedClusters {
    fn entries(&self, _: &HubSettings) -> Watch {
        Watch::new(GroupResource::new("cluster.open-cluster-management.io", "managedclusters"))
    }

    /// Each cluster has a namespace of its own name, so those are not known beforehand.
    fn secret_scope(&self, hub: &HubSettings) -> SecretScope {
        SecretScope::Named(hub.ocm_account.clone(), marker(LABEL))
    }

    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error> {
        let spec = entry.field::<Spec>("/spec")?.unwrap_or_default();
        if spec.hub_accepts_client != Some(true) {
            let message = "the hub has not accepted it: spec.hubAcceptsClient is not true";
            return Err(Error::new(Reason::NotAllowed, message));
        }
        let mut configs = spec.managed_cluster_client_configs.into_iter().flatten();
        let Some(config) = configs.find(|config| !config.url.is_empty()) else {
            return Err(invalid(
                "it has no url in spec.managedClusterClientConfigs; set externalServerURLs in its \
                 Klusterlet",
            ));
        };
        Ok(foreign_member(entry, entry.name(), connect(entry.name(), config, secrets, hub)))
    }
}

fn connect(
    name: &str,
    config: ClientConfig,
    secrets: &Secrets<'_>,
    hub: &HubSettings,
) -> Result<Connection, Error> {
    let account = &hub.ocm_account;
    let secret = secrets.get(name, account).map_err(|error| match error.reason() {
        Reason::SecretNotFound => Error::new(
            Reason::SecretNotFound,
            format!(
                "no token has been reported; create the ManagedServiceAccount {account:?} in the \
                 namespace {name:?}, and check the managed-serviceaccount add-on"
            ),
        ),
        _ => error,
    })?;
    // The entry's CA is preferred, because it is for the address at which the hub reaches the
    // cluster. The Secret's CA is the one that the cluster's own pods use.
    let authority = config.ca_bundle.filter(|bundle| !bundle.is_empty());
    let cluster = Cluster {
        server: Some(config.url),
        certificate_authority_data: authority
            .or_else(|| secret.get("ca.crt").map(|pem| BASE64_STANDARD.encode(pem))),
        ..Cluster::default()
    };
    access::connection(name, cluster, secret.token_user()?, hub)
}
