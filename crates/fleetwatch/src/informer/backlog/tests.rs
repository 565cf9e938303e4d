use std::collections::BTreeMap;

use super::*;
use crate::{
    Projection, Watch,
    event::{Condition, Counts, Spec},
    object::fixtures::{for_seeds, packer},
};

fn object(name: usize, uid: usize, version: usize) -> Object {
    let json = format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}"}}}}"#
    );
    packer(Projection::default()).pack_json(json.as_bytes()).unwrap()
}

fn cache() -> CacheId {
    let watch: Watch = "pods".parse().unwrap();
    CacheId::new(Spec { cluster: "one".into(), watch, resource: None })
}

/// `mark` tells statuses apart.
fn status(cache: &CacheId, mark: u64) -> CacheStatus {
    let counts = Counts { events: mark, ..Counts::default() };
    CacheStatus::new(cache.clone(), Condition::syncing(), counts, None)
}

fn push(backlog: &mut Backlog, deltas: impl IntoIterator<Item = Delta>, limit: usize) {
    backlog.extend(deltas.into_iter().map(|delta| (cache(), delta)), limit);
}

fn pop(backlog: &mut Backlog) -> Option<Delta> {
    backlog.pop().map(|(_, delta)| delta)
}

fn merged(deltas: Vec<Delta>) -> Vec<Delta> {
    let mut backlog = Backlog::default();
    push(&mut backlog, deltas, 0);
    std::iter::from_fn(|| pop(&mut backlog)).collect()
}

/// Folds an event, which must fit what was delivered before.
fn deliver(delta: Delta, known: &mut BTreeMap<String, Object>) {
    match delta {
        Delta::Added(new) => assert!(known.insert(new.name().into(), new).is_none()),
        Delta::Updated { old, new } => {
            assert_eq!(old.uid(), new.uid());
            assert!(known.insert(new.name().into(), new).unwrap().ptr_eq(&old));
        }
        Delta::Deleted { old, .. } => assert!(known.remove(old.name()).unwrap().ptr_eq(&old)),
        Delta::State { .. } | Delta::Detached(_) => {}
    }
}

#[test]
fn a_lagging_reader_reaches_the_final_state_through_a_bounded_queue() {
    const LIMIT: usize = 4;
    for_seeds(300, |random| {
        let (id, mut backlog) = (cache(), Backlog::default());
        let (mut current, mut known) = (BTreeMap::<String, Object>::new(), BTreeMap::new());
        let eagerness = random.u8(..4);
        for version in 0..200 {
            let name = random.usize(..6);
            let mut deltas = Vec::new();
            match (current.remove(&name.to_string()), random.u8(..6)) {
                (Some(old), 0) => deltas.push(Delta::gone(old, DeleteCause::Deleted)),
                (Some(old), 1) => deltas.push(Delta::Updated { old: old.clone(), new: old }),
                (old, choice) => {
                    let kept = old.as_ref().filter(|_| choice > 2);
                    let uid = kept.map_or(version, |old| old.uid().parse().unwrap());
                    Delta::replace(
                        old,
                        object(name, uid, version),
                        DeleteCause::Missing,
                        &mut deltas,
                    );
                }
            }
            if let Some(Delta::Added(new) | Delta::Updated { new, .. }) = deltas.last() {
                current.insert(name.to_string(), new.clone());
            }
            deltas.push(Delta::State { status: status(&id, 0), first: false });
            push(&mut backlog, deltas, LIMIT);
            assert!(backlog.len() <= (known.len() + current.len() + 1).max(LIMIT + 3));
            (0..random.u8(..=eagerness))
                .filter_map(|_| pop(&mut backlog))
                .for_each(|d| deliver(d, &mut known));
        }
        std::iter::from_fn(|| pop(&mut backlog)).for_each(|delta| deliver(delta, &mut known));
        let addresses = |objects: &BTreeMap<_, Object>| {
            objects.values().map(Object::address).collect::<Vec<_>>()
        };
        assert_eq!(addresses(&known), addresses(&current));
    });
}

#[test]
fn nothing_merges_below_the_limit() {
    let (first, second) = (object(1, 1, 1), object(1, 1, 2));
    let mut backlog = Backlog::default();
    push(&mut backlog, [Delta::Added(first.clone())], 2);
    push(&mut backlog, [Delta::Updated { old: first, new: second }], 2);
    assert_eq!(backlog.len(), 2);
}

#[test]
fn the_last_state_stays_behind_the_objects() {
    let id = cache();
    let state = |mark, first| Delta::State { status: status(&id, mark), first };
    let rest = merged(vec![state(1, true), Delta::Added(object(1, 1, 1)), state(2, false)]);
    assert!(
        matches!(&rest[..], [Delta::Added(_), Delta::State { status, first: true }] if status.events() == 2)
    );
}

#[test]
fn a_cache_that_came_and_went_unheard_leaves_no_trace() {
    let (id, only) = (cache(), object(1, 1, 1));
    let visit = |first| {
        vec![
            Delta::Added(only.clone()),
            Delta::State { status: status(&id, 0), first },
            Delta::gone(only.clone(), DeleteCause::Unwatched),
            Delta::Detached(status(&id, 0)),
        ]
    };
    assert!(merged(visit(true)).is_empty());
    assert!(matches!(merged(visit(false))[..], [Delta::Detached(_)]));
}
