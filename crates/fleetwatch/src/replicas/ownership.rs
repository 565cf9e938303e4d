//! Members divided among the replicas.
//!
//! Each replica renews one Lease of its own, its `heartbeat`. Rendezvous hashing over the live
//! replicas says who *should* own a member. Who *does* own it is in the member's claim: a Lease that
//! is written only when the member changes hands, and is valid while its holder's own Lease is.
//!
//! What it owns goes into `context::fence`, which every member's client asks before each write.
//!
//! The `coordinator` follows the hub's Leases in a `directory`, and asks `plan` for each next step.

mod coordinator;
mod directory;
mod heartbeat;
mod plan;
mod records;
mod requests;

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::stream::BoxStream;
use parking_lot::RwLock;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{coordinator::Coordinator, directory::Directory};
use super::leases::{LeaseClient, Timing};
use crate::{
    ClusterRegistry, Error, Reason,
    context::{Fence, Tasks},
};

/// A replica's share of a registry's members, from [`Replica::divide`](crate::Replica::divide).
///
/// ```
/// use fleetwatch::{ClusterRegistry, Federation, InformerManager, Replica};
///
/// # async fn example(hub: InformerManager, registry: ClusterRegistry) -> Result<(), fleetwatch::Error> {
/// let ownership = Replica::new(&hub, "placement-system", "placement").divide(&registry)?;
/// // This caches the pods of this replica's members alone.
/// let pods = Federation::new(registry).informer("pods".parse()?);
/// # let shutdown = async {};
/// shutdown.await;
/// ownership.leave().await;
/// # Ok(())
/// # }
/// ```
///
/// It needs the rights `get`, `list`, `watch`, `create`, `update` and `delete` on Leases in its
/// namespace. Every member stays in the registry, and the registry's informers, reconcilers and
/// clients follow the division by themselves:
///
/// | The member is | Caches | Reconcilers | Clients |
/// |---|---|---|---|
/// | Owned | Run | Run its keys | Read and write |
/// | Cached as a [copy](crate::Replica::copies), or about to be taken over | Run | Drop its keys | Only read |
/// | Another replica's | Are empty, and [say so](crate::CacheStatus::is_not_owned) | Drop its keys | Fail with [`Reason::NotOwned`] |
///
/// So a lookup in another replica's member is [`Unknown`](crate::Lookup::Unknown), and objects that
/// move away are [`Unwatched`](crate::DeleteCause::Unwatched). Wait for
/// [`Wait::settled`](crate::Wait::settled), since the whole fleet is never synced in one replica.
///
/// # Ordering
///
/// Two replicas never both start writes to one member. An owner's runs and writes are cancelled
/// before another replica can take over, even if its process was paused or has lost the hub. A
/// write that it has already sent can still land later.
///
/// # Cancellation and drop
///
/// Clones are the same replica. Dropping the last one stops its runs and writes, and leaves its
/// Lease to run out. [`leave`](Self::leave) hands the members over without that wait.
#[derive(Clone)]
#[must_use = "dropping it gives up the members"]
pub struct Ownership(Arc<Running>);

struct Running {
    name: String,
    address: Option<String>,
    fence: Arc<Fence>,
    tasks: Tasks,
    retention: Retention,
    directory: Arc<RwLock<Directory>>,
    leaving: CancellationToken,
    ended: CancellationToken,
    _coordinator: AbortOnDropHandle<()>,
}

/// Tells whether a member's caches are still needed here, given the replicas that should have them.
type Retention = Arc<RwLock<Option<Arc<dyn Fn(&str, &[&str]) -> bool + Send + Sync>>>>;

pub(super) struct Settings {
    pub(super) client: LeaseClient,
    pub(super) group: String,
    pub(super) name: String,
    pub(super) address: Option<String>,
    pub(super) copies: usize,
    pub(super) timing: Timing,
}

impl Ownership {
    pub(super) fn start(registry: &ClusterRegistry, settings: Settings) -> Result<Self, Error> {
        let host = &registry.fleet().host;
        if Arc::ptr_eq(&settings.client.hub().running().host.context, &host.context) {
            return Err(Error::invalid_input(
                "the hub is a member of the registry to divide; give it an InformerManager of its own",
            ));
        }
        let (name, fence) = (settings.name.clone(), Arc::clone(&host.context.fence));
        if !fence.enforce() {
            return Err(Error::new(Reason::Conflict, "the registry is divided already"));
        }
        let (leaving, ended) = (CancellationToken::new(), CancellationToken::new());
        let (address, tasks, retention) =
            (settings.address.clone(), host.tasks.clone(), Retention::default());
        let coordinator =
            Coordinator::new(registry, settings, Arc::clone(&retention), leaving.clone())?;
        let (directory, has_ended) = (coordinator.directory(), ended.clone().drop_guard());
        let task = host.tasks.spawn(async move {
            let _has_ended = has_ended;
            coordinator.run().await;
        });
        let _coordinator = AbortOnDropHandle::new(task);
        Ok(Self(Arc::new(Running {
            name,
            address,
            tasks,
            retention,
            fence,
            directory,
            leaving,
            ended,
            _coordinator,
        })))
    }

    /// This replica's [name](crate::Replica::name).
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether this replica owns `member` at this instant.
    pub fn owns(&self, member: &str) -> bool {
        self.0.fence.admits(member)
    }

    /// The members that it owns at this instant.
    pub fn owned(&self) -> BTreeSet<String> {
        self.0.fence.admitted()
    }

    /// The name of the replica that owns `member`, as the hub last showed it.
    pub fn owner(&self, member: &str) -> Option<String> {
        self.0.directory.read().owner(member).map(|replica| replica.name.clone())
    }

    /// Yields the members that this replica may have gained or given up, until the registry stops.
    pub fn changes(&self) -> BoxStream<'static, BTreeSet<String>> {
        self.0.fence.changes(&self.0.tasks)
    }

    /// The [addresses](crate::Replica::address) of the other live replicas, as the hub last showed them.
    pub fn addresses(&self) -> BTreeSet<String> {
        let directory = self.0.directory.read();
        directory.addresses().filter(|own| Some(*own) != self.0.address.as_ref()).cloned().collect()
    }

    /// Keeps the caches of a member that has moved away for as long as `is_needed` says so. It gets
    /// the member's name and the names of the replicas that should cache it, and must not block.
    ///
    /// [`leave`](Self::leave) waits for it too. A later call replaces the function.
    #[doc(hidden)]
    pub fn retain_while(&self, is_needed: impl Fn(&str, &[&str]) -> bool + Send + Sync + 'static) {
        *self.0.retention.write() = Some(Arc::new(is_needed));
    }

    /// Hands its members over to the other replicas, for good.
    ///
    /// It goes on working until each successor has synced, for up to the
    /// [`sync_timeout`](crate::Replica::sync_timeout). Then its runs get the
    /// [`drain_timeout`](crate::Replica::drain_timeout). Call it before you stop reconcilers or the
    /// registry. Dropping this future does not undo it.
    pub async fn leave(&self) {
        self.0.leaving.cancel();
        self.0.ended.cancelled().await;
    }
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ownership").field("name", &self.name()).finish_non_exhaustive()
    }
}
