//! Events as a stream that tells caches apart.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::Stream;

use super::Subscription;
use crate::{CacheId, Event};

/// The events of an [`Informer`](crate::Informer), as a [`Stream`] that says which cache each came
/// from. Use it to keep a structure of your own for each cache.
///
/// ```
/// use std::collections::HashMap;
///
/// use fleetwatch::Event;
/// use futures::StreamExt;
///
/// # async fn example(pods: fleetwatch::Informer) {
/// let (mut batches, mut counts) = (pods.batches(), HashMap::new());
/// while let Some(of_one_cluster) = batches.next().await {
///     for batch in of_one_cluster {
///         for event in batch.events() {
///             match event {
///                 Event::Added(_) => *counts.entry(batch.cache().clone()).or_insert(0) += 1,
///                 Event::Deleted { .. } => *counts.entry(batch.cache().clone()).or_insert(0) -= 1,
///                 Event::Detached(_) => drop(counts.remove(batch.cache())),
///                 _ => {}
///             }
///         }
///     }
/// }
/// # }
/// ```
///
/// # Ordering
///
/// An item is everything that is queued for one cluster, in order, and is never empty. Clusters
/// take turns. An item never ends within a list, a join or a leave of one cache, nor between a
/// cache and those that replace it.
///
/// Folding the events of one [`CacheId`] gives what that cache holds. So when a cache is replaced,
/// its objects are deleted as `Unwatched` and the new cache's are added, whereas
/// [`Events`](crate::Events) reports an object that both hold as an update.
///
/// Lagging, cancellation, drop and the end of the stream are as for [`Events`](crate::Events).
#[must_use = "streams do nothing unless polled"]
pub struct Batches(Subscription);

/// Consecutive events of one cache, from [`Batches`]. There is at least one.
#[derive(Clone, Debug)]
pub struct Batch {
    cache: CacheId,
    events: Vec<Event>,
}

impl Batch {
    /// The cache that they came from. Its [`CacheStatus`](crate::CacheStatus) has the same id.
    pub fn cache(&self) -> &CacheId {
        &self.cache
    }

    /// The events, in order.
    pub fn events(&self) -> &[Event] {
        &self.events
    }
}

impl Batches {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self(subscription)
    }
}

impl Stream for Batches {
    type Item = Vec<Batch>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Vec<Batch>>> {
        // Merging can empty a lane.
        while let Some(mut lane) = ready!(self.0.subscriber.poll_lane(cx)) {
            let mut batches = Vec::<Batch>::new();
            while let Some((cache, delta)) = lane.pop() {
                match batches.last_mut().filter(|last| last.cache == cache) {
                    Some(last) => last.events.push(delta.into()),
                    None => batches.push(Batch { cache, events: vec![delta.into()] }),
                }
            }
            if !batches.is_empty() {
                return Poll::Ready(Some(batches));
            }
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}
