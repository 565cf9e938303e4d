//! The entries of an inventory as they were last read, with what is needed to follow a change to
//! one of them without going through the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleetwatch::{Error, Key, Member, Object};

use super::secret_cache::{Reads, SecretId};

pub(super) struct Entry {
    pub(super) object: Object,
    pub(super) reads: Reads,
    pub(super) member: Result<Member, Error>,
}

#[derive(Default)]
pub(super) struct Entries {
    by_key: BTreeMap<Key, Entry>,
    /// The entries that have asked for each Secret, whether or not it was there.
    readers: BTreeMap<SecretId, BTreeSet<Key>>,
    /// How many entries claim each member's name.
    claims: HashMap<String, usize>,
    /// The entries that stand for no member, and why.
    ignored: BTreeMap<Key, Error>,
}

impl Entries {
    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.by_key.get(key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_key.keys()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.by_key.values().filter_map(|entry| entry.member.as_ref().ok())
    }

    pub(super) fn ignored(&self) -> impl Iterator<Item = &Error> {
        self.ignored.values()
    }

    pub(super) fn readers_of(&self, secret: &SecretId) -> impl Iterator<Item = &Key> + use<'_> {
        self.readers.get(secret).into_iter().flatten()
    }

    pub(super) fn is_claimed(&self, name: &str) -> bool {
        self.claims.contains_key(name)
    }

    /// Adds an entry. Any earlier entry of this key must have been removed.
    pub(super) fn insert(&mut self, key: Key, entry: Entry) {
        for secret in entry.reads.secret_ids() {
            self.readers.entry(secret).or_default().insert(key.clone());
        }
        match &entry.member {
            Ok(member) => *self.claims.entry(member.name().to_owned()).or_default() += 1,
            Err(error) => drop(self.ignored.insert(key.clone(), error.clone())),
        }
        self.by_key.insert(key, entry);
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.by_key.remove(key)?;
        for secret in entry.reads.secret_ids() {
            if let Some(readers) = self.readers.get_mut(&secret)
                && readers.remove(key)
                && readers.is_empty()
            {
                self.readers.remove(&secret);
            }
        }
        if let Ok(member) = &entry.member {
            match self.claims.get_mut(member.name()) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.claims.remove(member.name())),
            }
        }
        self.ignored.remove(key);
        Some(entry)
    }
}
