use testkit::corpus::Corpus;

use super::*;
use crate::object::fixtures::{self, for_seeds};

/// The length of the patch, once it has been seen to work.
fn round_trip(base: &[u8], target: &[u8], limit: usize) -> Option<usize> {
    round_trip_with(base, target, b"", limit)
}

fn round_trip_with(base: &[u8], target: &[u8], uid: &[u8], limit: usize) -> Option<usize> {
    let (mut patch, mut out) = (b"before".to_vec(), b"kept".to_vec());
    if !diff(base, target, uid, limit, &mut patch) {
        assert_eq!(patch, b"before");
        return None;
    }
    apply(base, &patch[6..], uid, &mut out);
    assert_eq!(out, [b"kept", target].concat());
    assert!(patch.len() - 6 <= limit);
    Some(patch.len() - 6)
}

#[test]
fn a_patch_gives_back_its_target_whatever_was_inserted_removed_or_moved() {
    let pods = Corpus::new(1).workloads(4).pods(8);
    for_seeds(1000, |random| {
        let base = random.choice(&pods).unwrap().json().into_bytes();
        let mut target = base.clone();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..=target.len());
            let end = target.len().min(at + random.usize(..200));
            let removed = Vec::from_iter(target.drain(at..end));
            let inserted = if random.bool() { removed } else { fixtures::text(random).into() };
            let at = if random.bool() { at } else { random.usize(..=target.len()) };
            target.splice(at..at, inserted);
        }
        assert!(round_trip(&base, &target, 2000).is_some());
    });
}

#[test]
fn any_two_texts_give_a_working_patch_or_none() {
    for_seeds(5000, |random| {
        let mut text = || {
            let letters = &b"\"a0:\xff"[..random.usize(1..=5)];
            Vec::from_iter((0..random.usize(..120)).filter_map(|_| random.choice(letters).copied()))
        };
        let (base, target) = (text(), text());
        let uid = &target[random.usize(..=target.len())..];
        round_trip_with(&base, &target, uid, random.usize(..200));
    });
}

#[test]
fn a_patch_does_not_repeat_the_uid() {
    let uids = ["0b9a7c1e-53d2-4f60-8a41-6c2e9d7f3b15", "0be41f77-c0a8-4d19-b3e5-92a8d04c6e75"];
    let [base, target] = uids.map(|uid| format!(r#"{{"uid":"{uid}","generation":1}}"#));
    let length = round_trip_with(base.as_bytes(), target.as_bytes(), uids[1].as_bytes(), 100);
    assert_eq!(length, Some(4));
}

#[test]
fn a_replica_takes_a_few_hundred_bytes_and_an_equal_body_none() {
    for seed in 0..20 {
        let pods = Corpus::new(seed).workloads(1).pods(2);
        let [base, target] = [&pods[0], &pods[1]].map(|pod| pod.json().into_bytes());
        assert!(round_trip(&base, &target, 700).is_some(), "seed {seed}");
        assert_eq!(round_trip(&base, &base, 0), Some(0));
    }
}

#[test]
fn a_pod_of_another_workload_is_given_up_on() {
    let pods = Corpus::new(1).pods(2);
    assert_eq!(round_trip(pods[0].json().as_bytes(), pods[1].json().as_bytes(), 700), None);
}
