//! Sources of members. Each inventory is a [`Format`], and one [`InventorySync`] runs any of them.

mod access;
mod any_case;
mod argocd;
mod cluster_api;
mod cluster_profile;
mod entries;
mod findings;
mod karmada;
mod member_cluster;
mod ocm;
mod prerequisite;
mod secret;
mod secret_cache;
mod sync;

use std::collections::BTreeSet;

use fleetwatch::{
    ClusterRegistry, Connection, Error, InformerManager, LabelSelector, Member, Object, Trust,
    Watch,
};
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;

pub use self::cluster_profile::AccessProviders;
use self::{
    secret_cache::{SecretScope, Secrets},
    sync::InventorySync,
};
use crate::{Feed, Inventory, feed::Applied};

/// Where in a hub the sources read, and how far they trust what they find.
#[derive(Clone, Debug)]
pub(crate) struct HubSettings {
    pub(crate) namespace: String,
    pub(crate) source_namespaces: BTreeSet<String>,
    pub(crate) trust: Trust,
    pub(crate) access_providers: AccessProviders,
    /// With `None`, Secrets are selected by multicluster-runtime's label.
    pub(crate) secret_selector: Option<LabelSelector>,
    /// If this is empty, the kubeconfig is read from multicluster-runtime's key.
    pub(crate) secret_keys: Vec<String>,
    pub(crate) ocm_account: String,
}

impl HubSettings {
    pub(crate) fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            source_namespaces: BTreeSet::new(),
            trust: Trust::untrusted(),
            access_providers: AccessProviders::default(),
            secret_selector: None,
            secret_keys: Vec::new(),
            ocm_account: "fleetwatch".to_owned(),
        }
    }

    /// The hub namespace and the source namespaces.
    fn namespaces(&self) -> BTreeSet<String> {
        self.source_namespaces.iter().chain([&self.namespace]).cloned().collect()
    }
}

/// How one inventory is read. Its methods only decide, and do no I/O.
trait Format: Send + Sync {
    /// The objects that each stand for a cluster.
    fn entries(&self, hub: &HubSettings) -> Watch;

    /// The Secrets that an entry may name.
    fn secret_scope(&self, hub: &HubSettings) -> SecretScope {
        SecretScope::Namespaces(hub.namespaces())
    }

    /// The member that `entry` stands for. The caller adds the entry's labels, origin and age.
    ///
    /// Where only the credentials are at fault, give the member a
    /// [`Connection::unusable`](fleetwatch::Connection::unusable), so that it shows as a cluster
    /// without data. An error is for an entry that names no member.
    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error>;
}

/// The member for an entry of another tool, whose name need not be a label value, nor unique.
fn foreign_member(entry: &Object, name: &str, connection: Result<Connection, Error>) -> Member {
    let qualify = entry.field::<String>("/metadata/annotations/fleetwatch.dev~1qualify-name");
    let name = match (entry.namespace(), qualify.ok().flatten().as_deref()) {
        (Some(namespace), Some("true")) => Member::name_for(&format!("{namespace}.{name}")),
        _ => Member::name_for(name),
    };
    Member::new(name, connection.unwrap_or_else(Connection::unusable))
}

/// The Secrets that are entries themselves.
fn labelled_secrets(hub: &HubSettings, selector: LabelSelector) -> Watch {
    Watch::of::<Secret>().namespaces(hub.namespaces()).label_selector(selector)
}

/// The label by which a tool marks its Secrets.
fn marker(selector: &'static str) -> LabelSelector {
    selector.parse().expect("the selector is a well-formed constant")
}

pub(crate) fn start(
    manager: InformerManager,
    hub: HubSettings,
    inventory: Inventory,
    registry: &ClusterRegistry,
) -> Feed {
    let format: &'static dyn Format = match inventory {
        Inventory::MemberCluster => &member_cluster::MemberClusters,
        Inventory::Secret => &secret::KubeconfigSecrets,
        Inventory::ClusterApi => &cluster_api::ClusterApi,
        Inventory::Karmada => &karmada::Karmada,
        Inventory::ArgoCd => &argocd::ArgoCd,
        Inventory::ClusterProfile => &cluster_profile::ClusterProfiles,
        Inventory::Ocm => &ocm::ManagedClusters,
    };
    let (applied, feed) = watch::channel(Applied::default());
    registry.feed(inventory.name(), |source| async move {
        let entries = format.entries(&hub);
        if prerequisite::served(&manager, entries.resource(), &source).await {
            InventorySync::new(&manager, hub, format, source, applied).run().await;
        }
    });
    Feed::new(feed)
}
