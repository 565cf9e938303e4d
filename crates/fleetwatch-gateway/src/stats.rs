//! What a gateway counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A gateway's counters at one moment, from [`Gateway::stats`](crate::Gateway::stats).
///
/// ```
/// # fn example(gateway: &fleetwatch_gateway::Gateway) {
/// let stats = gateway.stats();
/// println!("{} objects, {} watches", stats.objects, stats.open_watches);
/// # }
/// ```
///
/// The totals run from the gateway's start and never fall. They are read one after another, so two
/// of them may disagree by the requests that came meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GatewayStats {
    /// How many requests have come, watches included.
    pub requests: u64,
    /// How many of them got 401 or 403.
    pub denied: u64,
    /// How many got 429.
    pub throttled: u64,
    /// How many got 503.
    pub unavailable: u64,
    /// How many got 410, as their status or as a watch's last event.
    pub expired: u64,
    /// How many requests other than watches are being answered now.
    pub requests_in_flight: usize,
    /// How many watches are open now, streams to pods included.
    pub open_watches: usize,
    /// How many streams to pods are open now.
    pub open_streams: usize,
    /// How many objects it holds now.
    pub objects: usize,
    /// The memory that the log of changes keeps alive now.
    pub log_bytes: usize,
    /// How many snapshots are held for paging now.
    pub snapshots: usize,
    /// How often an object's body has been read, to be sent or for a field selector.
    pub objects_unpacked: u64,
    /// How many changes have been sent to watches.
    pub events_sent: u64,
    /// How many other replicas a [sharded](crate::GatewayBuilder::sharded) gateway has now.
    pub peers: usize,
    /// How many of those do not answer.
    pub unreachable_peers: usize,
    /// How many members are held by no replica that answers.
    pub unheld_members: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) requests: Counter,
    pub(crate) denied: Counter,
    pub(crate) throttled: Counter,
    pub(crate) unavailable: Counter,
    pub(crate) expired: Counter,
    pub(crate) objects_unpacked: Counter,
    pub(crate) events_sent: Counter,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Counters {
    /// The statistics that are totals. The others are zero.
    pub(crate) fn totals(&self) -> GatewayStats {
        GatewayStats {
            requests: self.requests.get(),
            denied: self.denied.get(),
            throttled: self.throttled.get(),
            unavailable: self.unavailable.get(),
            expired: self.expired.get(),
            objects_unpacked: self.objects_unpacked.get(),
            events_sent: self.events_sent.get(),
            ..GatewayStats::default()
        }
    }

    pub(crate) fn count_failure(&self, code: u16) {
        match code {
            401 | 403 => self.denied.increment(),
            410 => self.expired.increment(),
            429 => self.throttled.increment(),
            503 => self.unavailable.increment(),
            _ => {}
        }
    }
}
