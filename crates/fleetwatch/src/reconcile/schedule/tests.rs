use std::collections::BTreeSet;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A schedule, with a clock that moves only when told and one standing for all keys.
struct Bench {
    schedule: Schedule,
    now: Instant,
    key_state: KeyState,
}

/// `a1` is the object `1` in the cluster `a`.
fn key(name: &str) -> Key {
    Key::new(&name[..1], GroupResource::new("", "nodes"), &name[1..])
}

impl Bench {
    fn new(total: usize, per_cluster: usize) -> Self {
        let limits = Limits { total, per_cluster, first_pause: SECOND, ..Limits::default() };
        Self {
            schedule: Schedule::new(limits, Instant::now()),
            now: Instant::now(),
            key_state: KeyState::Found,
        }
    }

    fn add(&mut self, names: &str) {
        names.split(' ').for_each(|name| self.schedule.add(key(name)));
    }

    /// Starts all that may start.
    fn start(&mut self) -> String {
        let keys = std::iter::from_fn(|| self.schedule.start(self.now, |_| self.key_state));
        keys.map(|key| format!("{}{}", key.cluster(), key.name())).collect::<Vec<_>>().join(" ")
    }

    fn end(&mut self, name: &str, action: Option<Action>) {
        self.schedule.finish(&key(name), action, self.now);
    }

    fn done(&mut self, name: &str) {
        self.end(name, Some(Action::done()));
    }

    fn handle_events(&mut self, change: CacheChange, key_state: KeyState) {
        self.key_state = key_state;
        self.schedule.review("a", None, change, |_| key_state);
    }

    /// Moves to the next deadline, and returns how far that was.
    fn wait(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.now, self.schedule.deadline().unwrap());
        self.now - before
    }

    fn is_empty(&self) -> bool {
        let Schedule { lanes, turns, .. } = &self.schedule;
        lanes.is_empty() && turns.is_empty() && self.schedule.deadline().is_none()
    }
}

#[test]
fn a_key_is_queued_once_and_triggers_during_its_run_make_one_more() {
    let mut bench = Bench::new(8, 4);
    bench.add("a1 a2 a1");
    assert_eq!(bench.start(), "a1 a2");
    bench.add("a1 a1");
    assert_eq!(bench.start(), "");
    bench.done("a1");
    bench.done("a2");
    assert_eq!(bench.start(), "a1");
    bench.done("a1");
    assert!(bench.is_empty());
}

#[test]
fn pauses_double_up_to_the_longest_and_a_success_resets_them() {
    let mut bench = Bench::new(8, 4);
    bench.add("a1");
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256].into_iter().chain([300; 40]) {
        assert_eq!(bench.start(), "a1");
        bench.end("a1", None);
        assert_eq!(bench.start(), "");
        assert!((SECOND * seconds * 3 / 4..=SECOND * seconds).contains(&bench.wait()));
    }
    bench.start();
    bench.end("a1", Some(Action::requeue(SECOND * 7)));
    assert_eq!(bench.wait(), SECOND * 7);
    bench.start();
    bench.end("a1", None);
    assert!(bench.wait() <= SECOND);
}

#[test]
fn a_trigger_replaces_a_timer() {
    let mut bench = Bench::new(8, 4);
    bench.add("a1");
    bench.start();
    bench.end("a1", Some(Action::requeue(Duration::MAX)));
    bench.add("a1");
    assert_eq!(bench.start(), "a1");
    bench.done("a1");
    assert!(bench.is_empty());
}

#[test]
fn clusters_take_turns_within_their_limit() {
    let mut bench = Bench::new(4, 2);
    bench.add("a1 a2 a3 a4");
    assert_eq!(bench.start(), "a1 a2");
    bench.add("b1 b2 c1 c2");
    assert_eq!(bench.start(), "b1 c1");
    for (ended, next) in [("c1", "b2"), ("a1", "a3"), ("a2", "c2"), ("b1", "a4")] {
        bench.done(ended);
        assert_eq!(bench.start(), next);
    }
}

#[test]
fn stalled_runs_free_their_slots_and_their_clusters_share_half() {
    let mut bench = Bench::new(4, 3);
    bench.add("a1 a2 a3 a4 b1 b2 b3 c1 c2 d1 d2");
    assert_eq!(bench.start(), "a1 b1 c1 d1");
    assert_eq!(bench.wait(), SECOND * 10);
    assert_eq!(bench.start(), "a2 b2");
    bench.add("e1 e2 e3");
    assert_eq!(bench.start(), "e1 e2");
    let stats = bench.schedule.stats();
    assert_eq!((stats.running, stats.stalled, stats.queued), (8, 4, 6));
}

#[test]
fn a_key_waits_for_its_first_sync() {
    for key_state in [KeyState::NotSynced, KeyState::NotServed] {
        let mut bench = Bench::new(8, 4);
        bench.handle_events(CacheChange::Unsynced, key_state);
        bench.add("a1");
        assert_eq!(bench.start(), "");
        bench.handle_events(CacheChange::Synced, KeyState::Absent);
        assert_eq!(bench.start(), "a1");
    }
}

#[test]
fn an_object_that_went_with_its_resource_runs() {
    let mut bench = Bench::new(8, 4);
    bench.schedule.trigger(key("a1"), Priority::Change, true);
    bench.handle_events(CacheChange::Detached, KeyState::NotServed);
    assert_eq!(bench.start(), "a1");
}

#[test]
fn a_run_that_overlaps_an_outage_in_any_way_is_repeated() {
    for order in
        ["down start end up", "start down end up", "down start up end", "start down up end"]
    {
        let mut bench = Bench::new(8, 4);
        bench.add("a1");
        for step in order.split(' ') {
            match step {
                "down" => bench.handle_events(CacheChange::Unsynced, KeyState::Unknown),
                "up" => bench.handle_events(CacheChange::Synced, KeyState::Absent),
                "start" => assert_eq!(bench.start(), "a1"),
                _ => bench.done("a1"),
            }
        }
        assert_eq!(bench.start(), "a1", "{order}");
        bench.done("a1");
        assert!(bench.is_empty(), "{order}");
    }
}

#[test]
fn a_recovery_ends_a_backoff_but_not_a_requested_delay() {
    let mut bench = Bench::new(8, 4);
    bench.add("a1 a2");
    bench.start();
    bench.end("a1", None);
    bench.end("a2", Some(Action::requeue(SECOND)));
    bench.handle_events(CacheChange::Synced, KeyState::Found);
    assert_eq!(bench.start(), "a1");
}

#[test]
fn a_departed_cluster_leaves_nothing_and_its_running_key_does_not_overlap() {
    let mut bench = Bench::new(8, 2);
    bench.add("a1 a2 a3 a4");
    bench.start();
    bench.end("a1", None);
    assert_eq!(bench.start(), "a3");
    bench.handle_events(CacheChange::Detached, KeyState::NotWatched);
    bench.end("a2", None);

    bench.handle_events(CacheChange::Synced, KeyState::Found);
    bench.add("a3");
    assert_eq!(bench.start(), "");
    bench.done("a3");
    assert_eq!(bench.start(), "a3");
    bench.done("a3");
    assert!(bench.is_empty());
}

#[test]
fn a_sweep_drops_the_keys_of_a_member_that_never_came() {
    let mut bench = Bench::new(8, 4);
    bench.key_state = KeyState::NotSynced;
    bench.add("a1");
    bench.start();
    bench.schedule.sweep(|_| KeyState::NotSynced);
    assert_eq!(bench.schedule.stats().waiting, 1);
    bench.schedule.sweep(|_| KeyState::NotWatched);
    assert!(bench.is_empty());
}

#[test]
fn random_histories_keep_the_limits_and_lose_no_trigger() {
    use KeyState::{Absent, Found, NotSynced, NotWatched, Unknown};
    for seed in 0..200 {
        let (mut random, mut bench) = (fastrand::Rng::with_seed(seed), Bench::new(3, 2));
        let (mut owed, mut running) = (BTreeSet::new(), BTreeSet::new());
        for step in 0..400 {
            let name = format!("{}{}", random.char('a'..='c'), random.u8(..4));
            let (calm, roll) = (step >= 300, random.u8(..8));
            match roll {
                _ if calm => {
                    bench.handle_events(CacheChange::Synced, Found);
                    bench.now += SECOND * 600;
                    std::mem::take(&mut running).iter().for_each(|name: &String| bench.done(name));
                }
                0..3 => {
                    bench.add(&name);
                    owed.insert(name);
                }
                3..6 if running.remove(&name) => {
                    let actions = [None, Some(Action::done()), Some(Action::requeue(SECOND))];
                    let action = random.choice(actions).unwrap();
                    owed.extend(action.is_none_or(|a| a != Action::done()).then(|| name.clone()));
                    bench.end(&name, action);
                }
                3..7 => bench.now += SECOND * random.u32(..4),
                _ => {
                    match random.choice([Found, Absent, Unknown, NotSynced, NotWatched]).unwrap() {
                        key_state @ (Found | Absent) => {
                            bench.handle_events(CacheChange::Synced, key_state)
                        }
                        NotWatched => bench.handle_events(CacheChange::Detached, NotWatched),
                        key_state => bench.handle_events(CacheChange::Unsynced, key_state),
                    }
                }
            }
            let key_state = |key: &Key| if key.cluster() == "a" { bench.key_state } else { Found };
            while let Some(key) = bench.schedule.start(bench.now, key_state) {
                assert!(!matches!(key_state(&key), NotSynced | NotWatched), "seed {seed}");
                let name = format!("{}{}", key.cluster(), key.name());
                owed.remove(&name);
                assert!(running.insert(name), "seed {seed}: {key} overlaps");
                let own = running.iter().filter(|name| name.starts_with(key.cluster()));
                assert!(own.count() <= 2, "seed {seed}");
            }
            if bench.key_state == NotWatched {
                bench.handle_events(CacheChange::Detached, NotWatched);
            }
            let stats = bench.schedule.stats();
            assert_eq!(stats.running, running.len(), "seed {seed}");
            assert!(stats.running - stats.stalled <= 3, "seed {seed}");
        }
        // The cluster that came and went may have had keys dropped.
        owed.retain(|name| !name.starts_with('a'));
        assert!(owed.is_empty() && bench.is_empty(), "seed {seed}: {owed:?}");
    }
}
