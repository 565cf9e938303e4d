//! The bytes that a set of objects takes, with what they share counted once.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{Object, object::Footprint};

#[derive(Clone, Default)]
pub(super) struct ByteCount {
    bytes: usize,
    shared: HashMap<usize, SharedTemplate>,
}

#[derive(Clone)]
struct SharedTemplate {
    holders: u32,
    /// The template's size when it was counted. It may have been repacked, and so have shrunk,
    /// since.
    bytes: u32,
}

impl ByteCount {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// What [`bytes`](Self::bytes) would be with `new` in the place of `old`.
    pub(super) fn bytes_with(&self, new: &Object, old: Option<&Object>) -> usize {
        let new = new.footprint();
        let added = new.own + if self.shared.contains_key(&new.shared_id) { 0 } else { new.shared };
        let freed = old.map(Object::footprint).map_or(0, |old| {
            let shared = self.shared.get(&old.shared_id);
            let last =
                shared.filter(|shared| shared.holders == 1 && old.shared_id != new.shared_id);
            old.own + last.map_or(0, |shared| shared.bytes as usize)
        });
        self.bytes + added - freed
    }

    pub(super) fn add(&mut self, object: &Object) {
        let Footprint { own, shared, shared_id } = object.footprint();
        self.bytes += own;
        let entry = self.shared.entry(shared_id).or_insert_with(|| {
            self.bytes += shared;
            SharedTemplate { holders: 0, bytes: shared as u32 }
        });
        entry.holders += 1;
    }

    pub(super) fn remove(&mut self, object: &Object) {
        let Footprint { own, shared_id, .. } = object.footprint();
        self.bytes -= own;
        if let Entry::Occupied(mut entry) = self.shared.entry(shared_id) {
            entry.get_mut().holders -= 1;
            if entry.get().holders == 0 {
                self.bytes -= entry.remove().bytes as usize;
            }
        }
        if self.shared.len() < self.shared.capacity() / 8 {
            self.shared.shrink_to(self.shared.len() * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use testkit::corpus::Corpus;

    use super::*;
    use crate::{Projection, object::fixtures};

    #[test]
    fn a_template_is_counted_once_and_for_as_long_as_any_object_holds_it() {
        let (mut packer, mut byte_count) =
            (fixtures::packer(Projection::default()), ByteCount::default());
        let (mut pods, mut held) = (Corpus::new(1).workloads(6).pods(12), HashMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for version in 0..200 {
            let index = random.usize(..pods.len());
            let old = held.remove(&index);
            let mut expected = None;
            if random.bool() {
                pods[index] = pods[index].next_version(version);
                let new = packer.pack_json(pods[index].json().as_bytes()).unwrap();
                expected = Some(byte_count.bytes_with(&new, old.as_ref()));
                byte_count.add(&new);
                held.insert(index, new);
            }
            old.into_iter().for_each(|old| byte_count.remove(&old));
            assert_eq!(byte_count.bytes(), expected.unwrap_or(byte_count.bytes()));
            // Each share is rounded down.
            let shares: usize = held.values().map(Object::packed_bytes).sum();
            assert!((shares..=shares + held.len()).contains(&byte_count.bytes()));
        }
    }
}
