//! Events as callbacks.

use std::{
    fmt,
    future::poll_fn,
    panic::AssertUnwindSafe,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::{JoinSet, coop},
    time::timeout,
};

use super::{
    Cache, Informer, Subscription,
    events::{Filter, Resync},
    host::Detached,
    subscriber::{Replacement, Subscriber},
};
use crate::{Event, Object};

/// How long a detached handler has for the events that are queued when its informer ends.
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_mins(1);

/// A callback for events, with an identity that its clones share.
///
/// ```
/// use fleetwatch::{Event, Handler, Informer};
///
/// # fn example(pods: Informer) {
/// let handler = Handler::new(|event| async move {
///     if let Event::Added(pod) = event {
///         println!("{}", pod.key());
///     }
/// });
/// let registration = pods.register(&handler);
/// # }
/// ```
///
/// However many times it is registered on a cache, directly or through overlapping selections,
/// it is called once for each event. A call that panics is logged and counted, and the next event
/// is delivered.
///
/// # Ordering
///
/// Calls for one cluster are serial, and clusters run concurrently. Events come in the order that
/// [`Events`](crate::Events) describes, and merge as they do there if the handler lags.
///
/// # Cancellation and drop
///
/// A running call is dropped at its next `await` when the handler's last [`Registration`] is.
#[derive(Clone)]
pub struct Handler {
    callback: Callback,
    resync: Duration,
    /// Clones share this, which is what makes them the same handler.
    dispatcher: Arc<Mutex<Weak<Dispatcher>>>,
}

#[derive(Clone)]
struct Callback {
    call: Arc<dyn Fn(Event) -> BoxFuture<'static, ()> + Send + Sync>,
    filter: Filter,
}

/// Lives as long as one of the handler's registrations does.
struct Dispatcher {
    subscriber: Arc<Subscriber>,
    tasks: Mutex<JoinSet<()>>,
    /// Each of the tasks holds a receiver until it ends.
    running: watch::Sender<()>,
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        // An abort takes effect at the next `await`, which a handler need not have.
        self.subscriber.mailbox().discard();
    }
}

impl Handler {
    /// A handler with an identity of its own.
    pub fn new<F>(callback: impl Fn(Event) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let call = Arc::new(move |event| callback(event).boxed());
        let callback = Callback { call, filter: Filter::default() };
        Self { callback, resync: Duration::ZERO, dispatcher: Arc::default() }
    }

    /// A new handler that filters as [`Events::matching`](crate::Events::matching) does.
    #[must_use]
    pub fn matching(mut self, filter: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Self {
        self.callback.filter = self.callback.filter.and(filter);
        Self { dispatcher: Arc::default(), ..self }
    }

    /// A new handler that resyncs as [`Events::resync`](crate::Events::resync) does.
    #[must_use]
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: period, dispatcher: Arc::default(), ..self }
    }

    /// Whether there are caches, and it hears from each of them.
    pub(crate) fn covers(&self, caches: &[Arc<Cache>]) -> bool {
        let dispatcher = self.dispatcher.lock().upgrade();
        dispatcher.is_some_and(|dispatcher| {
            !caches.is_empty()
                && caches.iter().all(|cache| dispatcher.subscriber.is_attached(cache))
        })
    }

    pub(super) fn register(&self, informer: &Informer) -> Registration {
        let host = informer.cache_set.host();
        let mut current = self.dispatcher.lock();
        // A dispatcher whose informers have all ended is used again, since it may still be
        // delivering their deletes. A new one could deliver the adds of a member that has come back
        // before those deletes.
        let dispatcher = current.upgrade().unwrap_or_else(|| {
            let subscriber = Subscriber::new(&host.context, Replacement::AsUpdates);
            Arc::new(Dispatcher {
                subscriber,
                tasks: Mutex::default(),
                running: watch::Sender::new(()),
            })
        });
        *current = Arc::downgrade(&dispatcher);
        drop(current);
        if dispatcher.subscriber.add_cache_set() {
            let subscriber = Arc::clone(&dispatcher.subscriber);
            let task = dispatch(subscriber, self.callback.clone(), self.resync);
            let running = dispatcher.running.subscribe();
            let mut tasks = dispatcher.tasks.lock();
            while tasks.try_join_next().is_some() {}
            tasks.spawn_on(task.map(move |()| drop(running)), &host.tasks.runtime());
        }
        let subscription = Subscription::new(informer, Arc::clone(&dispatcher.subscriber), None);
        Registration { dispatcher, subscription }
    }
}

/// Keeps a [`Handler`] registered, and the informer's caches running.
///
/// Dropping a handler's last registration discards its queued events and cancels its running
/// calls at their next `await`.
#[must_use = "dropping it removes the handler"]
pub struct Registration {
    subscription: Subscription,
    dispatcher: Arc<Dispatcher>,
}

impl Registration {
    /// Keeps the handler, and with it the informer's manager or registry, until that is stopped or
    /// the informer's watch is withdrawn.
    ///
    /// The handler then hears of every object as `Unwatched`, and is dropped. It has a minute for
    /// that, which `stop` does not wait for. Detaching one handler again for the same watch and
    /// clusters keeps nothing more.
    pub fn detach(self) {
        let Informer { cache_set, subject, .. } = &self.subscription.informer;
        let key = (Arc::as_ptr(&self.dispatcher).addr(), subject.clone());
        if cache_set.host().add_detached(key.clone()) {
            // This is not spawned among the host's tasks, because a stop cancels those before the
            // handler has had its last events.
            cache_set.host().tasks.runtime().spawn(self.keep(key));
        }
    }

    async fn keep(self, key: Detached) {
        let Self { subscription, dispatcher } = self;
        let cache_set = &subscription.informer.cache_set;
        cache_set.closed().await;
        cache_set.host().remove_detached(&key);
        drop(subscription);
        // If the handler has another registration, that keeps it running, and there is nothing to
        // wait for.
        if !dispatcher.subscriber.has_cache_sets() {
            let _ = timeout(LAST_EVENTS_TIMEOUT, dispatcher.running.closed()).await;
        }
    }
}

/// Runs a task for each cluster that has events.
async fn dispatch(subscriber: Arc<Subscriber>, callback: Callback, resync: Duration) {
    let (mut lanes, mut resync) = (JoinSet::new(), Resync::every(resync));
    let callback = Arc::new(callback);
    while let Some(cluster) = poll_fn(|cx| {
        resync.drive(&subscriber, cx);
        subscriber.mailbox().poll_claim(cx)
    })
    .await
    {
        while lanes.try_join_next().is_some() {}
        lanes.spawn(drain(Arc::clone(&subscriber), cluster, Arc::clone(&callback)));
        coop::consume_budget().await;
    }
    while lanes.join_next().await.is_some() {}
}

async fn drain(subscriber: Arc<Subscriber>, cluster: Arc<str>, callback: Arc<Callback>) {
    while let Some(delta) = subscriber.mailbox().pop(&cluster) {
        let call = async {
            if let Some(event) = callback.filter.apply(delta) {
                (callback.call)(event).await;
            }
        };
        if AssertUnwindSafe(call).catch_unwind().await.is_err() {
            subscriber.mailbox().counters().handler_panics.fetch_add(1, Relaxed);
            tracing::error!(cluster = &*cluster, "a handler panicked");
        }
        coop::consume_budget().await;
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
