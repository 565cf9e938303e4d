//! Sources of members. Each inventory is a [`Format`], and one [`Follower`] runs any of them.

mod access;
mod argocd;
mod cluster_api;
mod cluster_profile;
mod follower;
mod karmada;
mod member_cluster;
mod secret;
mod secrets;

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use fleetwatch::{ClusterRegistry, Connection, Error, Member, Object, Reason, Watch};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;

pub use self::cluster_profile::AccessProviders;
use self::{follower::Follower, secrets::Secrets};
use crate::Hub;

/// A way in which a hub lists clusters. It is parsed from, and shown as, its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Inventory {
    /// `member-cluster`: Fleetwatch's own [`MemberCluster`](crate::MemberCluster) objects.
    MemberCluster,
    /// `secret`: Secrets with a kubeconfig, labelled for multicluster-runtime.
    Secret,
    /// `cluster-api`: Cluster API's `Cluster` objects, with their administrators' kubeconfigs.
    ClusterApi,
    /// `karmada`: Karmada's `Cluster` objects.
    Karmada,
    /// `argocd`: Argo CD's cluster Secrets.
    ArgoCd,
    /// `cluster-profile`: `ClusterProfile` objects, with [`AccessProviders`] or labelled Secrets.
    ClusterProfile,
}

impl Inventory {
    /// Every inventory.
    pub const ALL: &[Self] = &[
        Self::MemberCluster,
        Self::Secret,
        Self::ClusterApi,
        Self::Karmada,
        Self::ArgoCd,
        Self::ClusterProfile,
    ];

    /// Its name, as `cluster-manager run --source` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemberCluster => "member-cluster",
            Self::Secret => "secret",
            Self::ClusterApi => "cluster-api",
            Self::Karmada => "karmada",
            Self::ArgoCd => "argocd",
            Self::ClusterProfile => "cluster-profile",
        }
    }

    fn format(self) -> &'static dyn Format {
        match self {
            Self::MemberCluster => &member_cluster::MemberClusters,
            Self::Secret => &secret::KubeconfigSecrets,
            Self::ClusterApi => &cluster_api::ClusterApi,
            Self::Karmada => &karmada::Karmada,
            Self::ArgoCd => &argocd::ArgoCd,
            Self::ClusterProfile => &cluster_profile::ClusterProfiles,
        }
    }
}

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

/// Tells how far a source has got. Dropping it does not stop the source.
#[derive(Clone, Debug)]
pub struct Feed(watch::Receiver<Arc<[Object]>>);

impl Feed {
    /// The inventory's objects, each at a version that the registry already reflects.
    ///
    /// The [origin](Member::origin) of an object's member is its kind, a space and its name, with
    /// any namespace and a slash before that.
    pub fn entries(&self) -> Vec<Object> {
        self.0.borrow().to_vec()
    }

    /// Yields at once, and then whenever the entries have changed. It ends when the source does.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let mut entries = self.0.clone();
        entries.mark_changed();
        let next = |mut entries: watch::Receiver<_>| async {
            entries.changed().await.ok().map(|()| ((), entries))
        };
        futures::stream::unfold(entries, next).boxed()
    }
}

pub(crate) fn start(hub: &Hub, inventory: Inventory, registry: &ClusterRegistry) -> Feed {
    let (applied, feed) = watch::channel(Arc::default());
    registry.feed(inventory.name(), |source| {
        Follower::new(hub.clone(), inventory.format(), source, applied).run()
    });
    Feed(feed)
}

impl FromStr for Inventory {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|own| own.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|own| own.name()).collect();
            let message = format!("{name:?} is not a source; choose from {}", known.join(", "));
            Error::new(Reason::InvalidInput, message)
        })
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
