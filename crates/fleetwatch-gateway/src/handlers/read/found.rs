//! The objects of a snapshot that a scan has found.

const BITS: usize = u64::BITS as usize;

/// For each holding, a bit for each place in its tree.
#[derive(Debug, Default)]
pub(super) struct Found {
    bits: Vec<Vec<u64>>,
    /// The paths of the query that none of the objects which were looked at has.
    pub(super) unseen: Vec<String>,
    /// Its terms that could put none of their values in order.
    pub(super) unordered: Vec<String>,
    /// Whether any object was looked at.
    pub(super) has_examined: bool,
}

impl Found {
    pub(super) fn insert(&mut self, holding: usize, place: usize) {
        self.bits.resize(self.bits.len().max(holding + 1), Vec::new());
        let words = &mut self.bits[holding];
        words.resize(words.len().max(place / BITS + 1), 0);
        words[place / BITS] |= 1 << (place % BITS);
    }

    pub(super) fn contains(&self, holding: usize, place: usize) -> bool {
        let word = self.bits.get(holding).and_then(|words| words.get(place / BITS));
        word.is_some_and(|word| word >> (place % BITS) & 1 == 1)
    }
}
