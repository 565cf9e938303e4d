//! What one subscriber has heard, and whether each event was one that it may hear.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{CacheState, CacheStatus, DeleteCause, Event, Key, Object, Snapshot};

use crate::{etcd::describe, reader::holds, site::Site, wish::Wish};

pub(crate) struct Fold {
    pub(crate) number: usize,
    /// Its one watch. With several, caches can overlap, and less can be said of each event.
    pub(crate) wish: Option<Wish>,
    /// The only tier that its filter lets through.
    pub(crate) filter: Option<&'static str>,
    /// Whether declarations or registrations can take caches from it, or replay them.
    pub(crate) is_fickle: bool,
    pub(crate) resyncs: bool,
    pub(crate) has_ended: bool,
    sites: Vec<Arc<Site>>,
    objects: BTreeMap<(Key, String), Held>,
    states: Vec<CacheStatus>,
}

/// One UID. A delete does not say which cache's copy went, so `versions` may outnumber `copies`.
#[derive(Default)]
struct Held {
    copies: usize,
    versions: Vec<Object>,
}

fn identity(object: &Object) -> (Key, String) {
    (object.key(), object.uid().to_owned())
}

impl Fold {
    pub(crate) fn new(number: usize, sites: Vec<Arc<Site>>) -> Self {
        Self {
            number,
            wish: None,
            filter: None,
            is_fickle: false,
            resyncs: false,
            has_ended: false,
            sites,
            objects: BTreeMap::new(),
            states: Vec::new(),
        }
    }

    pub(crate) fn start_from(&mut self, snapshot: &Snapshot) {
        let filter = self.filter;
        snapshot.objects().iter().filter(|o| passes(filter, o)).for_each(|o| self.add(o.clone()));
        self.states.extend_from_slice(snapshot.report().caches());
    }

    /// How many objects and caches of one cluster it knows.
    pub(crate) fn size(&self, cluster: &str) -> usize {
        let held = self.objects.iter().filter(|((key, _), _)| key.cluster() == cluster);
        let caches = self.states.iter().filter(|status| status.cluster() == cluster);
        held.map(|(_, held)| held.copies).sum::<usize>() + caches.count()
    }

    /// `exact` says that no event has been merged into another.
    pub(crate) fn hear(&mut self, event: Event, exact: bool) {
        note!("      consumer {} hears {}", self.number, summary(&event));
        match event {
            Event::Added(object) => self.add(object),
            Event::Updated { old, new, .. } => self.update(&old, new),
            Event::Deleted { object, cause, .. } => self.delete(&object, cause),
            Event::State(status) => {
                if exact && self.filter.is_none() && self.wish.is_some() && !self.may_move(&status)
                {
                    let heard =
                        self.objects.values().filter(|own| holds(&status, &own.versions[0]));
                    assert_eq!(heard.count(), status.objects(), "out of order: {status}");
                }
                assert!(self.site(status.cluster()).state().explains(&status), "untrue: {status}");
                let before = self.take_state(&status);
                let lost_data = before.is_some_and(|before| before.state().has_data())
                    && !status.state().has_data();
                assert!(!lost_data || self.may_move(&status), "a fault emptied {status}");
                assert!(status.state() != CacheState::Synced || status.error().is_none());
                self.states.push(status);
            }
            Event::Detached(status) => {
                assert!(self.take_state(&status).is_some(), "never attached: {status}");
            }
            event => panic!("the model does not know {event:?}"),
        }
    }

    fn add(&mut self, object: Object) {
        self.admit(&object);
        let identity = identity(&object);
        let taken = || self.objects.keys().any(|(key, _)| *key == identity.0);
        assert!(self.wish.is_none() || !taken(), "added twice: {}", describe(&object));
        let held = self.objects.entry(identity).or_default();
        held.copies += 1;
        held.versions.push(object);
    }

    fn update(&mut self, old: &Object, new: Object) {
        self.admit(&new);
        let step = || format!("{} to {}", describe(old), describe(&new));
        assert_eq!(identity(old), identity(&new), "an update changes the object");
        let site = self.site(new.cluster()).state();
        // Another cache may take over, and may be level with this one or behind it.
        if !self.is_fickle && !site.may_unwatch && site.server.etcd.history == 0 {
            let [from, to] = [old, &new].map(|object| site.server.etcd.record_of(object).revision);
            assert!(from < to || (self.resyncs && old.ptr_eq(&new)), "no step forward: {}", step());
        }
        drop(site);
        let versions = self.objects.get_mut(&identity(old)).map(|held| &mut held.versions);
        let known = versions.into_iter().flatten().find(|version| version.ptr_eq(old));
        let known = known.unwrap_or_else(|| panic!("old is not the last delivered: {}", step()));
        *known = new;
    }

    fn delete(&mut self, object: &Object, cause: DeleteCause) {
        let site = self.site(object.cluster()).state();
        let fate = site.server.etcd.fate(object.uid().parse().unwrap());
        let is_gone = fate.deleted || fate.undone;
        let is_true = match cause {
            DeleteCause::Deleted => {
                site.server.etcd.is_deletion(object) && self.wish.is_none_or(|w| w.tier.is_none())
            }
            DeleteCause::Missing => is_gone,
            DeleteCause::Unmatched => {
                let selects = self.wish.is_none_or(|wish| wish.tier.is_some());
                (selects && is_gone) || ((selects || self.filter.is_some()) && fate.relabelled)
            }
            DeleteCause::Unwatched => self.is_fickle || site.may_unwatch,
            _ => false,
        };
        drop(site);
        assert!(is_true, "{} is not {cause}: {fate:?}", describe(object));
        let identity = identity(object);
        let held = self.objects.get_mut(&identity);
        let held = held.unwrap_or_else(|| panic!("deleted but not added: {}", describe(object)));
        held.copies -= 1;
        if held.copies == 0 {
            self.objects.remove(&identity);
        }
    }

    fn admit(&self, object: &Object) {
        let record = self.site(object.cluster()).state().server.etcd.record_of(object);
        let is_wished = self.wish.is_none_or(|wish| {
            wish.within(None).admits(&record)
                && (wish.namespaces.is_empty()
                    || object.namespace().is_none()
                    || wish.namespaces.contains(&record.slot.namespace))
        });
        assert!(is_wished && passes(self.filter, object), "not asked for: {}", describe(object));
    }

    fn may_move(&self, status: &CacheStatus) -> bool {
        self.site(status.cluster()).state().may_unwatch
    }

    fn take_state(&mut self, status: &CacheStatus) -> Option<CacheStatus> {
        let at = self.states.iter().position(|own| own.id() == status.id())?;
        Some(self.states.swap_remove(at))
    }

    fn site(&self, name: &str) -> &Site {
        self.sites.iter().find(|site| site.name == name).unwrap()
    }

    /// Whether its events add up to the `snapshots`, in one cluster or in all.
    pub(crate) fn agrees(&self, snapshots: &[Snapshot], only: Option<&str>) -> Result<(), String> {
        let (number, counts) = (self.number, |cluster: &str| only.is_none_or(|own| own == cluster));
        let mut objects = Vec::<&Object>::new();
        for object in snapshots.iter().flatten().filter(|object| passes(self.filter, object)) {
            let held = self.objects.get(&identity(object));
            if !held.is_some_and(|held| held.versions.iter().any(|own| own.ptr_eq(object))) {
                return Err(format!("consumer {number} lacks {}", describe(object)));
            }
            if !objects.iter().any(|other| other.ptr_eq(object)) {
                objects.push(object);
            }
        }
        for ((key, uid), held) in self.objects.iter().filter(|((key, _), _)| counts(key.cluster()))
        {
            let cached = objects.iter().filter(|o| o.cluster() == key.cluster() && o.uid() == uid);
            if cached.count() != held.copies {
                return Err(format!("consumer {number} has {key} {} times", held.copies));
            }
        }
        let gist =
            |status: &CacheStatus| (status.id().clone(), status.state(), status.error().cloned());
        let cached = || snapshots.iter().flat_map(|snapshot| snapshot.report().caches());
        let heard = || self.states.iter().filter(|status| counts(status.cluster()));
        if let Some(status) = cached().find(|s| !heard().any(|own| gist(own) == gist(s))) {
            return Err(format!("consumer {number} has not heard of {status}"));
        }
        match heard().find(|own| !cached().any(|status| status.id() == own.id())) {
            Some(status) => Err(format!("consumer {number} still has {status}")),
            None => Ok(()),
        }
    }
}

pub(crate) fn passes(filter: Option<&str>, object: &Object) -> bool {
    filter.is_none_or(|tier| object.label("tier") == Some(tier))
}

fn summary(event: &Event) -> String {
    match event {
        Event::Added(object) => format!("Added {}", describe(object)),
        Event::Updated { old, new, .. } => {
            format!("Updated {} from {}", describe(new), old.resource_version())
        }
        Event::Deleted { object, cause, .. } => format!("{cause} {}", describe(object)),
        Event::State(status) => format!("State {status}"),
        Event::Detached(status) => format!("Detached {status}"),
        event => format!("{event:?}"),
    }
}
