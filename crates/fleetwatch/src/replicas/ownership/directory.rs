//! The group's Leases as the hub last showed them: which replicas live, and who holds what.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::records;
use crate::{
    Event, Object,
    replicas::leases::{self, Timing},
};

#[derive(Default)]
pub(super) struct Directory {
    /// By the name of the Lease.
    replicas: BTreeMap<String, ReplicaLease>,
    /// By the name of the member.
    claims: HashMap<String, Claim>,
    /// For each identity that some claim names as its holder, those claims.
    holders: HashMap<String, Holder>,
}

pub(super) struct ReplicaLease {
    pub(super) object: Object,
    pub(super) name: String,
    /// `None` once the Lease has been released or revoked.
    pub(super) identity: Option<String>,
    address: Option<String>,
    is_leaving: bool,
    duration: Duration,
    /// When this replica last saw the Lease change.
    seen: Instant,
}

pub(super) struct Claim {
    pub(super) object: Object,
    pub(super) holder: Option<String>,
    pub(super) successor: Option<String>,
}

struct Holder {
    lease_name: String,
    claims: usize,
    /// When its Lease was last known to exist, or else when it was first named.
    seen: Instant,
    duration: Duration,
}

/// What an event has changed.
pub(super) enum Change {
    Nothing,
    Replicas,
    Claim(String),
}

impl Directory {
    pub(super) fn apply(&mut self, event: &Event, group: &str, timing: &Timing) -> Change {
        let Some(object) = event.object() else { return Change::Nothing };
        let Ok(lease) = object.decode::<Lease>() else { return Change::Nothing };
        let exists = !matches!(event, Event::Deleted { .. });
        if let Some(name) = records::annotation(&lease, records::REPLICA) {
            let replica = ReplicaLease {
                object: object.clone(),
                name: name.to_owned(),
                identity: leases::holder(&lease).map(str::to_owned),
                address: records::annotation(&lease, records::ADDRESS).map(str::to_owned),
                is_leaving: records::annotation(&lease, records::LEAVING).is_some(),
                duration: timing
                    .duration_of(lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds)),
                seen: Instant::now(),
            };
            return self.set_replica(object.name(), exists.then_some(replica));
        }
        let member = records::annotation(&lease, records::MEMBER);
        let Some(member) =
            member.filter(|member| records::claim_name(group, member) == object.name())
        else {
            return Change::Nothing;
        };
        let claim = Claim {
            object: object.clone(),
            holder: leases::holder(&lease).map(str::to_owned),
            successor: records::annotation(&lease, records::SUCCESSOR).map(str::to_owned),
        };
        self.set_claim(member, exists.then_some(claim), group, timing);
        Change::Claim(member.to_owned())
    }

    fn set_replica(&mut self, lease_name: &str, new: Option<ReplicaLease>) -> Change {
        let role = |own: &ReplicaLease| (own.identity.clone(), own.is_leaving);
        let (old, new_role) = (self.replicas.remove(lease_name), new.as_ref().map(role));
        if let Some(old) = &old
            && let Some(holder) = old.identity.as_ref().and_then(|own| self.holders.get_mut(own))
        {
            (holder.seen, holder.duration) = (Instant::now(), old.duration);
        }
        self.replicas.extend(new.map(|new| (lease_name.to_owned(), new)));
        if old.as_ref().map(role) == new_role { Change::Nothing } else { Change::Replicas }
    }

    fn set_claim(&mut self, member: &str, new: Option<Claim>, group: &str, timing: &Timing) {
        if let Some(identity) = new.as_ref().and_then(|new| new.holder.clone()) {
            let holder = self.holders.entry(identity).or_insert_with_key(|identity| Holder {
                lease_name: records::replica_lease_name(group, identity),
                claims: 0,
                seen: Instant::now(),
                duration: timing.duration(),
            });
            holder.claims += 1;
        }
        let old = match new {
            Some(new) => self.claims.insert(member.to_owned(), new),
            None => self.claims.remove(member),
        };
        if let Some(identity) = old.and_then(|old| old.holder)
            && let Some(holder) = self.holders.get_mut(&identity)
        {
            holder.claims -= 1;
            if holder.claims == 0 {
                self.holders.remove(&identity);
            }
        }
    }

    pub(super) fn claim(&self, member: &str) -> Option<&Claim> {
        self.claims.get(member)
    }

    pub(super) fn claimed_members(&self) -> impl Iterator<Item = &String> {
        self.claims.keys()
    }

    pub(super) fn live(&self, identity: &str) -> Option<&ReplicaLease> {
        self.replicas.values().find(|replica| replica.identity.as_deref() == Some(identity))
    }

    pub(super) fn owner(&self, member: &str) -> Option<&ReplicaLease> {
        self.live(self.claim(member)?.holder.as_ref()?)
    }

    /// Whether the holder of a claim is sure to have stopped. A Lease that was deleted by hand says
    /// less than one that was revoked, since its holder may not know yet.
    pub(super) fn has_stopped(&self, identity: &str) -> bool {
        self.holders.get(identity).is_none_or(|holder| {
            match self.replicas.get(&holder.lease_name) {
                Some(replica) => replica.identity.is_none(),
                None => holder.seen.elapsed() >= holder.duration,
            }
        })
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &String> {
        self.replicas
            .values()
            .filter(|own| own.identity.is_some())
            .filter_map(|own| own.address.as_ref())
    }

    /// The names of the replicas that want members.
    pub(super) fn candidates(&self) -> BTreeSet<String> {
        let wanting =
            self.replicas.values().filter(|own| own.identity.is_some() && !own.is_leaving);
        wanting.map(|replica| replica.name.clone()).collect()
    }

    /// The Leases to revoke. Silence counts only while the observer has been in touch with the hub
    /// itself, or the replicas would all revoke each other after an outage of the hub.
    pub(super) fn silent(&self, in_touch_for: Duration) -> impl Iterator<Item = &ReplicaLease> {
        let is_silent =
            move |own: &&ReplicaLease| own.seen.elapsed().min(in_touch_for) >= own.duration;
        self.replicas.values().filter(|own| own.identity.is_some()).filter(is_silent)
    }

    /// The Leases to delete: they have ended, and no claim depends on them.
    pub(super) fn obsolete(&self) -> impl Iterator<Item = &ReplicaLease> {
        let is_needed = |name: &str| self.holders.values().any(|holder| holder.lease_name == name);
        self.replicas
            .values()
            .filter(move |own| own.identity.is_none() && !is_needed(own.object.name()))
    }
}
