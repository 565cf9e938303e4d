//! What a reconciler counts for its metrics, besides its [`ReconcilerStats`](super::ReconcilerStats).

use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;

/// In seconds.
const BUCKETS: [f64; 16] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 30.0, 60.0, 300.0];

/// Clones share the histograms, but not the counts.
#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    /// The runs that asked to be repeated after a delay.
    pub(crate) requeues: u64,
    pub(crate) terminal_failures: u64,
    pub(crate) panics: u64,
    pub(crate) timeouts: u64,
    /// How often a key has been queued.
    pub(crate) adds: u64,
    pub(crate) queue_seconds: Histogram,
    pub(crate) run_seconds: Histogram,
    pub(crate) max_runs: usize,
    /// For how long each run in progress has been going, when the metrics were read.
    pub(crate) running_for: Vec<Duration>,
}

impl Metrics {
    pub(super) fn new(max_runs: usize) -> Self {
        Self {
            requeues: 0,
            terminal_failures: 0,
            panics: 0,
            timeouts: 0,
            adds: 0,
            queue_seconds: Histogram::new(BUCKETS),
            run_seconds: Histogram::new(BUCKETS),
            max_runs,
            running_for: Vec::new(),
        }
    }
}
