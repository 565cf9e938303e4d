//! What some batches change in one member. It is worked out beside the store, so that readers never
//! wait for it, and is then committed in one step.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{Batch, CacheStatus, Event, ResourceInfo};

use super::{
    Change, Entry, Member, Progress, Store, Tree,
    collection::{Changes, Collection},
};
use crate::{
    members::Labels,
    resource::{ResourceKey, is_same_form, stands_for},
    version::Version,
};

/// How many events are taken between two chances for other work.
const STRIDE: usize = 1024;

pub(super) struct Update {
    pub(super) cluster: Arc<str>,
    caches: Arc<Vec<CacheStatus>>,
    labels: Arc<Labels>,
    /// Whether a cache has come or gone.
    pub(super) is_reshaped: bool,
    trees: Vec<(ResourceInfo, Tree)>,
    resources: BTreeMap<ResourceKey, ResourceUpdate>,
    /// Whether the fleet's views are open.
    is_serving: bool,
    events: usize,
}

struct ResourceUpdate {
    /// The version of the last change, if there is one.
    last: Option<Version>,
    /// `None` if no client can have listed the resource yet. That keeps the first sync out of the log.
    changes: Option<Vec<(Version, Change)>>,
    /// The caches that left while they had data.
    detached: Vec<CacheStatus>,
    /// Whether a list, a join or a leave is in it.
    is_bulk: bool,
    progress: Progress,
}

struct Numbering<'a> {
    version: &'a mut Version,
    update: &'a mut ResourceUpdate,
}

impl Changes for Numbering<'_> {
    fn record(&mut self, change: Change) -> Version {
        let version = *self.update.last.insert(self.version.advance());
        if let Some(changes) = &mut self.update.changes {
            changes.push((version, change));
        }
        version
    }
}

impl Update {
    /// It starts from the member's present caches and labels.
    pub(super) fn new(
        cluster: Arc<str>,
        (caches, labels): (Arc<Vec<CacheStatus>>, Arc<Labels>),
        is_serving: bool,
    ) -> Self {
        let (trees, resources) = (Vec::new(), BTreeMap::new());
        Self {
            cluster,
            caches,
            labels,
            is_reshaped: false,
            trees,
            resources,
            is_serving,
            events: 0,
        }
    }

    pub(super) fn caches(&self) -> &[CacheStatus] {
        &self.caches
    }

    pub(super) async fn apply(
        &mut self,
        batches: &[Batch],
        collections: &mut Vec<Collection>,
        version: &mut Version,
    ) {
        let mut touched = vec![false; collections.len()];
        for batch in batches {
            // A placeholder has no resource, and no objects.
            if let Some(resource) = batch.events().iter().find_map(resource_of) {
                let at = collections.iter().position(|own| is_same_form(&own.resource, resource));
                let at = at.unwrap_or_else(|| {
                    collections.push(Collection::new(resource.clone()));
                    touched.push(false);
                    collections.len() - 1
                });
                touched[at] = true;
                self.apply_objects(batch, &mut collections[at], version).await;
            }
            batch.events().iter().for_each(|event| self.apply_state(event));
        }
        let touched = collections.iter().zip(touched).filter(|(_, is_touched)| *is_touched);
        self.trees.extend(touched.map(|(own, _)| (own.resource.clone(), own.served())));
        collections.retain(Collection::has_caches);
    }

    async fn apply_objects(
        &mut self,
        batch: &Batch,
        collection: &mut Collection,
        version: &mut Version,
    ) {
        let update =
            self.resources.entry(ResourceKey::of(&collection.resource)).or_insert_with(|| {
                let is_listed = |cache: &CacheStatus| {
                    cache.state().has_data() && stands_for(cache, &collection.resource)
                };
                let changes = (self.is_serving || self.caches.iter().any(is_listed)).then(Vec::new);
                ResourceUpdate {
                    last: None,
                    changes,
                    detached: Vec::new(),
                    is_bulk: false,
                    progress: Progress::default(),
                }
            });
        let mut changes = Numbering { version, update };
        for event in batch.events() {
            collection.apply(batch.cache(), event, &mut changes);
            changes.update.is_bulk |= event.object().is_none();
            changes.update.progress.note(event);
            if let Event::Detached(cache) = event
                && cache.state().has_data()
            {
                changes.update.last = Some(changes.version.advance());
                changes.update.detached.push(cache.clone());
            }
            self.events += 1;
            if self.events.is_multiple_of(STRIDE) {
                tokio::task::yield_now().await;
            }
        }
    }

    fn apply_state(&mut self, event: &Event) {
        let (Event::State(cache) | Event::Detached(cache)) = event else { return };
        let caches = Arc::make_mut(&mut self.caches);
        match (event, caches.iter().position(|known| known.id() == cache.id())) {
            (Event::State(_), Some(at)) => {
                caches[at] = cache.clone();
                return;
            }
            (Event::State(_), None) => caches.push(cache.clone()),
            (_, Some(at)) => drop(caches.remove(at)),
            (_, None) => {}
        }
        self.is_reshaped = true;
    }

    /// Puts the member's new state into the store. What that replaces stays here, so that it can be
    /// freed outside the store's lock.
    pub(super) fn commit_state(&mut self, store: &mut Store) {
        for resource in self.resources.keys() {
            store.log.open(resource, store.version);
        }
        let member = store.members.entry(Arc::clone(&self.cluster)).or_default();
        std::mem::swap(&mut member.caches, &mut self.caches);
        member.labels = Arc::clone(&self.labels);
        for (resource, tree) in &mut self.trees {
            match member.trees.iter_mut().find(|(own, _)| is_same_form(own, resource)) {
                Some((_, own)) => std::mem::swap(own, tree),
                None => member.trees.push((resource.clone(), std::mem::take(tree))),
            }
        }
        for (resource, update) in &self.resources {
            let earlier = member.progress.remove(resource).filter(|_| update.detached.is_empty());
            member
                .progress
                .insert(resource.clone(), earlier.unwrap_or_default().max(update.progress));
        }
        member.trees.retain(|(_, tree)| !tree.is_empty());
        if member.caches.is_empty() {
            store.members.remove(&self.cluster);
        }
    }

    /// Adds the changes to the log, once every member's state has been committed.
    pub(super) fn commit_changes(&mut self, store: &mut Store, is_still_member: bool) {
        for (resource, update) in std::mem::take(&mut self.resources) {
            let ResourceUpdate { last: Some(last), changes, detached, is_bulk, .. } = update else {
                continue;
            };
            let cluster = Arc::clone(&self.cluster);
            let Some(changes) = changes else {
                store.log.omit(&resource, cluster, last);
                continue;
            };
            let broken = detached.iter().filter(|c| is_still_member && breaks_watches(store, c));
            let breaks = broken.map(|cache| cache.namespace().map(str::to_owned)).collect();
            let labels = [(); 2].map(|()| Arc::clone(&self.labels));
            store.log.push(resource, Entry { cluster, labels, changes, breaks, last }, is_bulk);
        }
    }

    /// Whether a cache with data has left.
    pub(super) fn has_lost_data(&self) -> bool {
        self.resources.values().any(|update| !update.detached.is_empty())
    }
}

impl Progress {
    fn note(&mut self, event: &Event) {
        let newest_change =
            event.object().and_then(|own| own.resource_version().parse().ok()).unwrap_or(0);
        *self = match event {
            // The objects that left with it say nothing of the cache that takes its place.
            Event::Detached(_) => Self::default(),
            Event::State(cache) => {
                self.max(Self { newest_change, complete_to: cache.resource_version().unwrap_or(0) })
            }
            _ => self.max(Self { newest_change, complete_to: newest_change }),
        };
    }

    fn max(self, other: Self) -> Self {
        Self {
            newest_change: self.newest_change.max(other.newest_change),
            complete_to: self.complete_to.max(other.complete_to),
        }
    }
}

fn resource_of(event: &Event) -> Option<&ResourceInfo> {
    match event {
        Event::State(cache) | Event::Detached(cache) => cache.resource(),
        _ => event.object().map(|object| object.resource()),
    }
}

/// A member that stays in the registry has lost a cache. Its objects have left the view only if it
/// no longer caches the resource while others do. Otherwise the cache was replaced, or the resource
/// given up, and the objects are merely out of sight.
fn breaks_watches(store: &Store, detached: &CacheStatus) -> bool {
    let Some(resource) = detached.resource() else { return false };
    let has_it = |member: &Member| member.caches.iter().any(|cache| stands_for(cache, resource));
    store.members.get(detached.cluster()).is_some_and(has_it) || !store.members.values().any(has_it)
}
