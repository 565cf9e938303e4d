//! A seeded simulation: the real library and gateway against model clusters, on paused time.
//!
//! A seed picks options, a fleet and some kinds of [`action`], and takes random steps. What must
//! always hold is asserted after each step and on each event. Then the faults stop, and everything
//! has to converge. At the end everything is dropped or stopped, and nothing may be left.
//!
//! | Variable | Effect |
//! |---|---|
//! | `FLEETWATCH_SEEDS` | One seed, such as `7`, or a range, such as `0..100000` |
//! | `FLEETWATCH_JOURNAL` | If set, prints every step, request and event |

#![allow(clippy::unwrap_used)]

#[macro_use]
mod journal;

mod action;
mod consumer;
mod etcd;
mod fold;
mod gateway;
mod ownership;
mod program;
mod reader;
mod regressions;
mod run;
mod server;
mod shards;
mod site;
mod wish;
mod world;

use std::{env, ops::Range};

const DEFAULT_SEEDS: Range<u64> = 0..300;
const SEEDS_BETWEEN_REPORTS: u64 = 1000;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("FLEETWATCH_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| -> u64 {
        text.parse().expect("FLEETWATCH_SEEDS is a number, or a range such as 0..1000")
    };
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "FLEETWATCH_SEEDS is an empty range");
    seeds
}

/// Runs each seed, or by default the first `count`. A panic names the seed.
fn for_few_seeds<T>(count: usize, run: fn(u64) -> T) -> Vec<T> {
    let count = if seeds() == DEFAULT_SEEDS { count } else { usize::MAX };
    let outcomes = seeds().take(count).map(|seed| {
        std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("with FLEETWATCH_SEEDS={seed}"))
    });
    outcomes.collect()
}

#[test]
fn the_guarantees_hold_for_every_seed() {
    let (seeds, verbose) = (seeds(), env::var_os("FLEETWATCH_JOURNAL").is_some());
    for (seed, count) in seeds.zip(1..) {
        let outcome = run::run(seed, verbose);
        print!("{}", outcome.journal);
        if let Some(failure) = outcome.failure {
            panic!(
                "seed {seed} fails: {failure}\nTo see each step of it, run:\n\
                 FLEETWATCH_SEEDS={seed} FLEETWATCH_JOURNAL=1 \
                 cargo test -p fleetwatch-tests --test simulation every_seed"
            );
        }
        if count % SEEDS_BETWEEN_REPORTS == 0 {
            println!("{count} seeds have passed");
        }
    }
}

#[test]
fn the_guarantees_hold_through_stops_crashes_and_damaged_files() {
    let verbose = env::var_os("FLEETWATCH_JOURNAL").is_some();
    // These runs take longer, so by default there are fewer.
    let count = if seeds() == DEFAULT_SEEDS { 100 } else { usize::MAX };
    for seed in seeds().take(count) {
        let outcome = run::run_with(seed, verbose, true);
        print!("{}", outcome.journal);
        assert_eq!(outcome.failure, None, "with FLEETWATCH_SEEDS={seed}");
    }
    assert!(seeds().count() < 100 || reader::RESTORED_SEEN.get() > 100, "little was restored");
}

/// Tokio wakes the gateway's watches in an order of its own, which has no effect on any of them. So
/// the lines of each of its clients are set apart.
fn by_actor(journal: &str) -> impl Iterator<Item = &str> {
    let mut lines: Vec<_> = journal.lines().collect();
    lines
        .sort_by_key(|line| line.split_once("      client ").map(|(_, own)| own.split(' ').next()));
    lines.into_iter()
}

#[test]
fn a_seed_repeats_step_for_step() {
    for seed in seeds().take(40) {
        let [first, second] = [(); 2].map(|()| run::run(seed, true).journal);
        assert!(!first.is_empty());
        for (first, second) in by_actor(&first).zip(by_actor(&second)) {
            assert_eq!(first, second, "two runs of seed {seed} part");
        }
        assert_eq!(first.len(), second.len(), "one run of seed {seed} is longer");
    }
}
