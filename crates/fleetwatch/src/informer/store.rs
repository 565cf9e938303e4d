//! Objects by name.

mod byte_count;

use std::{collections::BTreeSet, hash::BuildHasher};

use foldhash::fast::FixedState;
use hashbrown::{HashTable, hash_table::Entry};

use self::byte_count::ByteCount;
use crate::{Error, Object};

/// The namespace, if any, and the name.
pub(super) type Name<'a> = (Option<&'a str>, &'a str);

pub(super) fn name_of(object: &Object) -> Name<'_> {
    (object.namespace(), object.name())
}

/// Whether `object` has this resource version and this content. The version alone is not enough,
/// because a restored etcd hands out the same versions again.
pub(super) fn is_version(object: &Object, resource_version: &str, digest: u64) -> bool {
    object.digest() == digest && object.resource_version() == resource_version
}

/// The objects are their own keys, so each costs the table one pointer.
#[derive(Clone)]
pub(super) struct Store {
    table: HashTable<Object>,
    hasher: FixedState,
    byte_count: ByteCount,
}

impl Default for Store {
    fn default() -> Self {
        // The seed comes from `fastrand` so that a seeded simulation repeats its order of events.
        Self {
            table: HashTable::new(),
            hasher: FixedState::with_seed(fastrand::u64(..)),
            byte_count: ByteCount::default(),
        }
    }
}

impl FromIterator<Object> for Store {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let objects = objects.into_iter();
        let mut store =
            Self { table: HashTable::with_capacity(objects.size_hint().0), ..Self::default() };
        objects.for_each(|object| drop(store.insert(object)));
        store
    }
}

impl Store {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.byte_count.bytes()
    }

    /// What [`bytes`](Self::bytes) would be after inserting `object`.
    pub(super) fn bytes_with(&self, object: &Object) -> usize {
        self.byte_count.bytes_with(object, self.get(name_of(object)))
    }

    /// Counts the bytes again, after objects have been repacked.
    pub(super) fn recount(&mut self) {
        self.byte_count = ByteCount::default();
        self.table.iter().for_each(|object| self.byte_count.add(object));
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Object> {
        self.table.iter()
    }

    pub(super) fn get(&self, name: Name<'_>) -> Option<&Object> {
        self.table.find(self.hasher.hash_one(name), |object| name_of(object) == name)
    }

    /// Returns the object that had the name before.
    pub(super) fn insert(&mut self, object: Object) -> Option<Object> {
        self.byte_count.add(&object);
        let (name, hasher) = (name_of(&object), &self.hasher);
        let same_name = |other: &Object| name_of(other) == name;
        match self.table.entry(hasher.hash_one(name), same_name, |o| hasher.hash_one(name_of(o))) {
            Entry::Occupied(mut entry) => {
                self.byte_count.remove(entry.get());
                Some(std::mem::replace(entry.get_mut(), object))
            }
            Entry::Vacant(entry) => {
                entry.insert(object);
                None
            }
        }
    }

    pub(super) fn remove(&mut self, name: Name<'_>) -> Option<Object> {
        let found = self.table.find_entry(self.hasher.hash_one(name), |o| name_of(o) == name);
        let (object, _) = found.ok()?.remove();
        self.byte_count.remove(&object);
        if self.table.len() < self.table.capacity() / 8 {
            self.table.shrink_to(self.table.len() * 2, |o| self.hasher.hash_one(name_of(o)));
        }
        Some(object)
    }
}

/// Names beyond this many are only counted, so that a server cannot fill memory with them.
const MAX_SKIPPED_NAMES: usize = 1000;

/// The objects that exist but could not be cached.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    names: BTreeSet<(Option<String>, String)>,
    nameless: usize,
    example: Option<Error>,
}

impl Skipped {
    pub(super) fn len(&self) -> usize {
        self.names.len() + self.nameless
    }

    pub(super) fn insert(&mut self, name: Option<Name<'_>>, error: Error) {
        self.example = Some(match name {
            Some((Some(namespace), name)) => error.during(format_args!("{namespace}/{name}")),
            Some((None, name)) => error.during(name),
            None => error,
        });
        match name {
            Some(name) if self.names.len() < MAX_SKIPPED_NAMES || self.contains(name) => {
                self.names.insert(owned(name));
            }
            _ => self.nameless += 1,
        }
    }

    pub(super) fn remove(&mut self, name: Name<'_>) {
        if !self.names.is_empty() {
            self.names.remove(&owned(name));
        }
    }

    pub(super) fn contains(&self, name: Name<'_>) -> bool {
        !self.names.is_empty() && self.names.contains(&owned(name))
    }

    /// Whether some skipped object could have any name.
    pub(super) fn has_nameless(&self) -> bool {
        self.nameless > 0
    }

    pub(super) fn notice(&self) -> Option<String> {
        let example = self.example.as_ref()?;
        match self.len() {
            0 => None,
            1 => Some(format!("1 object is skipped ({example})")),
            count => Some(format!("{count} objects are skipped (the latest: {example})")),
        }
    }
}

fn owned((namespace, name): Name<'_>) -> (Option<String>, String) {
    (namespace.map(str::to_owned), name.to_owned())
}
