//! One object, read with plain GETs and cached for a time.

mod notifier;
mod request;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::notifier::Change;
use self::{
    notifier::{Notifier, Part},
    request::Address,
};
use super::transport::{self, Epoch};
use crate::{Error, InformerManager, Object, Reason, ResourceName, connect::SingleFlight};

/// One object, read with plain GETs and cached for a TTL. It is for when a watch is too much, as
/// on every node of a cluster, or is not permitted.
///
/// ```
/// use std::time::Duration;
///
/// use fleetwatch::{InformerManager, ResourceName, k8s_openapi::api::core::v1::Node};
///
/// # async fn example(manager: InformerManager) -> Result<(), fleetwatch::Error> {
/// let node = manager.fetcher(ResourceName::of::<Node>(), None, "node-1", Duration::from_secs(30));
/// node.on_spec_change("log", |change| async move { println!("now {:?}", change.new) })?;
/// match node.get().await?.object() {
///     Some(node) => println!("in zone {:?}", node.label("topology.kubernetes.io/zone")),
///     None => println!("no such node"),
/// }
/// # Ok(())
/// # }
/// ```
///
/// It sends nothing by itself: only a [`get`](Self::get) refreshes it.
///
/// # Ordering
///
/// There is one request at a time. Each notifier is called in the background, once at a time, with
/// the changes in order. `get` does not wait for notifiers, so they may call any method of the
/// fetcher. Changes that a slow notifier has not taken yet merge into one. A call that panics is
/// logged and [counted](crate::Stats::handler_panics), and the next change is delivered.
///
/// # Cancellation and drop
///
/// Dropping a `get` leaves its request running, for other callers and for the next one. Dropping
/// the last clone, or stopping the manager, cancels the request and the notifiers. A notifier that
/// holds a clone keeps the fetcher, and so its manager, alive until it is removed.
#[derive(Clone)]
pub struct Fetcher(Arc<FetcherInner>);

struct FetcherInner {
    address: Arc<Address>,
    ttl: Duration,
    flight: SingleFlight<Fetched>,
    /// The last good value, which notifiers follow.
    latest: watch::Sender<Option<Object>>,
    /// Dropping a guard ends its notifier after the call in progress.
    notifiers: Mutex<BTreeMap<String, DropGuard>>,
    dropped: CancellationToken,
}

/// What a [`Fetcher`] knows of its object.
#[derive(Clone, Debug)]
pub struct Fetched {
    object: Option<Object>,
    error: Option<Error>,
    epoch: Epoch,
}

impl InformerManager {
    /// A fetcher of one object, whose answers are good for `ttl`. A cluster-scoped resource ignores
    /// `namespace`. Only clones of the fetcher share its cache.
    pub fn fetcher(
        &self,
        resource: impl Into<ResourceName>,
        namespace: Option<&str>,
        name: &str,
        ttl: Duration,
    ) -> Fetcher {
        let address = Address {
            manager: self.clone(),
            resource: resource.into(),
            namespace: namespace.filter(|namespace| !namespace.is_empty()).map(str::to_owned),
            name: name.to_owned(),
        };
        let (flight, latest, notifiers, dropped) = Default::default();
        Fetcher(Arc::new(FetcherInner {
            address: address.into(),
            ttl,
            flight,
            latest,
            notifiers,
            dropped,
        }))
    }
}

impl Fetcher {
    /// The object, from a request that ended less than the TTL ago or else from a new one, which
    /// concurrent callers share. A request has 30 s. If it fails, the last good value is returned
    /// [marked stale](Fetched::is_stale), and the next attempt also waits for the TTL.
    ///
    /// When another cluster is found to answer under the member's name, the old one's value is
    /// forgotten at once.
    ///
    /// # Errors
    ///
    /// Why the request failed, if there has never been a good value from this cluster.
    /// [`Reason::Stopped`] once the manager has stopped.
    pub async fn get(&self) -> Result<Fetched, Error> {
        let FetcherInner { address, ttl, flight, latest, .. } = &*self.0;
        if address.manager.is_stopped() {
            return Err(transport::stopped());
        }
        let start = |previous| refresh(Arc::clone(address), previous, latest.clone());
        let tasks = &address.manager.running().host.tasks;
        let fetched = flight.get(tasks, |last| last.finished.elapsed() < *ttl, start).await?;
        if fetched.epoch == address.manager.running().transport.epoch() {
            return Ok(fetched);
        }
        flight.get(tasks, |_| false, start).await
    }

    /// Calls `notifier` when a refresh finds a change outside the status: in the spec, the
    /// metadata or any other field. A new `resourceVersion` or `generation` alone is none. An
    /// object that goes or appears, also at the first refresh, has changed.
    ///
    /// # Errors
    ///
    /// [`Reason::Conflict`] if a notifier of either kind has this name.
    pub fn on_spec_change<F>(
        &self,
        name: &str,
        notifier: impl FnMut(Change) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.register(name, Part::Spec, notifier)
    }

    /// Calls `notifier` when a refresh finds another status. An absent object has none.
    ///
    /// # Errors
    ///
    /// [`Reason::Conflict`] if a notifier of either kind has this name.
    pub fn on_status_change<F>(
        &self,
        name: &str,
        notifier: impl FnMut(Change) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.register(name, Part::Status, notifier)
    }

    /// Removes a notifier. A call in progress may finish.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`] if no notifier has this name.
    pub fn remove_notifier(&self, name: &str) -> Result<(), Error> {
        let removed = self.0.notifiers.lock().remove(name);
        removed
            .map(drop)
            .ok_or_else(|| Error::invalid_input(format!("no notifier is named {name:?}")))
    }

    fn register<F>(
        &self,
        name: &str,
        part: Part,
        mut call: impl FnMut(Change) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let FetcherInner { address, latest, notifiers, dropped, .. } = &*self.0;
        let removed = CancellationToken::new();
        match notifiers.lock().entry(name.to_owned()) {
            Entry::Vacant(free) => free.insert(removed.clone().drop_guard()),
            Entry::Occupied(_) => {
                let message = format!("a notifier named {name:?} is already registered");
                return Err(Error::new(Reason::Conflict, message));
            }
        };
        let host = &address.manager.running().host;
        let notifier = Notifier {
            name: name.to_owned(),
            part,
            call: Box::new(move |change| call(change).boxed()),
            counters: Arc::clone(&host.context.counters),
        };
        let task = notifier.follow(latest.subscribe(), removed);
        host.tasks.spawn(dropped.clone().run_until_cancelled_owned(task).map(drop));
        Ok(())
    }
}

async fn refresh(
    address: Arc<Address>,
    previous: Option<Fetched>,
    latest: watch::Sender<Option<Object>>,
) -> Result<Fetched, Error> {
    let answer = tokio::select! {
        biased;
        () = address.manager.stopped() => return Err(transport::stopped()),
        answer = address.get() => answer,
    };
    let epoch = address.manager.running().transport.epoch();
    let (object, epoch) = match (answer, previous.filter(|previous| previous.epoch == epoch)) {
        (Ok(answer), _) => answer,
        // The resource has been removed, and its objects with it.
        (Err(error), Some(_)) if error.reason() == Reason::NotServed => (None, epoch),
        (Err(error), Some(previous)) => return Ok(Fetched { error: Some(error), ..previous }),
        (Err(error), None) => return Err(error),
    };
    latest.send_replace(object.clone());
    Ok(Fetched { object, error: None, epoch })
}

impl Drop for FetcherInner {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("address", &self.0.address).finish_non_exhaustive()
    }
}

impl Fetched {
    /// The object, without `managedFields`; `None` if the server said that it does not exist.
    pub fn object(&self) -> Option<&Object> {
        self.object.as_ref()
    }

    /// Whether the last request failed, so that this is an earlier answer.
    pub fn is_stale(&self) -> bool {
        self.error.is_some()
    }

    /// Why it is stale.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}
