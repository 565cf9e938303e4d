//! A bounded, even sample of the bodies that were packed lately.

use std::sync::Arc;

use crate::object::codec::{self, Dictionary, Encoder, Packed};

const MAX_SAMPLES: usize = 512;

/// Bounds the memory and the time of one training.
const MAX_UNPACKED_BYTES: usize = 4 << 20;

/// A larger body is not sampled. It has enough repeats within itself to gain little from a
/// dictionary.
const MAX_BODY_BYTES: usize = 128 << 10;

/// The samples are at most this fraction of the live objects, so a small resource pays little.
const ONE_IN: usize = 4;

/// A copy of one body, kept packed.
#[derive(Clone)]
pub(super) struct Sample {
    bytes: Arc<[u8]>,
    len: usize,
    dictionary: Option<Arc<Dictionary>>,
}

impl Sample {
    pub(super) fn packed(&self) -> Packed<'_> {
        Packed { bytes: &self.bytes, len: self.len, dictionary: self.dictionary.as_ref() }
    }

    pub(super) fn repack(&self, encoder: &Encoder) -> Self {
        let (mut body, mut bytes) = (Vec::new(), Vec::new());
        self.packed().unpack(&mut body);
        codec::pack(&body, Some(encoder), &mut bytes);
        Self {
            bytes: bytes.into(),
            len: self.len,
            dictionary: Some(Arc::clone(encoder.dictionary())),
        }
    }
}

/// Lists arrive sorted, so their first objects say little about the rest. Here every object of a
/// list has about the same chance, and later updates gradually displace them.
pub(super) struct Reservoir {
    samples: Vec<Sample>,
    packed_bytes: usize,
    unpacked_bytes: usize,
    random: fastrand::Rng,
}

impl Default for Reservoir {
    fn default() -> Self {
        // A fixed seed makes memory use repeatable.
        let random = fastrand::Rng::with_seed(0);
        Self { samples: Vec::new(), packed_bytes: 0, unpacked_bytes: 0, random }
    }
}

impl Reservoir {
    pub(super) fn len(&self) -> usize {
        self.samples.len()
    }

    /// Perhaps keeps `body`, which is one of `live` objects that take `live_bytes` together.
    pub(super) fn offer(&mut self, body: Packed<'_>, live: usize, live_bytes: usize) {
        let capacity = MAX_SAMPLES.min(MAX_UNPACKED_BYTES / body.len.max(1));
        if body.len > MAX_BODY_BYTES || self.random.usize(..live.max(capacity * ONE_IN)) >= capacity
        {
            return;
        }
        let dictionary = body.dictionary.cloned();
        self.push(Sample { bytes: body.bytes.into(), len: body.len, dictionary });
        self.trim(live_bytes / ONE_IN);
    }

    pub(super) fn shuffled(&mut self) -> Vec<Sample> {
        self.random.shuffle(&mut self.samples);
        self.samples.clone()
    }

    pub(super) fn take(&mut self) -> Vec<Sample> {
        (self.packed_bytes, self.unpacked_bytes) = (0, 0);
        std::mem::take(&mut self.samples)
    }

    pub(super) fn restore(&mut self, samples: Vec<Sample>) {
        samples.into_iter().for_each(|sample| self.push(sample));
        self.trim(usize::MAX);
    }

    fn push(&mut self, sample: Sample) {
        self.packed_bytes += sample.bytes.len();
        self.unpacked_bytes += sample.len;
        self.samples.push(sample);
    }

    fn trim(&mut self, max_packed_bytes: usize) {
        while self.samples.len() > MAX_SAMPLES
            || self.unpacked_bytes > MAX_UNPACKED_BYTES
            || self.packed_bytes > max_packed_bytes
        {
            let evicted = self.samples.swap_remove(self.random.usize(..self.samples.len()));
            self.packed_bytes -= evicted.bytes.len();
            self.unpacked_bytes -= evicted.len;
        }
    }
}
