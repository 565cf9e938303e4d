//! What a running source has applied.

use std::sync::Arc;

use fleetwatch::Object;
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;

/// The objects of an inventory that a registry reflects, for a program that reports on them.
///
/// ```
/// use fleetwatch::ClusterRegistry;
/// use fleetwatch_hub::{Hub, Inventory};
/// use futures::StreamExt;
///
/// # async fn example(hub: Hub, registry: ClusterRegistry) {
/// let feed = hub.feed(Inventory::MemberCluster, &registry);
/// let mut changes = feed.changes();
/// while changes.next().await.is_some() {
///     for entry in feed.entries() {
///         let is_ready = registry.get(entry.name()).is_some_and(|own| own.health().is_ready());
///         println!("{}: {is_ready}", entry.name());
///     }
/// }
/// # }
/// ```
///
/// # Ordering, cancellation and drop
///
/// The registry changes first, so a member that is read after its entry is at least as new.
/// Dropping a feed, a clone or a stream affects nothing: the source runs until its registry stops.
#[derive(Clone, Debug)]
pub struct Feed(watch::Receiver<Arc<[Object]>>);

impl Feed {
    pub(crate) fn new(applied: watch::Receiver<Arc<[Object]>>) -> Self {
        Self(applied)
    }

    /// The inventory's objects, sorted by namespace and name. There are none before it has loaded.
    ///
    /// The [origin](fleetwatch::InformerManager::origin) of an object's member is its kind, a space
    /// and its name, with any namespace and a slash before the name.
    pub fn entries(&self) -> Vec<Object> {
        self.0.borrow().to_vec()
    }

    /// Yields at once, and then whenever the entries may have changed. Changes that come together
    /// are one item. It ends when the source does.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let mut entries = self.0.clone();
        entries.mark_changed();
        let next = |mut entries: watch::Receiver<_>| async {
            entries.changed().await.ok().map(|()| ((), entries))
        };
        futures::stream::unfold(entries, next).boxed()
    }
}
