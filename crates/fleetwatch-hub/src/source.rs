//! Sources of members. Each inventory is a [`Format`], and one [`Follower`] runs any of them.

mod follower;
mod member_cluster;
mod secrets;

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use fleetwatch::{ClusterRegistry, Error, Member, Object, Reason, Watch};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;

use self::{follower::Follower, secrets::Secrets};
use crate::Hub;

/// A way in which a hub lists clusters. It is parsed from, and shown as, its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Inventory {
    /// `member-cluster`: Fleetwatch's own [`MemberCluster`](crate::MemberCluster) objects.
    MemberCluster,
}

impl Inventory {
    /// Every inventory.
    pub const ALL: &[Self] = &[Self::MemberCluster];

    /// Its name, as `cluster-manager run --source` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemberCluster => "member-cluster",
        }
    }

    fn format(self) -> &'static dyn Format {
        match self {
            Self::MemberCluster => &member_cluster::MemberClusters,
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
