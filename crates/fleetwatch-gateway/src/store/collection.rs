//! The trees of the caches that hold one resource of one member, and what is served of them.

use fleetwatch::{CacheId, DeleteCause, Event, Object, ResourceInfo};

use super::{Change, Stored, Tree};
use crate::version::Version;

/// There is one cache as a rule. There are several if the member is watched namespace by namespace,
/// or by watches that overlap. An object is then served for as long as any of them holds it.
pub(super) struct Collection {
    pub(super) resource: ResourceInfo,
    caches: Vec<(CacheId, Tree)>,
    /// While there are several caches, the best copy of each object.
    union: Option<Tree>,
}

/// Numbers the changes to what is served, and takes note of them.
pub(super) trait Changes {
    fn record(&mut self, change: Change) -> Version;
}

impl Collection {
    pub(super) fn new(resource: ResourceInfo) -> Self {
        Self { resource, caches: Vec::new(), union: None }
    }

    pub(super) fn has_caches(&self) -> bool {
        !self.caches.is_empty()
    }

    pub(super) fn served(&self) -> Tree {
        let only = || self.caches.first().map(|(_, tree)| tree);
        self.union.as_ref().or_else(only).cloned().unwrap_or_default()
    }

    pub(super) fn apply(&mut self, cache: &CacheId, event: &Event, changes: &mut impl Changes) {
        let at = self.caches.iter().position(|(own, _)| own == cache);
        let at = at.unwrap_or_else(|| self.attach(cache));
        match event {
            _ if event.is_resync() => {}
            Event::Added(new) => self.put(at, None, new, changes),
            Event::Updated { old, new, .. } => self.put(at, Some(old), new, changes),
            Event::Deleted { object, cause, .. } => self.delete(at, object, *cause, changes),
            Event::Detached(_) => self.detach(at),
            _ => {}
        }
    }

    fn attach(&mut self, cache: &CacheId) -> usize {
        self.union = self.has_caches().then(|| self.served());
        self.caches.push((cache.clone(), Tree::default()));
        self.caches.len() - 1
    }

    /// The cache's objects have all been deleted by now.
    fn detach(&mut self, at: usize) {
        self.caches.remove(at);
        if let [(_, only)] = &mut self.caches[..] {
            // The union has the same objects, under the versions that clients know.
            *only = self.union.take().unwrap_or_default();
        }
    }

    fn put(&mut self, at: usize, old: Option<&Object>, new: &Object, changes: &mut impl Changes) {
        let tree = &mut self.caches[at].1;
        let Some(union) = &mut self.union else { return serve(tree, new.clone(), changes) };
        // No client sees the versions in a cache's own tree while there is a union.
        tree.insert(Stored { object: new.clone(), version: 0.into() });
        let Some(served) = union.get(new.namespace(), new.name()) else {
            return serve(union, new.clone(), changes);
        };
        let is_update = old.is_some_and(|old| old.ptr_eq(&served.object));
        match best_copy(&self.caches, new) {
            Some(best) if is_update && best.ptr_eq(new) => serve(union, best, changes),
            Some(best) => switch_copy(union, best, changes),
            None => {}
        }
    }

    fn delete(&mut self, at: usize, last: &Object, cause: DeleteCause, changes: &mut impl Changes) {
        let tree = &mut self.caches[at].1;
        let Some(union) = &mut self.union else { return withdraw(tree, last, cause, changes) };
        tree.remove(last.namespace(), last.name());
        match best_copy(&self.caches, last) {
            Some(best) => switch_copy(union, best, changes),
            None => withdraw(union, last, cause, changes),
        }
    }
}

fn serve(served: &mut Tree, new: Object, changes: &mut impl Changes) {
    served.insert_with(new, |old, new| {
        changes.record(match old {
            Some(old) => Change::Updated { old: old.clone(), new: new.clone() },
            None => Change::Added(new.clone()),
        })
    });
}

fn withdraw(served: &mut Tree, last: &Object, cause: DeleteCause, changes: &mut impl Changes) {
    if let Some(old) = served.remove(last.namespace(), last.name()) {
        changes.record(Change::Deleted { old: old.object, last: last.clone(), cause });
    }
}

/// Serves this one of several copies. That is no change if a client could not tell the two apart.
fn switch_copy(served: &mut Tree, best: Object, changes: &mut impl Changes) {
    match served.get(best.namespace(), best.name()).cloned() {
        Some(old) if old.object.uid() != best.uid() => {
            withdraw(served, &old.object, DeleteCause::Missing, changes);
        }
        Some(Stored { object, version })
            if object.resource_version() == best.resource_version()
                && object.projection() == best.projection() =>
        {
            return drop(served.insert(Stored { object: best, version }));
        }
        _ => {}
    }
    serve(served, best, changes);
}

/// The most complete of the copies under this object's name, and of those the newest.
fn best_copy(caches: &[(CacheId, Tree)], object: &Object) -> Option<Object> {
    let copies = caches.iter().filter_map(|(_, tree)| tree.get(object.namespace(), object.name()));
    let best = copies.map(|stored| &stored.object).max_by_key(|copy| {
        let completeness = (!copy.projection().is_metadata_only(), !copy.is_projected());
        // This orders versions as the decimal numbers that they are in practice.
        (completeness, copy.resource_version().len(), copy.resource_version())
    });
    best.cloned()
}
