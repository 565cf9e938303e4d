//! The flags that say where the hub lists the members.

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fleetwatch::{ClusterRegistry, LabelSelector};
use fleetwatch_hub::{Feed, Hub, Inventory};

use crate::names;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Where the hub lists the members; of two that list one name, the first wins. Repeatable
    #[arg(long = "source", value_name = "SOURCE", value_parser = inventory())]
    #[arg(default_value = Inventory::MemberCluster.name())]
    sources: Vec<Inventory>,
    /// Another namespace in which other tools' inventories and their Secrets are read. Repeatable
    #[arg(long = "source-namespace", value_name = "NAMESPACE", value_parser = names::namespace)]
    source_namespaces: Vec<String>,
    /// The labels of the Secrets of `--source secret` [default: multicluster-runtime's]
    #[arg(long, value_name = "SELECTOR")]
    secret_selector: Option<LabelSelector>,
    /// The key of their kubeconfig. Of several, the first that a Secret has [default: kubeconfig]
    #[arg(long = "secret-key", value_name = "KEY", value_delimiter = ',')]
    secret_keys: Vec<String>,
    /// The ManagedServiceAccount of `--source ocm` [default: fleetwatch]
    #[arg(long, value_name = "NAME", value_parser = names::account)]
    ocm_account: Option<String>,
}

fn inventory() -> impl TypedValueParser<Value = Inventory> {
    let names = Inventory::ALL.iter().map(|inventory| inventory.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Inventory>())
}

impl Args {
    /// Refuses a setting of a source that is not read, since it would be ignored in silence.
    pub(super) fn check(&self) -> Result<()> {
        for (flag, is_given, source) in [
            ("--secret-selector", self.secret_selector.is_some(), Inventory::Secret),
            ("--secret-key", !self.secret_keys.is_empty(), Inventory::Secret),
            ("--ocm-account", self.ocm_account.is_some(), Inventory::Ocm),
        ] {
            let is_read = self.sources.contains(&source);
            ensure!(is_read || !is_given, "{flag} takes --source {}", source.name());
        }
        Ok(())
    }

    pub(super) fn configure(&self, hub: Hub) -> Hub {
        let mut hub = hub.source_namespaces(&self.source_namespaces).secret_keys(&self.secret_keys);
        if let Some(selector) = &self.secret_selector {
            hub = hub.secret_selector(selector.clone());
        }
        if let Some(account) = &self.ocm_account {
            hub = hub.ocm_account(account);
        }
        hub
    }

    /// Starts each source once. Returns the feed of the MemberClusters, if they are read.
    pub(super) fn feed(&self, hub: &Hub, registry: &ClusterRegistry) -> Option<Feed> {
        let mut member_clusters = None;
        for (at, &inventory) in self.sources.iter().enumerate() {
            if !self.sources[..at].contains(&inventory) {
                let feed = hub.feed(inventory, registry);
                member_clusters =
                    member_clusters.or((inventory == Inventory::MemberCluster).then_some(feed));
            }
        }
        member_clusters
    }
}
