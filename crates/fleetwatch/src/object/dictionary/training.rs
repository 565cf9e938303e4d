//! Trains a dictionary, and judges whether it saves more than it costs.

use std::{iter, sync::Arc};

use super::reservoir::Sample;
use crate::object::codec::{self, Dictionary, Encoder};

pub(super) const MIN_SAMPLES: usize = 16;

const MIN_DICTIONARY_BYTES: usize = 8 << 10;
const MAX_DICTIONARY_BYTES: usize = 240 << 10;

const MAX_CANDIDATES: usize = 3;

/// A new dictionary must shrink bodies to this share of their size, or less.
const REQUIRED_SHARE: f64 = 0.93;

/// One attempt. It blocks for up to a few hundred milliseconds.
pub(super) struct Job {
    /// In random order.
    pub(super) samples: Vec<Sample>,
    pub(super) current: Option<Arc<Encoder>>,
    pub(super) live: usize,
    pub(super) live_bytes: usize,
}

pub(super) struct Outcome {
    pub(super) better: Option<Encoder>,
    /// Packed size over unpacked size, with the better dictionary or else the current one.
    pub(super) ratio: f64,
}

impl Job {
    pub(super) fn run(self) -> Outcome {
        let lens: Vec<usize> = self.samples.iter().map(|sample| sample.packed().len).collect();
        let mut bodies = Vec::with_capacity(lens.iter().sum());
        self.samples.iter().for_each(|sample| sample.packed().unpack(&mut bodies));

        // zstd takes a dictionary's content from the first three quarters, so the rest is a fair test.
        let (seen, unseen) = lens.split_at(lens.len() * 3 / 4);
        let test = &bodies[seen.iter().sum()..];
        let before = packed_size(test, unseen, self.current.as_deref());
        let outcome =
            |better, size: usize| Outcome { better, ratio: size as f64 / test.len() as f64 };

        let size = (self.live_bytes / 16).min(bodies.len() / 8);
        let size = size.clamp(MIN_DICTIONARY_BYTES, MAX_DICTIONARY_BYTES);
        let tested = candidates(&bodies, &lens, size)
            .map(|encoder| (packed_size(test, unseen, Some(&encoder)), encoder));
        let Some((after, encoder)) = tested.min_by_key(|(after, _)| *after) else {
            return outcome(None, before);
        };
        let saving = (before.saturating_sub(after) / unseen.len()).saturating_mul(self.live);
        // Only the old encoder's tables count as freed. The old dictionary itself stays for as long
        // as objects use it.
        let freed = self.current.as_ref().map_or(0, |current| current.tables_size());
        let adopt = after as f64 <= before as f64 * REQUIRED_SHARE
            && saving > encoder.size().saturating_sub(freed);
        tracing::debug!(live = self.live, size, before, after, adopt, "trained a dictionary");
        if adopt { outcome(Some(encoder), after) } else { outcome(None, before) }
    }
}

/// Dictionaries of at most `size` bytes; usually just one.
///
/// zstd tries several settings, and scores each dictionary by its own size plus the packed size of
/// a few samples. Where bodies are much alike, that favours an attempt that stopped early with a
/// tiny dictionary, although it packs far worse. Asking again with that small size as the limit
/// makes all attempts equally small, so that the best one wins.
fn candidates(bodies: &[u8], lens: &[usize], size: usize) -> impl Iterator<Item = Encoder> {
    let mut next = Some(size);
    let trained = iter::from_fn(move || {
        let size = next?;
        let trained = zstd::dict::from_continuous(bodies, lens, size).ok()?;
        next = Some(trained.len().max(MIN_DICTIONARY_BYTES)).filter(|&len| len < size * 3 / 4);
        Encoder::new(Dictionary::new(&trained)?)
    });
    trained.take(MAX_CANDIDATES)
}

fn packed_size(mut bodies: &[u8], lens: &[usize], encoder: Option<&Encoder>) -> usize {
    let mut packed = Vec::new();
    for body in lens.iter().filter_map(|&len| bodies.split_off(..len)) {
        codec::pack(body, encoder, &mut packed);
    }
    packed.len()
}
