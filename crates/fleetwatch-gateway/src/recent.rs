//! Work that many watches would each do for one change, done once.

use std::{
    hash::Hash,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use foldhash::fast::RandomState;

/// What an entry takes besides its key and what its value owns.
const ENTRY_BYTES: usize = 64;

/// Holds the newest few megabytes, for a few seconds. A watch that lags further works for itself.
///
/// Entries belong to the present generation or to the one before it, each of which has half the room.
pub(crate) struct Recent<K, V> {
    entries: DashMap<K, Entry<V>, RandomState>,
    generation: AtomicU64,
    generation_bytes: AtomicUsize,
    max_bytes: usize,
}

struct Entry<V> {
    generation: u64,
    value: Arc<OnceLock<V>>,
}

impl<K: Eq + Hash, V> Recent<K, V> {
    pub(crate) fn new(max_bytes: usize) -> Self {
        let (generation, generation_bytes) = Default::default();
        Self { entries: DashMap::default(), generation, generation_bytes, max_bytes }
    }

    /// Shows `read` the value of `key`. Only the first caller has to `make` it, and tells how many
    /// bytes it owns.
    pub(crate) fn read<T>(
        &self,
        key: K,
        make: impl FnOnce() -> (V, usize),
        read: impl FnOnce(&V) -> T,
    ) -> T {
        if let Some(entry) = self.entries.get(&key)
            && let Some(value) = entry.value.get()
        {
            return read(value);
        }
        let empty = || Entry { generation: self.generation.load(Relaxed), value: Arc::default() };
        let slot = Arc::clone(&self.entries.entry(key).or_insert_with(empty).value);
        let mut added = 0;
        let outcome = read(slot.get_or_init(|| {
            let (value, bytes) = make();
            added = bytes + size_of::<K>() + ENTRY_BYTES;
            value
        }));
        let before = self.generation_bytes.fetch_add(added, Relaxed);
        if (before..before + added).contains(&(self.max_bytes / 2)) {
            self.begin_generation();
        }
        outcome
    }

    /// Drops what the last sweep left. The ages in a table's rows would otherwise grow wrong.
    pub(crate) fn sweep(&self) {
        self.begin_generation();
        self.entries.shrink_to_fit();
    }

    fn begin_generation(&self) {
        self.generation_bytes.store(0, Relaxed);
        let ended = self.generation.fetch_add(1, Relaxed);
        self.entries.retain(|_, entry| entry.generation >= ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_made(recent: &Recent<u32, ()>, key: u32) -> bool {
        let mut is_made = false;
        recent.read(key, || (is_made = true, 1000), |()| {});
        is_made
    }

    #[test]
    fn the_newest_values_stay_within_the_limit_and_until_the_second_sweep() {
        let recent = Recent::new(20_000);
        assert!((0..1000).all(|key| is_made(&recent, key)));
        assert!(recent.entries.len() <= 20);
        assert!(!is_made(&recent, 999));
        assert!(is_made(&recent, 1000));
        recent.sweep();
        assert!(!is_made(&recent, 1000));
        recent.sweep();
        assert!(recent.entries.is_empty());
    }
}
