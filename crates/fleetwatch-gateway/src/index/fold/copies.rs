//! The objects that overlapping caches hold more than once.

use fleetwatch::{Key, Object};
use foldhash::HashMap;

use crate::index::ResourceKey;

/// Every copy of each such object, so that when the one that is served leaves, the best of the
/// others can take its place. Each method returns the best copy after the change.
#[derive(Default)]
pub(super) struct Copies(HashMap<(Key, ResourceKey), Vec<Object>>);

impl Copies {
    /// One more cache holds the name under which `served` is served.
    pub(super) fn add(&mut self, served: &Object, new: Object) -> Option<Object> {
        let copies = self.0.entry(key(&new)).or_insert_with(|| vec![served.clone()]);
        copies.push(new);
        best(copies)
    }

    /// `None` if there is just one copy.
    pub(super) fn update(&mut self, old: &Object, new: &Object) -> Option<Object> {
        let copies = self.of(old)?;
        let at = position(copies, old)?;
        copies[at] = new.clone();
        best(copies)
    }

    /// `None` if that was the only copy.
    pub(super) fn remove(&mut self, last: &Object) -> Option<Object> {
        let copies = self.of(last)?;
        let at = position(copies, last)?;
        copies.swap_remove(at);
        let best = best(copies);
        if copies.len() == 1 {
            self.0.remove(&key(last));
        }
        best
    }

    fn of(&mut self, object: &Object) -> Option<&mut Vec<Object>> {
        // Most gateways have no overlap, and need not build a key for each event.
        if self.0.is_empty() { None } else { self.0.get_mut(&key(object)) }
    }
}

/// Whether a client could not tell two copies apart.
pub(super) fn are_alike(a: &Object, b: &Object) -> bool {
    (a.uid(), a.resource_version(), a.projection())
        == (b.uid(), b.resource_version(), b.projection())
}

fn key(object: &Object) -> (Key, ResourceKey) {
    (object.key(), ResourceKey::of(object.resource()))
}

/// The most complete, and of those the newest.
fn best(copies: &[Object]) -> Option<Object> {
    let merit = |o: &Object| (!o.projection().is_metadata_only(), !o.is_projected());
    copies.iter().max_by_key(|copy| (merit(copy), recency(copy))).cloned()
}

/// Which copy an event is about. A delete may carry a version that no cache has held, and then
/// means the newest copy before that.
fn position(copies: &[Object], object: &Object) -> Option<usize> {
    (0..copies.len()).max_by_key(|at| {
        let copy = &copies[*at];
        let earlier = Some(recency(copy)).filter(|own| *own < recency(object));
        let is_same_kind = (copy.uid() == object.uid(), copy.projection() == object.projection());
        (copy.ptr_eq(object), is_same_kind, earlier)
    })
}

/// Orders versions as the decimal numbers that they are in practice.
fn recency(object: &Object) -> (usize, &str) {
    (object.resource_version().len(), object.resource_version())
}
