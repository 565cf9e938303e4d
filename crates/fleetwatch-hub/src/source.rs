//! Sources of members. Each inventory is a [`Format`], and one [`Follower`] runs any of them.

mod access;
mod any_case;
mod argocd;
mod cluster_api;
mod cluster_profile;
mod follower;
mod karmada;
mod member_cluster;
mod prerequisite;
mod secret;
mod vault;

use std::{collections::BTreeSet, sync::Arc};

use fleetwatch::{ClusterRegistry, Connection, Error, Member, Object, Watch};
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;

pub use self::cluster_profile::AccessProviders;
use self::{follower::Follower, vault::Secrets};
use crate::{Feed, Hub, Inventory};

/// How one inventory is read. Everything here is a decision alone, without I/O.
trait Format: Send + Sync {
    /// The objects that each stand for a cluster.
    fn entries(&self, hub: &Hub) -> Watch;

    /// The namespaces whose Secrets an entry may name. With none, no Secret is watched.
    fn secret_namespaces(&self, hub: &Hub) -> BTreeSet<String> {
        hub.namespaces()
    }

    /// The member that `entry` stands for. The follower adds the entry's labels, origin and age.
    ///
    /// Where only the credentials are at fault, give the member a
    /// [`Connection::unusable`](fleetwatch::Connection::unusable), so that it shows as a cluster
    /// without data. An error is for an entry that names no member.
    fn member(&self, entry: &Object, secrets: &Secrets<'_>, hub: &Hub) -> Result<Member, Error>;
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
fn labelled_secrets(hub: &Hub, selector: &'static str) -> Watch {
    let all = Watch::of::<Secret>().namespaces(hub.namespaces());
    all.labels(selector).expect("the selector is a well-formed constant")
}

pub(crate) fn start(hub: &Hub, inventory: Inventory, registry: &ClusterRegistry) -> Feed {
    let format: &'static dyn Format = match inventory {
        Inventory::MemberCluster => &member_cluster::MemberClusters,
        Inventory::Secret => &secret::KubeconfigSecrets,
        Inventory::ClusterApi => &cluster_api::ClusterApi,
        Inventory::Karmada => &karmada::Karmada,
        Inventory::ArgoCd => &argocd::ArgoCd,
        Inventory::ClusterProfile => &cluster_profile::ClusterProfiles,
    };
    let (applied, feed) = watch::channel(Arc::default());
    let hub = hub.clone();
    registry.feed(inventory.name(), |source| async move {
        let entries = format.entries(&hub);
        if prerequisite::served(hub.manager(), entries.resource(), &source).await {
            Follower::new(hub, format, source, applied).run().await;
        }
    });
    Feed::new(feed)
}
