//! The objects of one cache, in the order of a list.

use std::{cmp::Ordering, ops::Range, sync::Arc};

use fleetwatch::Object;

use crate::version::Version;

const CHUNK: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) object: Object,
    pub(crate) version: Version,
}

/// Sorted chunks, none of them empty. A clone costs nothing, and a change then copies one chunk and
/// the list of chunks.
///
/// An object's *place* is the number of its chunk times [`CHUNK`], plus its index there. Places have
/// gaps, but a walk can be taken up at one without counting what lies before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tree(Arc<Vec<Arc<Vec<Stored>>>>);

/// Namespaces sort as in etcd's keys, where a slash follows them: `a-b` comes before `a`.
fn by_namespace(object: &Object, namespace: Option<&str>) -> Ordering {
    match (object.namespace().unwrap_or(""), namespace.unwrap_or("")) {
        (own, other) if own == other => Ordering::Equal,
        (own, other) => own.bytes().chain([b'/']).cmp(other.bytes().chain([b'/'])),
    }
}

fn by_name(object: &Object, namespace: Option<&str>, name: &str) -> Ordering {
    by_namespace(object, namespace).then_with(|| object.name().cmp(name))
}

impl Tree {
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|chunk| chunk.len()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, namespace: Option<&str>, name: &str) -> Option<&Stored> {
        let (chunk, at) = self.search(namespace, name);
        Some(&self.0[..].get(chunk)?[at.ok()?])
    }

    /// The places of the objects in `namespace`, or in all. With a namespace or in a
    /// cluster-scoped resource, `name` narrows them further.
    pub(crate) fn range(&self, namespace: Option<&str>, name: Option<&str>) -> Range<usize> {
        let is_namespaced = || self.0.first().is_some_and(|c| c[0].object.namespace().is_some());
        if namespace.is_none() && is_namespaced() {
            return 0..self.0.len() * CHUNK;
        }
        let order = |object: &Object| match name {
            Some(name) => by_name(object, namespace, name),
            None => by_namespace(object, namespace),
        };
        self.place(|object| order(object).is_lt())..self.place(|object| order(object).is_le())
    }

    pub(crate) fn iter(&self, places: Range<usize>) -> impl Iterator<Item = (usize, &Stored)> {
        self.runs(places).flat_map(|(first, run)| (first..).zip(run))
    }

    pub(crate) fn count(&self, places: Range<usize>) -> usize {
        self.runs(places).map(|(_, run)| run.len()).sum()
    }

    /// Returns what it held under that name.
    pub(super) fn insert(&mut self, stored: Stored) -> Option<Stored> {
        self.insert_with(stored.object, |_, _| stored.version)
    }

    /// As [`insert`](Self::insert), with a version that depends on what the object replaces.
    pub(super) fn insert_with(
        &mut self,
        object: Object,
        version: impl FnOnce(Option<&Object>, &Object) -> Version,
    ) -> Option<Stored> {
        let (index, at) = self.search(object.namespace(), object.name());
        let chunks = Arc::make_mut(&mut self.0);
        if chunks.is_empty() {
            chunks.push(Arc::default());
        }
        let chunk = Arc::make_mut(&mut chunks[index]);
        let stored =
            Stored { version: version(at.ok().map(|at| &chunk[at].object), &object), object };
        match at {
            Ok(at) => return Some(std::mem::replace(&mut chunk[at], stored)),
            Err(at) => chunk.insert(at, stored),
        }
        if chunk.len() >= CHUNK {
            let upper = chunk.split_off(CHUNK / 2);
            chunk.shrink_to_fit();
            chunks.insert(index + 1, Arc::new(upper));
        }
        None
    }

    pub(super) fn remove(&mut self, namespace: Option<&str>, name: &str) -> Option<Stored> {
        let (index, at) = self.search(namespace, name);
        let at = at.ok()?;
        let chunks = Arc::make_mut(&mut self.0);
        let chunk = Arc::make_mut(&mut chunks[index]);
        let removed = chunk.remove(at);
        if chunk.is_empty() {
            chunks.remove(index);
        } else if chunk.capacity() > 3 * chunk.len() {
            chunk.shrink_to_fit();
        }
        Some(removed)
    }

    /// The chunk where a name belongs, and its place in it.
    fn search(&self, namespace: Option<&str>, name: &str) -> (usize, Result<usize, usize>) {
        let order = |stored: &Stored| by_name(&stored.object, namespace, name);
        let index = self.0.partition_point(|chunk| order(&chunk[0]).is_le()).saturating_sub(1);
        (index, self.0[..].get(index).map_or(Err(0), |chunk| chunk.binary_search_by(order)))
    }

    /// The place after the last object that passes `is_before`.
    fn place(&self, is_before: impl Fn(&Object) -> bool) -> usize {
        let begun = self.0.partition_point(|chunk| is_before(&chunk[0].object));
        begun.checked_sub(1).map_or(0, |last| {
            last * CHUNK + self.0[last].partition_point(|stored| is_before(&stored.object))
        })
    }

    /// The part of each chunk that is within `places`, and the place where that starts.
    fn runs(&self, places: Range<usize>) -> impl Iterator<Item = (usize, &[Stored])> {
        let chunks = self.0.iter().enumerate().take(places.end.div_ceil(CHUNK));
        chunks.skip(places.start / CHUNK).filter_map(move |(number, chunk)| {
            let base = number * CHUNK;
            let (start, end) = (places.start.saturating_sub(base), places.end - base);
            Some((base + start, chunk.get(start..end.min(chunk.len()))?))
        })
    }
}
