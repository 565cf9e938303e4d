use std::hash::{BuildHasher, RandomState};

use super::*;
use crate::{
    Reason,
    object::fixtures::{self, Model, for_seeds},
};

fn dropping(pointers: &[&str]) -> Projection {
    pointers.iter().fold(Projection::default(), |p, pointer| p.drop_field(pointer).unwrap())
}

#[test]
fn projections_that_drop_the_same_are_equal() {
    let hasher = RandomState::new();
    for (a, b) in [
        (dropping(&["/b", "/a", "/b"]), dropping(&["/a", "/b"])),
        (dropping(&["/a/b", "/a"]), dropping(&["/a"])),
        (dropping(&["/spec"]).metadata_only(), dropping(&[]).metadata_only()),
        (dropping(&["/metadata/managedFields/0"]), dropping(&[])),
        (dropping(&["/metadata/managedFields"]).keep_managed_fields(), dropping(&[])),
    ] {
        assert_eq!(a, b);
        assert_eq!(hasher.hash_one(&a), hasher.hash_one(&b));
    }
    assert_ne!(dropping(&["/a", "/ab"]), dropping(&["/a"]));
    assert_ne!(dropping(&[]).keep_managed_fields(), dropping(&[]));
}

#[test]
fn what_the_cache_needs_cannot_be_dropped() {
    let within = ["", "/metadata", "/metadata/labels/app", "spec", "/a~b"];
    for pointer in ESSENTIAL.into_iter().chain(within) {
        let error = Projection::default().drop_field(pointer).unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidInput, "{pointer}");
    }
    assert_eq!(dropping(&["/metadata/names", "/kinds", "/"]).dropped_fields().count(), 3);
}

#[test]
fn a_union_keeps_exactly_what_either_keeps() {
    for_seeds(500, |random| {
        let example = fixtures::object(random);
        let (a, b) = (Model::new(random, &example), Model::new(random, &example));
        let union = a.projection.union(&b.projection);
        assert_eq!(union, b.projection.union(&a.projection));
        for _ in 0..30 {
            let pointer = fixtures::pointer(random, &example);
            assert_eq!(!union.drops(&pointer), a.keeps(&pointer) || b.keeps(&pointer), "{pointer}");
        }
    });
}
