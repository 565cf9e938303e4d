//! When a new dictionary is worth an attempt.

/// Below this, even the smallest dictionary with its tables costs more than it could save. What
/// counts is live bytes, not traffic: a few leases that change all day never get one.
const MIN_LIVE_BYTES: usize = 384 << 10;

/// Packing has drifted when bodies come out this many times larger than after the last attempt.
const DRIFT: f64 = 1.1;

/// Averages cover about this many of the latest bodies. Drift causes no new attempt until this many
/// more have been packed.
const WINDOW: usize = 1024;

/// Each attempt in a row that finds nothing better doubles the wait for the next, this often at most.
const MAX_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ListPhase {
    /// More objects may be about to come, so an attempt can wait for them.
    Streaming,
    /// The list has ended. Its objects are about to be repacked for the last time, so an attempt
    /// cannot wait.
    EndOfList,
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    live: usize,
    /// Sums over the latest bodies.
    bodies: usize,
    unpacked_bytes: usize,
    packed_bytes: usize,
    since_attempt: usize,
    live_at_attempt: usize,
    expected_ratio: Option<f64>,
    failures: u32,
}

impl Schedule {
    pub(super) fn record(&mut self, unpacked_bytes: usize, packed_bytes: usize) {
        if self.bodies >= WINDOW {
            self.bodies /= 2;
            self.unpacked_bytes /= 2;
            self.packed_bytes /= 2;
        }
        self.bodies += 1;
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(unpacked_bytes);
        self.packed_bytes = self.packed_bytes.saturating_add(packed_bytes);
        self.since_attempt = self.since_attempt.saturating_add(1);
    }

    pub(super) fn set_live(&mut self, live: usize) {
        self.live = live;
    }

    pub(super) fn live(&self) -> usize {
        self.live
    }

    /// An estimate of the packed size of all live bodies.
    pub(super) fn live_bytes(&self) -> usize {
        self.live.saturating_mul(self.packed_bytes / self.bodies.max(1))
    }

    pub(super) fn is_due(&self, phase: ListPhase) -> bool {
        // The next attempt is due when the resource has grown by a factor, not by a fixed number.
        // So the cost of training for each object falls as the resource grows.
        let (growth, turnover) = match phase {
            ListPhase::Streaming => (16, self.live),
            ListPhase::EndOfList => (2, self.live / 8),
        };
        let grown = self.live >= self.live_at_attempt.saturating_mul(growth);
        let ratio = self.packed_bytes as f64 / self.unpacked_bytes.max(1) as f64;
        let drifted = self.since_attempt >> self.failures >= turnover.max(WINDOW)
            && self.expected_ratio.is_some_and(|expected| ratio > expected * DRIFT);
        self.live_bytes() >= MIN_LIVE_BYTES && self.since_attempt > 0 && (grown || drifted)
    }

    pub(super) fn attempt(&mut self) {
        self.since_attempt = 0;
        self.live_at_attempt = self.live;
    }

    /// `ratio` is what the dictionary now in use reached on the samples.
    pub(super) fn conclude(&mut self, ratio: f64, adopted: bool) {
        if adopted {
            self.failures = 0;
            self.expected_ratio = Some(ratio);
            self.packed_bytes = (self.unpacked_bytes as f64 * ratio) as usize;
        } else {
            // The expected ratio is left as it was. The objects may really have changed, and the
            // samples may not show that yet.
            self.failures = MAX_DOUBLINGS.min(self.failures + 1);
            self.expected_ratio.get_or_insert(ratio);
        }
    }
}
