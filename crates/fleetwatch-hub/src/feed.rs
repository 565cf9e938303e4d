//! What a running source has applied.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use fleetwatch::{Key, Object};
use futures::{StreamExt, future::ready, stream::BoxStream};
use parking_lot::Mutex;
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
pub struct Feed(watch::Receiver<Applied>);

/// Entries that are new or have changed, and `None` for those that have gone.
pub(crate) type Updates = BTreeMap<Key, Option<Object>>;

/// The entries that the source has applied, which it shares with its feeds.
#[derive(Debug, Default)]
pub(crate) struct Applied {
    entries: BTreeMap<Key, Object>,
    /// For each stream of [`Feed::updates`], what it has yet to yield.
    unseen: Mutex<Vec<Weak<Mutex<Updates>>>>,
}

impl Applied {
    pub(crate) fn update(&mut self, updates: Updates) {
        self.unseen.get_mut().retain(|unseen| {
            unseen.upgrade().inspect(|unseen| unseen.lock().extend(updates.clone())).is_some()
        });
        for (key, entry) in updates {
            match entry {
                Some(entry) => self.entries.insert(key, entry),
                None => self.entries.remove(&key),
            };
        }
    }
}

impl Feed {
    pub(crate) fn new(applied: watch::Receiver<Applied>) -> Self {
        Self(applied)
    }

    /// The inventory's objects, sorted by namespace and name. There are none before it has loaded.
    ///
    /// The [origin](fleetwatch::InformerManager::origin) of an object's member is its kind, a space
    /// and its name, with any namespace and a slash before the name.
    pub fn entries(&self) -> Vec<Object> {
        self.0.borrow().entries.values().cloned().collect()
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

    /// As [`changes`](Self::changes), for a program that must not look at every entry each time.
    ///
    /// It yields the entries that there are, and then those that are new or have changed since the
    /// last item, with `None` for each that has gone. No item is empty.
    pub fn updates(&self) -> BoxStream<'static, BTreeMap<Key, Option<Object>>> {
        let applied = self.0.borrow();
        let present = applied.entries.iter().map(|(key, entry)| (key.clone(), Some(entry.clone())));
        let unseen = Arc::new(Mutex::new(Updates::from_iter(present)));
        applied.unseen.lock().push(Arc::downgrade(&unseen));
        let taken = self.changes().map(move |()| std::mem::take(&mut *unseen.lock()));
        taken.filter(|updates| ready(!updates.is_empty())).boxed()
    }
}
