//! Which key runs when. It does no I/O and reads no clock.

mod slots;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use self::slots::Slots;
use super::{Action, ReconcilerStats, metrics::Metrics, priority::Priority};
use crate::{GroupResource, Key, context::jitter};

/// Longer times would overflow an instant, and are as good as never.
const NEVER: Duration = Duration::from_hours(30 * 365 * 24);

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) total: usize,
    pub(super) per_cluster: usize,
    pub(super) stall_after: Duration,
    pub(super) first_pause: Duration,
    pub(super) longest_pause: Duration,
}

/// What the informer knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyState {
    Found,
    Absent,
    /// Its cache has synced before, but cannot tell now.
    Unknown,
    NotSynced,
    NotServed,
    NotWatched,
    /// Another replica runs it.
    NotOwned,
}

/// What became of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CacheChange {
    Synced,
    Unsynced,
    Detached,
}

pub(super) struct Schedule {
    limits: Limits,
    lanes: HashMap<Arc<str>, Lane>,
    /// The clusters that have queued keys, the one whose turn it is first.
    turns: VecDeque<Arc<str>>,
    timers: BTreeSet<(Instant, Key)>,
    slots: Slots,
    /// The latest time that it has been told.
    now: Instant,
    pub(super) metrics: Metrics,
    runs: u64,
    failures: u64,
    unwatched: u64,
}

/// The keys of one cluster.
#[derive(Default)]
struct Lane {
    entries: HashMap<Key, Entry>,
    queue: BTreeMap<QueuePosition, Key>,
}

/// A priority, and then the order of arrival.
type QueuePosition = (Priority, u64);

struct Entry {
    phase: Phase,
    /// When it was queued, or its run began.
    since: Instant,
    /// How many runs in a row have failed.
    failures: u32,
    /// Whether its cache has reported the object, which proves that it has synced.
    seen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Queued(QueuePosition),
    Running {
        then: AfterRun,
        /// Whether the run may have found its object unknown.
        may_have_seen_unknown: bool,
    },
    Waiting {
        due: Option<Instant>,
        /// Whether it runs as soon as its cache can tell if it exists.
        for_cache: bool,
    },
}

/// What becomes of a key when its run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AfterRun {
    FollowAction,
    RunAgain,
    Remove,
}

const WAITING_FOR_CACHE: Phase = Phase::Waiting { due: None, for_cache: true };

impl Default for Limits {
    fn default() -> Self {
        Self {
            total: 32,
            per_cluster: 8,
            stall_after: Duration::from_secs(10),
            first_pause: Duration::from_millis(100),
            longest_pause: Duration::from_mins(5),
        }
    }
}

impl Limits {
    fn pause_after(&self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        let pause = self.first_pause.saturating_mul(factor).min(self.longest_pause).min(NEVER);
        pause - jitter(pause / 4)
    }
}

impl Schedule {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        let (lanes, turns, timers, runs, failures, unwatched) = Default::default();
        let (slots, metrics) = (Slots::new(limits), Metrics::new(limits.total));
        Self { limits, lanes, turns, timers, slots, now, metrics, runs, failures, unwatched }
    }

    /// Sets the time at which the next triggers count as queued.
    pub(super) fn at(&mut self, now: Instant) -> &mut Self {
        self.now = now;
        self
    }

    pub(super) fn add(&mut self, key: Key) {
        self.trigger(key, Priority::Change, false);
    }

    /// The next key to run, if one may. It counts as running until [`finish`](Self::finish).
    pub(super) fn start(
        &mut self,
        now: Instant,
        key_state: impl Fn(&Key) -> KeyState,
    ) -> Option<Key> {
        self.at(now).slots.advance(now);
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.add(key);
        }
        while self.slots.has_room() {
            let at = self.turns.iter().position(|cluster| self.slots.admits(cluster))?;
            let cluster = self.turns.remove(at)?;
            let lane = self.lanes.get_mut(&cluster)?;
            let (_, key) = lane.queue.pop_first()?;
            if !lane.queue.is_empty() {
                self.turns.push_back(cluster);
            }
            let entry = lane.entries.get_mut(&key)?;
            let may_have_seen_unknown = match key_state(&key) {
                KeyState::Found | KeyState::Absent => false,
                KeyState::Unknown => true,
                // The removal of a resource deletes its objects, and that is work too.
                KeyState::NotServed if entry.seen => true,
                KeyState::NotServed | KeyState::NotSynced => {
                    entry.phase = WAITING_FOR_CACHE;
                    continue;
                }
                KeyState::NotOwned => {
                    self.remove(&key);
                    continue;
                }
                KeyState::NotWatched => {
                    // A key that its cache once reported has simply left with that cache. Any other
                    // was triggered by mistake, which is logged.
                    if !entry.seen {
                        self.count_unwatched(&key);
                    }
                    self.remove(&key);
                    continue;
                }
            };
            entry.phase = Phase::Running { then: AfterRun::FollowAction, may_have_seen_unknown };
            let queued = std::mem::replace(&mut entry.since, now);
            self.metrics.queue_seconds.observe((now - queued).as_secs_f64());
            self.slots.take(key.clone(), now);
            return Some(key);
        }
        None
    }

    /// Ends a run, which has failed if there is no `action`.
    pub(super) fn finish(&mut self, key: &Key, action: Option<Action>, now: Instant) {
        self.at(now).slots.release(key);
        self.runs += 1;
        self.metrics.requeues += u64::from(action.is_some_and(|own| own.repeat_after.is_some()));
        if let Some(began) = self.entry(key).map(|entry| entry.since) {
            self.metrics.run_seconds.observe((now - began).as_secs_f64());
        }
        self.failures += u64::from(action.is_none());
        let limits = self.limits;
        let Some(entry) = self.entry(key) else { return };
        let Phase::Running { then, may_have_seen_unknown } = entry.phase else { return };
        entry.failures = if action.is_some() { 0 } else { entry.failures.saturating_add(1) };
        let delay = match action {
            Some(action) => action.repeat_after,
            None => Some(limits.pause_after(entry.failures)),
        };
        let due = delay.map(|delay| now + delay.min(NEVER));
        entry.phase = Phase::Waiting { due, for_cache: may_have_seen_unknown };
        match then {
            AfterRun::RunAgain => self.add(key.clone()),
            AfterRun::FollowAction if due.is_some() || may_have_seen_unknown => {
                self.timers.extend(due.map(|due| (due, key.clone())));
            }
            AfterRun::FollowAction | AfterRun::Remove => self.remove(key),
        }
    }

    /// Wakes or drops the keys that a change to a cache concerns. Without a `resource`, that may be
    /// any key of the cluster.
    pub(super) fn review(
        &mut self,
        cluster: &str,
        resource: Option<&GroupResource>,
        change: CacheChange,
        key_state: impl Fn(&Key) -> KeyState,
    ) {
        let Some(lane) = self.lanes.get_mut(cluster) else { return };
        let (mut woken, mut dropped) = (Vec::new(), Vec::new());
        let concerns = |key: &Key| resource.is_none_or(|resource| resource == key.resource());
        for (key, entry) in lane.entries.iter_mut().filter(|(key, _)| concerns(key)) {
            if change == CacheChange::Detached && key_state(key).is_dropped() {
                dropped.push(key.clone());
                continue;
            }
            let wakes = match &mut entry.phase {
                Phase::Running { may_have_seen_unknown, .. } if change == CacheChange::Unsynced => {
                    *may_have_seen_unknown = true;
                    false
                }
                Phase::Running { may_have_seen_unknown, .. } => match key_state(key) {
                    KeyState::Found => *may_have_seen_unknown,
                    // A lagging subscriber may hear of a recovery without its outage.
                    KeyState::Absent => *may_have_seen_unknown || change == CacheChange::Synced,
                    _ => false,
                },
                Phase::Waiting { .. } if change == CacheChange::Synced && entry.failures > 0 => {
                    true
                }
                Phase::Waiting { for_cache, .. } => *for_cache && key_state(key).is_certain(),
                Phase::Queued(_) => false,
            };
            woken.extend(wakes.then(|| key.clone()));
        }
        woken.into_iter().for_each(|key| self.add(key));
        self.drop_keys(&dropped);
    }

    /// Looks again at the keys that wait for a cache.
    pub(super) fn sweep(&mut self, key_state: impl Fn(&Key) -> KeyState) {
        let entries = self.lanes.values().flat_map(|lane| &lane.entries);
        let held =
            entries.filter(|(_, e)| matches!(e.phase, Phase::Waiting { for_cache: true, .. }));
        for key in held.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            match key_state(&key) {
                key_state if key_state.is_dropped() => self.remove(&key),
                key_state if key_state.is_certain() => self.add(key),
                _ => {}
            }
        }
    }

    pub(super) fn drop_all(&mut self) {
        let keys = self.lanes.values().flat_map(|lane| lane.entries.keys());
        self.drop_keys(&keys.cloned().collect::<Vec<_>>());
    }

    /// The next instant at which a key may start without a new event, because its delay ends or a
    /// run stalls.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let due = self.timers.first().map(|(due, _)| *due);
        due.into_iter().chain(self.slots.next_stall()).min()
    }

    pub(super) fn stats(&self) -> ReconcilerStats {
        let keys: usize = self.lanes.values().map(|lane| lane.entries.len()).sum();
        let queued = self.lanes.values().map(|lane| lane.queue.len()).sum();
        let (running, stalled) = self.slots.counts();
        let Self { runs, failures, unwatched, .. } = *self;
        ReconcilerStats {
            queued,
            waiting: keys - queued - running,
            running,
            stalled,
            runs,
            failures,
            unwatched,
        }
    }

    pub(super) fn read_metrics(&self, now: Instant) -> Metrics {
        let entries = self.lanes.values().flat_map(|lane| lane.entries.values());
        let running = entries.filter(|entry| matches!(entry.phase, Phase::Running { .. }));
        Metrics {
            running_for: running.map(|entry| now - entry.since).collect(),
            ..self.metrics.clone()
        }
    }

    /// Queues a key. `seen` says that the trigger is an event of the key's own cache.
    pub(super) fn trigger(&mut self, key: Key, priority: Priority, seen: bool) {
        let lane = match self.lanes.get_mut(key.cluster()) {
            Some(lane) => lane,
            None => self.lanes.entry(key.cluster().into()).or_default(),
        };
        let entry = lane.entries.entry(key.clone());
        let entry =
            entry.or_insert(Entry { phase: WAITING_FOR_CACHE, since: self.now, failures: 0, seen });
        entry.seen |= seen;
        match &mut entry.phase {
            Phase::Queued(place) if priority < place.0 => {
                lane.queue.remove(place);
            }
            Phase::Queued(_) => return,
            Phase::Running { then, .. } => return *then = AfterRun::RunAgain,
            Phase::Waiting { due, .. } => {
                if let Some(due) = due {
                    self.timers.remove(&(*due, key.clone()));
                }
                if lane.queue.is_empty() {
                    self.turns.push_back(key.cluster().into());
                }
                entry.since = self.now;
            }
        }
        self.metrics.adds += 1;
        entry.phase = Phase::Queued((priority, self.metrics.adds));
        lane.queue.insert((priority, self.metrics.adds), key);
    }

    fn count_unwatched(&mut self, key: &Key) {
        self.unwatched += 1;
        if self.unwatched.is_power_of_two() {
            let count = self.unwatched;
            tracing::warn!(%key, count, "dropped a key that the reconciler's informer does not watch");
        }
    }

    /// As [`finish`](Self::finish), for a failure that another run would not cure.
    pub(super) fn give_up(&mut self, key: &Key, now: Instant) {
        self.failures += 1;
        self.metrics.terminal_failures += 1;
        self.finish(key, Some(Action::done()), now);
    }

    /// Forgets the keys. A running key stays until its run ends, so that it cannot start a second
    /// time meanwhile.
    fn drop_keys(&mut self, keys: &[Key]) {
        if keys.is_empty() {
            return;
        }
        for key in keys {
            match self.entry(key).map(|entry| &mut entry.phase) {
                Some(Phase::Running { then, .. }) => *then = AfterRun::Remove,
                _ => self.remove(key),
            }
        }
        let clusters: BTreeSet<_> = keys.iter().map(Key::cluster).collect();
        self.turns.retain(|cluster| {
            !clusters.contains(&**cluster)
                || self.lanes.get_mut(cluster).is_some_and(|Lane { entries, queue }| {
                    queue.retain(|_, key| entries.contains_key(key));
                    !queue.is_empty()
                })
        });
    }

    /// Forgets a key and its timer. If the key is queued, the caller has to take it out of the
    /// queue.
    fn remove(&mut self, key: &Key) {
        let Some(lane) = self.lanes.get_mut(key.cluster()) else { return };
        if let Some(Entry { phase: Phase::Waiting { due: Some(due), .. }, .. }) =
            lane.entries.remove(key)
        {
            self.timers.remove(&(due, key.clone()));
        }
        if lane.entries.is_empty() {
            self.lanes.remove(key.cluster());
        }
    }

    fn entry(&mut self, key: &Key) -> Option<&mut Entry> {
        self.lanes.get_mut(key.cluster())?.entries.get_mut(key)
    }
}

impl KeyState {
    fn is_dropped(self) -> bool {
        matches!(self, Self::NotWatched | Self::NotOwned)
    }

    fn is_certain(self) -> bool {
        matches!(self, Self::Found | Self::Absent)
    }
}
