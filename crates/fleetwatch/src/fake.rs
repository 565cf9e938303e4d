//! An API server in memory, for tests.

mod apply;
mod definition;
mod discovery;
mod failure;
mod feed;
mod request;
mod server;
mod store;
mod validation;
mod write;

use std::{
    any::TypeId,
    fmt,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use kube::{
    Client,
    core::{ApiResource, NamespaceResourceScope, Status},
};

use self::{definition::Definition, server::Server};
use crate::{Connection, Member};

/// A Kubernetes API server in memory, for testing controllers. Needs the feature `test-util`.
///
/// ```
/// use fleetwatch::{FakeCluster, InformerManager, Options, Wait, Watch};
/// use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, kube::Api};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = FakeCluster::new();
/// let mut settings = ConfigMap::default();
/// settings.metadata.name = Some("settings".into());
/// Api::default_namespaced(cluster.client()).create(&Default::default(), &settings).await?;
///
/// let manager = InformerManager::new(cluster.member("eu-1"), Options::default());
/// let maps = manager.informer(Watch::of::<ConfigMap>());
/// assert!(maps.wait_synced(Wait::synced()).await.is_synced());
/// assert!(maps.find("eu-1", Some("default"), "settings").found().is_some());
/// # Ok(())
/// # }
/// ```
///
/// Informers and clients talk to it as to any server, but without sockets, so it also runs on
/// tokio's paused time. Clones are the same cluster.
///
/// # What it models
///
/// - Discovery, and the common built-in resources. Creating a CustomResourceDefinition with one
///   served version adds its resource, and deleting it removes the resource and its objects.
/// - Get, paged and streaming lists, and watches that resume; whole or metadata only.
/// - Label selectors, and field selectors on names, namespaces, a pod's `spec.nodeName` and
///   `status.phase`, and a Secret's `type`.
/// - Create, replace, merge patch, JSON patch and delete, with `resourceVersion` conflicts,
///   preconditions, `generateName`, `generation`, finalizers and the `status` subresource.
/// - Server-side apply, with its conflicts and its removal of fields. Finalizers and owner references
///   merge by item, and any other list is one value. Objects show no `managedFields`.
/// - The rules for names and labels, and the dropping of empty maps from built-in kinds.
/// - A Secret's `stringData`, which is stored as `data`.
/// - Namespaces, which must exist before their objects. `default` and `kube-system` do.
///
/// Any other request, such as a strategic merge patch or a dry run, gets a 400 that names it. Objects
/// are neither defaulted nor checked against a schema. No controller runs, so nothing collects
/// garbage, and a deleted pod goes at once.
///
/// # Ordering, cancellation and drop
///
/// Each write takes effect in one step, and is queued for every watch before it is answered. A
/// request that is cancelled has happened wholly or not at all. The cluster lives until its last
/// clone, client and connection are dropped.
#[derive(Clone)]
pub struct FakeCluster {
    server: Arc<Server>,
    connection: Arc<OnceLock<Connection>>,
}

impl FakeCluster {
    /// A cluster that holds only the namespaces `default` and `kube-system`.
    pub fn new() -> Self {
        Self { server: Arc::new(Server::new()), connection: Arc::default() }
    }

    /// Also serves the resource of `K`, with a `status` subresource, unless it already does.
    ///
    /// This is for setting up. While informers run, create a CustomResourceDefinition instead.
    #[must_use]
    pub fn with<K>(self) -> Self
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
    {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        self.server.store().serve(Definition::of_type(&ApiResource::erase::<K>(&()), namespaced));
        self
    }

    /// A client for the test itself. It works even while the cluster is
    /// [unreachable](Self::set_reachable) for its members.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> Client {
        self.server.direct_client()
    }

    /// The way to this cluster for the code under test. Every call gives an equal connection.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn connection(&self) -> Connection {
        self.connection.get_or_init(|| Connection::from_client(self.server.remote_client())).clone()
    }

    /// A member with this cluster's [`connection`](Self::connection).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn member(&self, name: &str) -> Member {
        Member::new(name, self.connection())
    }

    /// Cuts or restores the [`connection`](Self::connection). While it is cut, its open watches
    /// break and its requests fail at once.
    pub fn set_reachable(&self, reachable: bool) {
        self.server.set_reachable(reachable);
    }

    /// Makes the writes of the [`connection`](Self::connection) hang, as a webhook can, or lets them go
    /// on. Reads and watches are not affected.
    pub fn hang_writes(&self, hangs: bool) {
        self.server.admission.send_modify(|admission| admission.hangs = hangs);
    }

    /// Answers the writes of the [`connection`](Self::connection) with `status`, until that is `None`.
    pub fn refuse_writes(&self, status: Option<Status>) {
        self.server.admission.send_modify(|admission| admission.refusal = status.map(Box::new));
    }

    /// How many writes the [`connection`](Self::connection) has sent, whatever became of them.
    pub fn writes(&self) -> u64 {
        self.server.writes.load(Relaxed)
    }

    /// Forgets the history of changes. A watch or a paged list that resumes from before this gets
    /// 410, so an informer has to list again. Open watches carry on.
    pub fn compact(&self) {
        self.server.store().compact();
    }
}

impl Default for FakeCluster {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FakeCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeCluster").finish_non_exhaustive()
    }
}
