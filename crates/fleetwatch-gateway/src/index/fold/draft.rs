//! The next state of the index, which is worked out beside it so that readers never wait.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{CacheStatus, DeleteCause, Event, Object, ResourceInfo};
use parking_lot::RwLock;

use super::copies::{Copies, are_alike};
use crate::index::{Change, Entry, Index, Member, ResourceKey, Stored, Tree, Version};

/// How many events are taken between two chances for other work.
const STRIDE: usize = 1024;

pub(super) struct Draft {
    pub(super) version: Version,
    pub(super) members: BTreeMap<Arc<str>, Member>,
    pub(super) pending: Vec<Pending>,
    /// The members whose set of caches has changed, with the resources of the new ones.
    pub(super) attached: BTreeMap<Arc<str>, Vec<ResourceKey>>,
    is_logged: bool,
}

/// An entry for the log.
pub(super) struct Pending {
    pub(super) resource: ResourceKey,
    pub(super) entry: Entry,
    /// The caches that left while they had data.
    pub(super) detached: Vec<CacheStatus>,
    /// Whether a list, a join or a leave is in it.
    pub(super) is_bulk: bool,
}

/// One resource of one member, while a batch is applied to it.
struct Work {
    objects: Tree,
    pending: Pending,
}

impl Draft {
    pub(super) fn new(version: Version, is_logged: bool) -> Self {
        let (members, attached) = (BTreeMap::new(), BTreeMap::new());
        Self { version, members, pending: Vec::new(), attached, is_logged }
    }

    /// Applies one member's events.
    pub(super) async fn take(
        &mut self,
        index: &RwLock<Index>,
        batch: Vec<Event>,
        copies: &mut Copies,
    ) {
        let Some(cluster) = batch.first().map(|event| Arc::<str>::from(event.cluster())) else {
            return;
        };
        let known = || index.read().members.get(&cluster).cloned();
        let member = self.members.remove(&cluster).or_else(known).unwrap_or_default();
        let mut turn = Turn { draft: self, copies, cluster, member, works: Vec::new() };
        for (event, number) in batch.into_iter().zip(0..) {
            if number % STRIDE == 0 {
                tokio::task::yield_now().await;
            }
            turn.apply(event);
        }
        turn.finish();
    }
}

struct Turn<'a> {
    draft: &'a mut Draft,
    copies: &'a mut Copies,
    cluster: Arc<str>,
    member: Member,
    works: Vec<Work>,
}

impl Turn<'_> {
    fn apply(&mut self, event: Event) {
        match event {
            _ if event.is_resync() => {}
            Event::Added(object) => self.add(object),
            Event::Updated { old, new, .. }
                if old.resource().version() == new.resource().version() =>
            {
                self.update(&old, new);
            }
            Event::Updated { old, new, .. } => {
                self.delete(old, DeleteCause::Unwatched);
                self.add(new);
            }
            Event::Deleted { object, cause, .. } => self.delete(object, cause),
            Event::State(cache) => self.record(cache),
            Event::Detached(cache) => self.detach(cache),
            _ => {}
        }
    }

    fn add(&mut self, new: Object) {
        let at = self.work(new.resource());
        let served = self.works[at].objects.get(new.namespace(), new.name());
        match served.and_then(|served| self.copies.add(&served.object, new.clone())) {
            Some(best) => self.prefer(at, best),
            None => self.put(at, new),
        }
    }

    fn update(&mut self, old: &Object, new: Object) {
        let at = self.work(new.resource());
        match self.copies.update(old, &new) {
            Some(best) => self.prefer(at, best),
            None => self.put(at, new),
        }
    }

    fn delete(&mut self, last: Object, cause: DeleteCause) {
        let at = self.work(last.resource());
        match self.copies.remove(&last) {
            Some(best) => self.prefer(at, best),
            None => self.remove(at, last, cause),
        }
    }

    /// Serves this one of several copies.
    fn prefer(&mut self, at: usize, best: Object) {
        match self.works[at].objects.get(best.namespace(), best.name()).map(|s| s.object.clone()) {
            Some(served) if are_alike(&served, &best) => return,
            Some(served) if served.uid() != best.uid() => {
                self.remove(at, served, DeleteCause::Missing);
            }
            _ => {}
        }
        self.put(at, best);
    }

    fn put(&mut self, at: usize, new: Object) {
        let version = self.draft.version.advance();
        match self.works[at].objects.insert(Stored { object: new.clone(), version }) {
            Some(old) => self.log(at, Change::Updated { old: old.object, new }),
            None => self.log(at, Change::Added(new)),
        }
    }

    fn remove(&mut self, at: usize, last: Object, cause: DeleteCause) {
        if let Some(old) = self.works[at].objects.remove(last.namespace(), last.name()) {
            self.draft.version.advance();
            self.log(at, Change::Deleted { old: old.object, last, cause });
        }
    }

    fn record(&mut self, cache: CacheStatus) {
        let resource = cache.resource().map(|resource| {
            let at = self.work(resource);
            self.works[at].pending.is_bulk = true;
            self.works[at].pending.resource.clone()
        });
        let caches = Arc::make_mut(&mut self.member.caches);
        match caches.iter_mut().find(|known| known.id() == cache.id()) {
            Some(known) => *known = cache,
            None => {
                caches.push(cache);
                self.draft.attached.entry(Arc::clone(&self.cluster)).or_default().extend(resource);
            }
        }
    }

    fn detach(&mut self, cache: CacheStatus) {
        Arc::make_mut(&mut self.member.caches).retain(|known| known.id() != cache.id());
        self.draft.attached.entry(Arc::clone(&self.cluster)).or_default();
        let Some(at) = cache.resource().map(|resource| self.work(resource)) else { return };
        let pending = &mut self.works[at].pending;
        pending.is_bulk = true;
        if cache.state().has_data() {
            pending.entry.last = self.draft.version.advance();
            pending.detached.push(cache);
        }
    }

    /// Notes a change at the present version.
    fn log(&mut self, at: usize, change: Change) {
        let entry = &mut self.works[at].pending.entry;
        if self.draft.is_logged {
            entry.last = self.draft.version;
            entry.changes.push((entry.last, change));
        }
    }

    fn work(&mut self, info: &ResourceInfo) -> usize {
        self.works.iter().rposition(|work| work.pending.resource.names(info)).unwrap_or_else(|| {
            let resource = ResourceKey::of(info);
            let entry = Entry {
                cluster: Arc::clone(&self.cluster),
                changes: Vec::new(),
                breaks: Vec::new(),
                last: self.draft.version,
            };
            let objects = self.member.objects.remove(&resource).unwrap_or_default();
            let pending = Pending { resource, entry, detached: Vec::new(), is_bulk: false };
            self.works.push(Work { objects, pending });
            self.works.len() - 1
        })
    }

    fn finish(self) {
        let Self { draft, cluster, mut member, works, .. } = self;
        for Work { objects, pending } in works {
            if !objects.is_empty() {
                member.objects.insert(pending.resource.clone(), objects);
            }
            if draft.is_logged && !(pending.entry.changes.is_empty() && pending.detached.is_empty())
            {
                draft.pending.push(pending);
            }
        }
        draft.members.insert(cluster, member);
    }
}
