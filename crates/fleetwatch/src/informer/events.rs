//! Events as a stream.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::Stream;
use tokio::time::{Sleep, sleep};

use super::{Subscription, backlog::Delta, subscriber::Subscriber};
use crate::{DeleteCause, Event, Object};

/// The events of an [`Informer`](crate::Informer), as a [`Stream`].
///
/// ```
/// use futures::StreamExt;
///
/// # async fn example(pods: fleetwatch::Informer) {
/// let mut events = pods.events().matching(|pod| pod.label("app") == Some("web"));
/// while let Some(event) = events.next().await {
///     println!("{event:?}");
/// }
/// # }
/// ```
///
/// # Ordering
///
/// Each cache gives its present objects, then its state, then its changes, with no gap or repeat.
/// One object's events are `Added`, any number of `Updated`, and `Deleted`. There is no order
/// between clusters: they take turns, so a busy one does not delay the others. The stream ends when
/// the manager or registry is stopped, after reporting every object as `Unwatched`.
///
/// # Lagging
///
/// A reader that falls behind holds up no one and misses no final state. Past
/// [`Options::max_queued_events`](crate::Options::max_queued_events) its queue merges: updates of one object
/// become one, an add and its delete cancel, and only the last state of a cache remains.
///
/// # Cancellation and drop
///
/// Dropping a call of `next` or [`next_batch`](Self::next_batch) loses no event. The stream keeps
/// the informer's caches running, and dropping it discards what is queued.
#[must_use = "streams do nothing unless polled"]
pub struct Events {
    subscription: Subscription,
    filter: Filter,
    resync: Resync,
}

impl Events {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self { subscription, filter: Filter::default(), resync: Resync::default() }
    }

    /// Hears only of objects that pass `filter`, which must depend on the object alone.
    ///
    /// One that starts to pass is `Added`, and one that stops is `Deleted` as `Unmatched`.
    pub fn matching(self, filter: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: self.filter.and(filter), ..self }
    }

    /// Replays every object to this stream each `period`, as a [resync](Event::is_resync).
    /// A period of zero means never.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Resync::every(period), ..self }
    }

    /// Takes everything that is queued for one cluster; `None` at the end of the stream.
    ///
    /// A batch is never empty and never ends within a list, a join or a leave of one cache, nor
    /// between a cache and those that replace it.
    pub async fn next_batch(&mut self) -> Option<Vec<Event>> {
        poll_fn(|cx| {
            let subscriber = &self.subscription.subscriber;
            self.resync.drive(subscriber, cx);
            while let Some(mut lane) = ready!(subscriber.poll_lane(cx)) {
                let mut batch = Vec::with_capacity(lane.len());
                let deltas = std::iter::from_fn(|| lane.pop());
                batch.extend(deltas.filter_map(|(_, delta)| self.filter.apply(delta)));
                if !batch.is_empty() {
                    return Poll::Ready(Some(batch));
                }
            }
            Poll::Ready(None)
        })
        .await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let Self { subscription: Subscription { subscriber, .. }, filter, resync } = self.get_mut();
        resync.drive(subscriber, cx);
        loop {
            // Without this, a reader that never waits for anything else would never yield.
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            let Some(delta) = ready!(subscriber.mailbox().poll_one(cx)) else {
                return Poll::Ready(None);
            };
            budget.made_progress();
            if let Some(event) = filter.apply(delta) {
                return Poll::Ready(Some(event));
            }
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

type Predicate = dyn Fn(&Object) -> bool + Send + Sync;

/// A subscriber's own filter. It runs as events are taken, so its cost is the subscriber's alone.
#[derive(Clone, Default)]
pub(super) struct Filter(Vec<Arc<Predicate>>);

impl Filter {
    pub(super) fn and(mut self, passes: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Self {
        self.0.push(Arc::new(passes));
        self
    }

    pub(super) fn apply(&self, delta: Delta) -> Option<Event> {
        let passes = |object: &Object| self.0.iter().all(|passes| passes(object));
        match delta {
            Delta::Added(ref object) | Delta::Deleted { old: ref object, .. } => {
                passes(object).then(|| delta.into())
            }
            Delta::Updated { old, new } => match (passes(&old), passes(&new)) {
                (true, true) => Some(Event::Updated { old, new }),
                (false, true) => Some(Event::Added(new)),
                (true, false) => {
                    Some(Event::Deleted { object: old, cause: DeleteCause::Unmatched })
                }
                (false, false) => None,
            },
            Delta::State { .. } | Delta::Detached(_) => Some(delta.into()),
        }
    }
}

/// A subscriber's own resync timer. It starts when it is first driven.
#[derive(Default)]
pub(super) struct Resync {
    period: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Resync {
    pub(super) fn every(period: Duration) -> Self {
        Self { period, timer: None }
    }

    /// Replays if that is due, and has the task woken for the next time.
    pub(super) fn drive(&mut self, subscriber: &Subscriber, cx: &mut Context<'_>) {
        if self.period.is_zero() {
            return;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.period)));
        if timer.as_mut().poll(cx).is_ready() {
            subscriber.resync();
            self.timer = None;
            cx.waker().wake_by_ref();
        }
    }
}
