//! The form of the Leases. Replicas of different releases share it during a rollout.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{ResourceExt, api::ObjectMeta};
use xxhash_rust::xxh3::xxh3_64;

use crate::replicas::leases::{self, Timing};

/// The label on every Lease of a group.
pub(super) const GROUP: &str = "fleetwatch.dev/replica-group";

/// On a replica's own Lease: its name.
pub(super) const REPLICA: &str = "fleetwatch.dev/replica";
/// On a replica's own Lease: where the others can reach it.
pub(super) const ADDRESS: &str = "fleetwatch.dev/address";
/// On a replica's own Lease: it wants no members any more.
pub(super) const LEAVING: &str = "fleetwatch.dev/leaving";

/// On a claim: the member's name.
pub(super) const MEMBER: &str = "fleetwatch.dev/member";
/// On a claim: the identity of a replica that is ready to take over.
pub(super) const SUCCESSOR: &str = "fleetwatch.dev/successor";

const NAME_CHARS: usize = 63;

pub(super) fn annotation<'a>(lease: &'a Lease, key: &str) -> Option<&'a str> {
    lease.annotations().get(key).map(String::as_str)
}

pub(super) fn replica_lease_name(group: &str, identity: &str) -> String {
    lease_name(group, "replica", identity)
}

pub(super) fn claim_name(group: &str, member: &str) -> String {
    lease_name(group, "member", member)
}

/// A replica's own Lease, before it has been written.
pub(super) fn new_replica(group: &str, name: &str, identity: &str, timing: &Timing) -> Lease {
    let spec = LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: Some(timing.lease_seconds.into()),
        acquire_time: leases::now(),
        ..LeaseSpec::default()
    };
    Lease {
        metadata: metadata(group, replica_lease_name(group, identity), (REPLICA, name)),
        spec: Some(spec),
    }
}

/// A member's claim, before it has been written.
pub(super) fn new_claim(group: &str, member: &str) -> Lease {
    Lease { metadata: metadata(group, claim_name(group, member), (MEMBER, member)), spec: None }
}

/// Makes `identity` the holder. That is a change even if it was the holder before, so any write
/// that is still under way then fails.
pub(super) fn assign(claim: &mut Lease, identity: &str) {
    claim.annotations_mut().remove(SUCCESSOR);
    let spec = claim.spec.get_or_insert_default();
    spec.holder_identity = Some(identity.to_owned());
    spec.acquire_time = leases::now();
    spec.lease_transitions =
        Some(spec.lease_transitions.and_then(|n| n.checked_add(1)).unwrap_or(0));
}

/// How much `member` prefers the replica of this name. The highest should own it.
pub(super) fn score(replica: &str, member: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(member.as_bytes(), xxh3_64(replica.as_bytes()))
}

fn metadata(group: &str, name: String, (key, value): (&str, &str)) -> ObjectMeta {
    let one = |key: &str, value: &str| Some(BTreeMap::from([(key.to_owned(), value.to_owned())]));
    ObjectMeta {
        name: Some(name),
        labels: one(GROUP, group),
        annotations: one(key, value),
        ..ObjectMeta::default()
    }
}

/// A valid name for any text. The hash keeps texts apart that are spelled alike here.
fn lease_name(group: &str, kind: &str, text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let readable: String = text.chars().take(NAME_CHARS).map(plain).collect();
    format!("{group}-{kind}-{readable}-{:016x}", xxh3_64(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_are_spelled_alike_have_different_claims() {
        let [one, two] =
            ["arn:aws/Prod", "arn_aws.prod"].map(|member| claim_name("placement", member));
        assert_ne!(one, two);
        assert!(
            one.starts_with("placement-member-arn-aws-prod-")
                && two.starts_with("placement-member-arn-aws-prod-")
        );
    }

    #[test]
    fn one_more_replica_takes_its_share_and_nothing_else_moves() {
        let owner = |replicas: usize, member: usize| {
            (0..replicas)
                .max_by_key(|replica| score(&format!("pod-{replica}"), &format!("m{member}")))
        };
        let moved =
            Vec::from_iter((0..5000).filter(|&member| owner(4, member) != owner(5, member)));
        assert!((900..1100).contains(&moved.len()), "{} of 5000 moved", moved.len());
        assert!(moved.iter().all(|&member| owner(5, member) == Some(4)));
    }
}
