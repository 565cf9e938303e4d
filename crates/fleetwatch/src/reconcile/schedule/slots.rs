//! How the clusters share the runs that may be in progress.

use std::collections::VecDeque;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Limits, NEVER};
use crate::Key;

pub(super) struct Slots {
    limits: Limits,
    /// The runs that count against the total, oldest first.
    held: VecDeque<Slot>,
    /// How many of those runs began while their cluster had a stalled run. They may take only half
    /// of the slots.
    suspects: usize,
    loads: HashMap<Box<str>, Load>,
}

struct Slot {
    key: Key,
    stalls_at: Instant,
    /// Whether its cluster had a stalled run when this one began.
    suspect: bool,
}

/// The runs of one cluster. Those that have stalled are among those running.
#[derive(Clone, Copy, Default)]
struct Load {
    running: usize,
    stalled: usize,
}

impl Slots {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, held: VecDeque::new(), suspects: 0, loads: HashMap::default() }
    }

    pub(super) fn has_room(&self) -> bool {
        self.held.len() < self.limits.total
    }

    /// Whether a free slot may go to `cluster`.
    pub(super) fn admits(&self, cluster: &str) -> bool {
        let Load { running, stalled } = self.loads.get(cluster).copied().unwrap_or_default();
        running < self.limits.per_cluster
            && (stalled == 0 || self.suspects < (self.limits.total / 2).max(1))
    }

    pub(super) fn take(&mut self, key: Key, now: Instant) {
        let load = self.loads.entry(key.cluster().into()).or_default();
        load.running += 1;
        let (suspect, stalls_at) = (load.stalled > 0, now + self.limits.stall_after.min(NEVER));
        self.suspects += usize::from(suspect);
        self.held.push_back(Slot { key, stalls_at, suspect });
    }

    pub(super) fn release(&mut self, key: &Key) {
        let Some(load) = self.loads.get_mut(key.cluster()) else { return };
        let at = self.held.iter().position(|slot| slot.key == *key);
        match at.and_then(|at| self.held.remove(at)) {
            Some(slot) => self.suspects -= usize::from(slot.suspect),
            None => load.stalled -= 1,
        }
        load.running -= 1;
        if load.running == 0 {
            self.loads.remove(key.cluster());
        }
    }

    /// Frees the slots of the runs that have stalled by `now`.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some(slot) = self.held.pop_front_if(|slot| slot.stalls_at <= now) {
            self.suspects -= usize::from(slot.suspect);
            if let Some(load) = self.loads.get_mut(slot.key.cluster()) {
                load.stalled += 1;
            }
        }
    }

    pub(super) fn next_stall(&self) -> Option<Instant> {
        self.held.front().map(|slot| slot.stalls_at)
    }

    /// How many runs there are, and how many of them have stalled.
    pub(super) fn counts(&self) -> (usize, usize) {
        let running = self.loads.values().map(|load| load.running).sum();
        (running, running - self.held.len())
    }
}
