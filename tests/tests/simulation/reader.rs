//! An informer, and what its reads must show.

use std::{cell::Cell, time::Duration};

use fleetwatch::{CacheState, CacheStatus, Informer, Lookup, Object, Query};

use crate::{
    etcd::{Change, Etcd, NAMES, NAMESPACES, Record, TIERS, describe},
    wish::{Region, Selection, Wish},
    world::{Caches, World},
};

/// How far a healthy member's caches may be behind it, however sick the others are.
const LONGEST_LAG: Duration = Duration::from_millis(200);

thread_local! {
    /// How often a check has met a restored cache.
    pub(crate) static RESTORED_SEEN: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Reader {
    pub(crate) informer: Informer,
    pub(crate) origin: Origin,
    /// Whether its member has left, or its watch has been withdrawn.
    pub(crate) ended: Cell<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Federation(Region, Wish),
    Manager(usize, Wish),
    OneOfTheSet(Wish),
    WholeSet,
}

impl Reader {
    /// Its watch, if it has just one. Its caches then never overlap.
    pub(crate) fn wish(&self) -> Option<Wish> {
        match self.origin {
            Origin::Federation(_, wish) | Origin::Manager(_, wish) | Origin::OneOfTheSet(wish) => {
                Some(wish)
            }
            Origin::WholeSet => None,
        }
    }

    /// The caches that it should come to have.
    pub(crate) fn expected(&self, world: &World) -> Caches {
        match self.origin {
            _ if self.ended.get() => Caches::new(),
            Origin::Federation(region, wish) => world.caches(region, wish).collect(),
            Origin::Manager(member, wish) => {
                world.caches(Region(None), wish).filter(|(own, _)| *own == member).collect()
            }
            Origin::OneOfTheSet(wish) => world.declared_caches(|own| own == wish),
            Origin::WholeSet => world.declared_caches(|_| true),
        }
    }

    /// Asserts what holds at every moment, whatever the faults.
    pub(crate) fn check(&self, world: &World) {
        let snapshot = self.informer.snapshot(&Query::all());
        self.check_index(world, snapshot.objects());
        for status in snapshot.report().caches() {
            let seat = world.seat(status.cluster());
            let is_synced = status.state() == CacheState::Synced;
            assert!(!is_synced || !world.must_have_noticed_outage(seat), "in an outage: {status}");
            assert!(status.state().has_data() || status.objects() == 0, "has objects: {status}");
            assert!(seat.site.state().explains(status), "untrue: {status}");
            assert!(!is_synced || !status.is_restored(), "restored: {status}");
            RESTORED_SEEN.set(RESTORED_SEEN.get() + usize::from(status.is_restored()));
            let Some(wish) = self.wish() else { continue };
            let held: Vec<_> = snapshot.objects().iter().filter(|o| holds(status, o)).collect();
            assert_eq!(held.len(), status.objects(), "miscounts: {status}");
            self.check_lookups(status, &held);

            let site = seat.site.state();
            let etcd = &site.server.etcd;
            let records: Vec<_> = held.iter().map(|object| etcd.record_of(object)).collect();
            let mixed = records.iter().any(|record| record.cluster != records[0].cluster);
            assert!(!mixed, "holds objects of two clusters: {status}");
            // After a restore a cache can mix two histories, until its check has run.
            if status.state().has_data() && etcd.history == 0 {
                let mut revisions = world.revisions.borrow_mut();
                let last = revisions.entry(status.id().clone()).or_insert(site.first_revision);
                if !status.is_restored() {
                    *last = site.restart_revision.max(*last);
                }
                let is_quiet = site.last_change.max(seat.connected).elapsed() > LONGEST_LAG;
                if is_quiet && !site.is_sick && site.latency == 0 {
                    *last = etcd.revision();
                }
                let selection = wish.within(status.namespace());
                *last = revision_of(&records, selection, etcd, *last).unwrap_or_else(|| {
                    panic!("{status}: no revision from {last} on had just {records:?}")
                });
            }
        }
    }

    fn check_index(&self, world: &World, all: &[Object]) {
        let Some(index) = &world.index else { return };
        for tier in TIERS {
            let found = self.informer.snapshot(&Query::all().index(index, tier));
            let wanted: Vec<_> = all.iter().filter(|o| o.label("tier") == Some(tier)).collect();
            let is_found = |object: &&Object| found.objects().iter().any(|o| o.ptr_eq(object));
            let agree = wanted.len() == found.objects().len() && wanted.iter().all(is_found);
            assert!(agree, "the index gives {:?} for {tier}, not {wanted:?}", found.objects());
        }
    }

    fn check_lookups(&self, status: &CacheStatus, held: &[&Object]) {
        let covered =
            NAMESPACES.into_iter().filter(|ns| status.namespace().is_none_or(|s| s == *ns));
        for (namespace, name) in covered.flat_map(|ns| NAMES.map(|name| (Some(ns), name))) {
            let cached = held.iter().find(|object| {
                object.name() == name && object.namespace().is_none_or(|own| Some(own) == namespace)
            });
            let answer = self.informer.find(status.cluster(), namespace, name);
            let is_right = match (&answer, cached) {
                (Lookup::Found(found), Some(cached)) => found.ptr_eq(cached),
                (Lookup::Absent, None) => status.state() == CacheState::Synced,
                (Lookup::Unknown(_), None) => status.state() != CacheState::Synced,
                _ => false,
            };
            assert!(is_right, "{status}: {namespace:?}/{name} is {answer:?}, not {cached:?}");
        }
    }

    /// Whether it has the `expected` caches, each synced and equal to its server.
    pub(crate) fn converged(&self, world: &World, expected: &Caches) -> Result<(), String> {
        let (origin, snapshot) = (self.origin, self.informer.snapshot(&Query::all()));
        let caches = snapshot.report().caches();
        if let Some(status) = snapshot.report().unsynced().find(|status| !status.is_not_served()) {
            return Err(format!("{origin:?}: {status}"));
        }
        let synced = caches.iter().filter(|status| status.state() == CacheState::Synced);
        if synced.count() != expected.len() {
            let caches: Vec<_> = caches.iter().map(ToString::to_string).collect();
            return Err(format!("{origin:?} has {caches:?}, not {expected:?}"));
        }
        let mut wanted = Vec::new();
        for (member, selection) in expected {
            let site = &world.seats[*member].site;
            let state = site.state();
            let records = state.server.etcd.objects().filter(|record| selection.admits(record));
            wanted.extend(records.map(|record| {
                let value = Some(record.value).filter(|_| !selection.metadata_only);
                (site.name, *record, selection.version, value)
            }));
        }
        for object in &snapshot {
            let site = &world.seat(object.cluster()).site;
            let record = site.state().server.etcd.record_of(object);
            let value = object.field::<usize>("/value").unwrap();
            let held = (site.name, record, object.resource().version(), value);
            let at = wanted.iter().position(|own| *own == held);
            wanted.swap_remove(at.ok_or_else(|| format!("{origin:?} has {}", describe(object)))?);
        }
        wanted.first().map_or(Ok(()), |lacking| Err(format!("{origin:?} lacks {lacking:?}")))
    }
}

/// Whether a cache is the place for an object, among the caches of one watch.
pub(crate) fn holds(status: &CacheStatus, object: &Object) -> bool {
    status.cluster() == object.cluster()
        && status.namespace().is_none_or(|namespace| Some(namespace) == object.namespace())
}

/// The first revision, from `earliest` on, at which `selection` gave exactly `records`.
///
/// Half a list, a lost event and a false absence all leave a cache with no such revision.
pub(crate) fn revision_of(
    records: &[Record],
    selection: Selection,
    etcd: &Etcd,
    earliest: usize,
) -> Option<usize> {
    let mut revision = records.iter().map(|record| record.revision).fold(earliest, usize::max);
    let mut objects = etcd.objects_at(revision);
    objects.retain(|_, record| selection.admits(record));
    while objects.len() != records.len() || records.iter().any(|r| objects.get(&r.slot) != Some(r))
    {
        let Change { before, after } = etcd.change_after(revision)?;
        before.map(|before| objects.remove(&before.slot));
        objects.extend(after.filter(|after| selection.admits(after)).map(|r| (r.slot, r)));
        revision += 1;
    }
    Some(revision)
}
