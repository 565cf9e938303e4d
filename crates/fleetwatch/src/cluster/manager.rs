//! The handle on one member.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::{
    StreamExt,
    future::{OptionFuture, ready},
    stream::BoxStream,
};
use http_body_util::BodyExt;
use kube::{Api, Client, api::DynamicObject};

use super::{Discovery, Health, Member, RunningMember, WatchRequest, monitor, saver, transport};
use crate::{
    CacheState, ClusterSelector, Connection, Error, GroupResource, Handler, Informer, Key, Options,
    ResourceInfo, ResourceName, Stats, SyncReport, Wait, Watch,
    connect::Settings,
    context::Context,
    informer::{CacheSet, Host},
};

/// The informers of one cluster, over shared caches and one connection.
///
/// ```no_run
/// use fleetwatch::{Connection, InformerManager, Member, Options, Wait, Watch};
///
/// # async fn example() -> Result<(), fleetwatch::Error> {
/// let member = Member::new("home", Connection::infer(None, None).await?);
/// let manager = InformerManager::new(member, Options::default());
/// let deployments = manager.informer("deploy".parse::<Watch>()?);
/// println!("{}", deployments.wait_synced(Wait::settled()).await);
/// # Ok(())
/// # }
/// ```
///
/// # Ordering
///
/// The events of one cache are in the server's order. There is no order between resources.
///
/// # Cancellation and drop
///
/// Clones are cheap. A manager runs until [`stop`](Self::stop), or until the last clone and the
/// last informer and client that it handed out are dropped. One from a registry instead runs until
/// it leaves or the registry ends, and does not keep the registry running.
///
/// Every `async` method can be cancelled without harm. A `stop` that was polled has taken effect.
///
/// # When another cluster answers
///
/// If the UID of `kube-system` changes, every object is reported as `Unwatched`, the clients
/// handed out so far fail, and the same informers list the new cluster. The UID is checked before
/// any request that follows a broken connection or new credentials, and twice a minute besides.
#[derive(Clone)]
pub struct InformerManager(Arc<ShutdownGuard>);

/// Shuts the member down when the last handle is dropped. Tasks hold the member itself, and never
/// this guard, so they do not keep it running.
struct ShutdownGuard(Arc<RunningMember>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

impl InformerManager {
    /// A manager outside any registry. It returns at once, and connects in the background.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(member: Member, options: Options) -> Self {
        let host = Host::new(Context::new(options));
        let settings = Settings::new(&host.context.options, &host.tasks);
        let manager = Self::start(RunningMember::new(member, host, &settings));
        let running = Arc::clone(manager.running());
        saver::start(&manager.running().host, move || vec![Arc::clone(&running)]);
        manager
    }

    pub(crate) fn start(running: Arc<RunningMember>) -> Self {
        running.host.tasks.spawn(monitor::run(Arc::clone(&running)));
        Self(Arc::new(ShutdownGuard(running)))
    }

    pub(crate) fn running(&self) -> &Arc<RunningMember> {
        &self.0.0
    }

    /// The member's name.
    pub fn name(&self) -> &str {
        &self.running().name
    }

    /// The member's [labels](Member::labels).
    pub fn labels(&self) -> BTreeMap<String, String> {
        self.running().state.lock().member.labels.clone()
    }

    /// One of the member's [annotations](Member::annotation).
    pub fn annotation(&self, key: &str) -> Option<String> {
        self.running().state.lock().member.annotations.get(key).cloned()
    }

    /// The [namespaces](Member::namespaces) that the member is confined to; empty if it is not.
    pub fn namespaces(&self) -> BTreeSet<String> {
        self.running().state.lock().member.namespaces.clone()
    }

    /// The member's [origin](Member::origin).
    pub fn origin(&self) -> String {
        self.running().state.lock().member.origin.clone()
    }

    /// The member's present address and credentials. A [client](Connection::client) made from them
    /// has sockets of its own, and works whoever owns the member. Prefer [`client`](Self::client).
    #[doc(hidden)]
    pub fn connection(&self) -> Connection {
        self.running().state.lock().member.connection.clone()
    }

    /// Starts the caches that `watch` needs, or shares those that run.
    pub fn informer(&self, watch: Watch) -> Informer {
        let request =
            WatchRequest { watch: watch.clone(), cache_set: CacheSet::new(&self.running().host) };
        self.running().update_watches(None, [&request].into_iter(), [].into_iter(), false);
        Informer::new(
            Arc::clone(&request.cache_set),
            Arc::new(InformerGuard { manager: self.clone(), request }),
        )
        .of(ClusterSelector::all(), watch)
    }

    /// Whether the caches of `watch` run and are `Synced` now. This starts nothing.
    pub fn is_synced(&self, watch: &Watch) -> bool {
        let caches = self.running().state.lock().caches_for(watch);
        !caches.is_empty() && caches.iter().all(|cache| cache.state() == CacheState::Synced)
    }

    /// Whether `handler` hears from the caches of `watch`, through any informer.
    pub fn is_registered(&self, watch: &Watch, handler: &Handler) -> bool {
        let caches = self.running().state.lock().caches_for(watch);
        handler.covers(&caches)
    }

    /// The state of each cache that is in use, whichever informer started it.
    pub fn report(&self) -> SyncReport {
        self.running().all.report()
    }

    /// As [`Informer::wait_synced`], for each cache that is in use.
    pub async fn wait_synced(&self, wait: Wait) -> SyncReport {
        self.running().all.wait(wait).await
    }

    /// The counters of event delivery, which a member shares with its registry.
    pub fn stats(&self) -> Stats {
        self.running().host.context.counters.stats(&self.running().host.tasks)
    }

    /// Whether the member answers, and which cluster it is.
    pub fn health(&self) -> Health {
        self.running().health()
    }

    /// Yields at once, and then whenever the member's description, health, discovery, CRDs or cache
    /// states may have changed. Changes that come together are one item. It ends at a stop.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        self.running().host.signal.stream(&self.running().host.tasks)
    }

    /// What the cluster served when it was last asked, if it has answered yet.
    pub fn discovery(&self) -> Option<Discovery> {
        self.running().state.lock().discovery.clone()
    }

    /// Why the last attempt to read discovery failed, if it did.
    pub fn discovery_error(&self) -> Option<Error> {
        self.running().state.lock().discovery_error.clone()
    }

    /// Reads discovery now. Concurrent callers share the requests.
    ///
    /// # Errors
    ///
    /// If the member cannot be reached, refuses, or has been stopped.
    pub async fn discover(&self) -> Result<Discovery, Error> {
        let running = self.running();
        loop {
            tokio::select! {
                biased;
                () = self.stopped() => return Err(transport::stopped()),
                () = running.transport.until_suspended_is(true) => return Err(transport::not_owned()),
                () = running.rounds.answered(running.rounds.ask()) => {}
            }
            let state = running.state.lock();
            match (&state.discovery_error, &state.discovery) {
                (Some(error), _) => return Err(error.clone()),
                (None, Some(discovery)) => return Ok(discovery.clone()),
                // The answer has just been forgotten, along with its cluster.
                (None, None) => {}
            }
        }
    }

    /// Yields the cluster's discovery once it is known, and again after each change.
    ///
    /// While the stream exists a new CRD shows within seconds. It ends at a stop.
    pub fn discovery_changes(&self) -> BoxStream<'static, Discovery> {
        let (watcher, mut last) = (DiscoveryWatcher::new(self.running()), None);
        let changed = move |()| {
            let now = watcher.0.state.lock().discovery.clone();
            ready(now.filter(|now| last.replace(now.clone()).as_ref() != Some(now)))
        };
        self.changes().filter_map(changed).boxed()
    }

    /// A number that rises whenever the CustomResourceDefinition of `resource` may have changed.
    /// To keep a copy of a definition current, note this number before you read the definition, and
    /// compare it after each of the [`changes`](Self::changes).
    ///
    /// The manager watches definitions while it caches a custom resource. If it may not, the number
    /// rises every 30 [discovery intervals](Options::discovery_interval).
    #[doc(hidden)]
    pub fn definition_revision(&self, resource: &GroupResource) -> u64 {
        self.running().definitions.lock().of(&resource.to_string())
    }

    /// Keeps a small text with the member's caches in the [`StateDir`](crate::StateDir), or with
    /// `None` removes it. It is for what a program has read from the cluster, and needs in order to use
    /// restored caches. Without a state folder this does nothing.
    #[doc(hidden)]
    pub fn set_note(&self, key: &str, text: Option<String>) {
        let notes = &mut self.running().state.lock().notes;
        match text.filter(|_| self.running().host.context.folder.is_some()) {
            Some(text) => notes.insert(key.to_owned(), text),
            None => notes.remove(key),
        };
    }

    /// The last [note](Self::set_note) under `key`. Saved notes are there once a cache has been
    /// restored. They are forgotten when another cluster answers.
    #[doc(hidden)]
    pub fn note(&self, key: &str) -> Option<String> {
        self.running().state.lock().notes.get(key).cloned()
    }

    /// A client that shares the member's connection, and goes on working when its credentials or
    /// address change. While the member is down its requests fail at once. Those under way,
    /// watches too, fail when the member is found to be down, is stopped, or is another cluster.
    ///
    /// A request with an `Upgrade` header, or with `Connection: close`, gets a connection of its own.
    ///
    /// Under an [`Ownership`](crate::Ownership) it writes only while this replica owns the member.
    ///
    /// When it gets no answer, its `kube::Error::Service` holds an [`Error`]. Any of its errors
    /// converts to one.
    pub fn client(&self) -> Client {
        let (manager, epoch) = (self.clone(), self.running().transport.epoch());
        let service = tower::service_fn(move |request| {
            let manager = manager.clone();
            async move {
                let response = manager.running().send_for_client(epoch, request).await?;
                // A response that is still being read keeps the manager, and so its socket, alive.
                let hold = move |frame| {
                    let _ = &manager;
                    frame
                };
                Ok::<_, Error>(response.map(|body| body.map_frame(hold)))
            }
        });
        let state = self.running().state.lock();
        let namespace = state.member.connection.namespace().unwrap_or("default").to_owned();
        drop(state);
        let runtime = self.running().host.tasks.runtime();
        let _entered = runtime.enter();
        Client::new(service, namespace)
    }

    /// An API for the collection that `key` is in, at the version in which that is cached, or else
    /// at the one that the cluster prefers. For a typed one, use [`client`](Self::client).
    ///
    /// # Errors
    ///
    /// If the key is another member's, or as [`discover`](Self::discover) and
    /// [`Discovery::resolve`].
    pub async fn api(&self, key: &Key) -> Result<Api<DynamicObject>, Error> {
        if key.cluster() != self.name() {
            return Err(Error::invalid_input(format!(
                "{key} is not in the member {}",
                self.name()
            )));
        }
        let cached = self.running().state.lock().cached_version(key.resource()).cloned();
        let resource = match cached {
            Some(resource) => resource,
            None => self.resolve(&key.resource().clone().into()).await?,
        };
        Ok(match key.namespace().filter(|_| resource.is_namespaced()) {
            Some(namespace) => {
                Api::namespaced_with(self.client(), namespace, &resource.api_resource())
            }
            None => Api::all_with(self.client(), &resource.api_resource()),
        })
    }

    /// The resource that `name` means here. Discovery is read only if the last one lacks it.
    pub(super) async fn resolve(&self, name: &ResourceName) -> Result<ResourceInfo, Error> {
        match self.discovery().and_then(|discovery| discovery.find(name, None).cloned()) {
            Some(resource) => Ok(resource),
            None => self.discover().await?.resolve(name),
        }
    }

    /// Stops every cache and fails every client, for good. Subscribers hear that each object is
    /// `Unwatched`. It returns when the manager's tasks have ended; handlers are not waited for.
    ///
    /// A registry no longer lists a stopped manager, and starts a new one if the member is inserted
    /// again.
    pub async fn stop(&self) {
        let running = self.running();
        // A registry's folder goes on serving its other members.
        let saving =
            running.host.is_root().then(|| saver::finish(&running.host, &[Arc::clone(running)]));
        running.shut_down();
        OptionFuture::from(saving).await;
        running.host.tasks.finished().await;
    }

    /// Whether it has been stopped, or has left its registry.
    pub fn is_stopped(&self) -> bool {
        self.running().host.tasks.is_cancelled()
    }

    /// Completes once [`is_stopped`](Self::is_stopped). It does not keep the manager running.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.running().host.tasks.cancelled()
    }
}

impl fmt::Debug for InformerManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerManager").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Keeps an informer's watch running until it is dropped.
struct InformerGuard {
    manager: InformerManager,
    request: WatchRequest,
}

impl Drop for InformerGuard {
    fn drop(&mut self) {
        self.manager.running().update_watches(
            None,
            [].into_iter(),
            [&self.request].into_iter(),
            false,
        );
    }
}

/// While it exists, the member watches its CRDs and reads discovery after each change.
struct DiscoveryWatcher(Arc<RunningMember>);

impl DiscoveryWatcher {
    fn new(running: &Arc<RunningMember>) -> Self {
        running.discovery_watchers.fetch_add(1, Relaxed);
        running.update_discovery_interest(&running.state.lock());
        Self(Arc::clone(running))
    }
}

impl Drop for DiscoveryWatcher {
    fn drop(&mut self) {
        self.0.discovery_watchers.fetch_sub(1, Relaxed);
        self.0.update_discovery_interest(&self.0.state.lock());
    }
}
