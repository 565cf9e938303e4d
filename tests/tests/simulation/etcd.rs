//! What one member's cluster stores, with its whole history. This is the truth of the simulation.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleetwatch::Object;

pub(crate) const NAMESPACES: [&str; 2] = ["east", "west"];
pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];
pub(crate) const TIERS: [&str; 2] = ["web", "db"];

/// The sets of versions that the definition of widgets can serve, the preferred one first.
pub(crate) const SERVED: [&[&str]; 3] = [&["v1"], &["v2", "v1"], &["v2"]];

const DEFINITION: Slot =
    Slot { resource: Resource::Definitions, namespace: "", name: "widgets.example.com" };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    ConfigMaps,
    Widgets,
    Definitions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub(crate) resource: Resource,
    pub(crate) namespace: &'static str,
    pub(crate) name: &'static str,
}

/// How a member defines a resource. Members differ in that for widgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub(crate) kind: &'static str,
    pub(crate) is_namespaced: bool,
}

impl Default for Form {
    fn default() -> Self {
        Self { kind: "Widget", is_namespaced: true }
    }
}

impl Form {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self {
            kind: if rng.u8(..8) == 0 { "Gadget" } else { "Widget" },
            is_namespaced: rng.u8(..3) > 0,
        }
    }
}

/// One version of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record {
    pub(crate) slot: Slot,
    pub(crate) cluster: u64,
    pub(crate) uid: u64,
    pub(crate) revision: usize,
    /// The value of the label `tier`.
    pub(crate) tier: &'static str,
    /// Its content. In the definition, an index into [`SERVED`].
    pub(crate) value: usize,
}

/// With neither side, a write to something that no one watches.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Change {
    pub(crate) before: Option<Record>,
    pub(crate) after: Option<Record>,
}

/// What has ever happened to one UID, in any history.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fate {
    pub(crate) deleted: bool,
    /// A restore went back to before it was made.
    pub(crate) undone: bool,
    pub(crate) relabelled: bool,
}

#[derive(Default)]
pub(crate) struct Etcd {
    /// That of widgets, whenever they are defined.
    pub(crate) form: Form,
    /// Counts the clusters that have had this address.
    pub(crate) cluster: u64,
    /// Counts restores and new clusters.
    pub(crate) history: u64,
    /// The oldest revision that can still be read.
    pub(crate) compacted: usize,
    /// The change at index `n` made revision `n + 1`.
    log: Vec<Change>,
    objects: BTreeMap<Slot, Record>,
    versions: BTreeMap<(u64, usize), Record>,
    deletions: BTreeSet<(u64, usize)>,
    fates: Vec<Fate>,
}

impl Etcd {
    pub(crate) fn new() -> Self {
        Self { log: vec![Change::default()], ..Self::default() }
    }

    pub(crate) fn revision(&self) -> usize {
        self.log.len()
    }

    pub(crate) fn change_after(&self, revision: usize) -> Option<Change> {
        self.log.get(revision).copied()
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Record> {
        self.objects.values()
    }

    pub(crate) fn objects_at(&self, revision: usize) -> BTreeMap<Slot, Record> {
        let mut objects = self.objects.clone();
        for Change { before, after } in self.log[revision..].iter().rev() {
            after.map(|after| objects.remove(&after.slot));
            objects.extend(before.map(|before| (before.slot, before)));
        }
        objects
    }

    /// The version that a cached object claims to be. Panics if there never was one.
    pub(crate) fn record_of(&self, object: &Object) -> Record {
        let found = self.versions.get(&identity(object)).filter(|record| {
            (record.slot.namespace, record.slot.name)
                == (object.namespace().unwrap_or(""), object.name())
                && Some(record.tier) == object.label("tier")
        });
        *found.unwrap_or_else(|| panic!("the server never held {}", describe(object)))
    }

    /// Whether this is the version that came with the object's delete event.
    pub(crate) fn is_deletion(&self, object: &Object) -> bool {
        self.deletions.contains(&identity(object))
    }

    /// By UID and revision.
    pub(crate) fn version(&self, identity: (u64, usize)) -> Option<Record> {
        self.versions.get(&identity).copied()
    }

    pub(crate) fn fate(&self, uid: u64) -> Fate {
        self.fates[uid as usize]
    }

    pub(crate) fn served(&self, resource: Resource) -> &'static [&'static str] {
        match resource {
            Resource::Widgets => self.objects.get(&DEFINITION).map_or(&[], |own| SERVED[own.value]),
            Resource::ConfigMaps | Resource::Definitions => &["v1"],
        }
    }

    pub(crate) fn form_of(&self, resource: Resource) -> Form {
        match resource {
            Resource::Widgets => self.form,
            Resource::ConfigMaps => Form { kind: "ConfigMap", is_namespaced: true },
            Resource::Definitions => {
                Form { kind: "CustomResourceDefinition", is_namespaced: false }
            }
        }
    }

    /// Creates, updates, relabels or deletes some object.
    pub(crate) fn write(&mut self, rng: &mut Rng) {
        let resource = match rng.bool() && !self.served(Resource::Widgets).is_empty() {
            true => Resource::Widgets,
            false => Resource::ConfigMaps,
        };
        let (namespace, name) = (rng.choice(NAMESPACES).unwrap(), rng.choice(NAMES).unwrap());
        let namespace = if self.form_of(resource).is_namespaced { namespace } else { "" };
        let slot = Slot { resource, namespace, name };
        match (self.objects.get(&slot), rng.u8(..4)) {
            (Some(_), 0) => self.delete(slot),
            (None, _) | (_, 1) => self.put(slot, rng.choice(TIERS).unwrap(), rng.usize(..1000)),
            (Some(old), _) => self.put(slot, old.tier, rng.usize(..1000)),
        }
    }

    /// Installs or changes the definition of widgets. `None` deletes them all, and then it.
    pub(crate) fn define(&mut self, served: Option<usize>) {
        let Some(served) = served else {
            let slots = self.objects.keys().filter(|slot| slot.resource != Resource::ConfigMaps);
            return slots.copied().collect::<Vec<_>>().into_iter().for_each(|s| self.delete(s));
        };
        self.put(DEFINITION, "", served);
    }

    pub(crate) fn restore(&mut self, revision: usize) {
        self.objects = self.objects_at(revision);
        for change in self.log.drain(revision..) {
            if let Change { before: None, after: Some(made) } = change {
                self.fates[made.uid as usize].undone = true;
            }
        }
        self.compacted = self.compacted.min(revision);
        self.history += 1;
    }

    pub(crate) fn become_another_cluster(&mut self) {
        self.log.truncate(1);
        self.objects.clear();
        (self.cluster, self.history, self.compacted) = (self.cluster + 1, self.history + 1, 0);
    }

    pub(crate) fn put(&mut self, slot: Slot, tier: &'static str, value: usize) {
        let before = self.objects.get(&slot).copied();
        let uid = before.map_or(self.fates.len() as u64, |before| before.uid);
        match before {
            Some(before) => self.fates[uid as usize].relabelled |= before.tier != tier,
            None => self.fates.push(Fate::default()),
        }
        // A list of metadata cannot tell two contents under one UID and version apart, which is a
        // documented limit. So no history repeats such a pair.
        while self.versions.contains_key(&(uid, self.revision() + 1)) {
            self.log.push(Change::default());
        }
        let revision = self.revision() + 1;
        let after = Record { slot, cluster: self.cluster, uid, revision, tier, value };
        note!("    etcd puts {after:?}");
        self.versions.insert((uid, revision), after);
        self.objects.insert(slot, after);
        self.log.push(Change { before, after: Some(after) });
    }

    pub(crate) fn delete(&mut self, slot: Slot) {
        let Some(before) = self.objects.remove(&slot) else { return };
        self.log.push(Change { before: Some(before), after: None });
        note!("    etcd deletes {slot:?} at {}", self.revision());
        self.deletions.insert((before.uid, self.revision()));
        self.fates[before.uid as usize].deleted = true;
    }
}

fn identity(object: &Object) -> (u64, usize) {
    (object.uid().parse().unwrap(), object.resource_version().parse().unwrap())
}

pub(crate) fn describe(object: &Object) -> String {
    let (version, uid) = (object.resource().version(), object.uid());
    format!("{} ({version}, UID {uid}) at {}", object.key(), object.resource_version())
}
