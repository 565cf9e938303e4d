//! The latest changes, which all watches read.

mod budget;

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use fleetwatch::{DeleteCause, Object};
use foldhash::HashMap;
use tokio::sync::watch;

use self::budget::{Budget, EntrySize};
use crate::{
    members::{Labels, Members},
    resource::ResourceKey,
    version::Version,
};

#[derive(Debug)]
pub(crate) enum Change {
    Added(Object),
    Updated {
        old: Object,
        new: Object,
    },
    Deleted {
        old: Object,
        last: Object,
        cause: DeleteCause,
    },
    /// The object is as it was, but its member has other labels.
    Relabelled(Object),
}

/// What happened to one resource of one member in one batch of events.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) cluster: Arc<str>,
    /// The member's, before these changes and after them.
    pub(crate) labels: [Arc<Labels>; 2],
    pub(crate) changes: Vec<(Version, Change)>,
    /// The namespaces, or `None` for all, whose cache was taken away although the member stays.
    /// Their deletes say nothing of what exists, so a watch on them cannot go on.
    pub(crate) breaks: Vec<Option<String>>,
    pub(crate) last: Version,
}

/// The entries of each resource. A watch is woken only for its own resource, and expires only if it
/// has missed a change of that in one of its own members.
#[derive(Debug)]
pub(crate) struct Log {
    topics: HashMap<ResourceKey, Topic>,
    budget: Budget,
}

#[derive(Debug)]
struct Topic {
    /// By their last version.
    entries: BTreeMap<Version, Arc<Entry>>,
    /// Every change after this version is in `entries`, except as `floors` says.
    floor: Version,
    /// For each member whose later changes are missing, the last such change.
    floors: HashMap<Arc<str>, Version>,
    /// No floor is above this.
    highest_floor: Version,
    signal: watch::Sender<()>,
}

impl Change {
    /// The object before it, and after it.
    pub(crate) fn sides(&self) -> [Option<&Object>; 2] {
        match self {
            Self::Added(new) => [None, Some(new)],
            Self::Updated { old, new } => [Some(old), Some(new)],
            Self::Deleted { old, .. } => [Some(old), None],
            Self::Relabelled(object) => [Some(object); 2],
        }
    }
}

impl Entry {
    /// What would be freed without it. A new object belongs to the cache, or to the later entry
    /// that replaces it.
    fn bytes(&self) -> usize {
        let objects = self.changes.iter().map(|(_, change)| match change {
            Change::Added(_) | Change::Relabelled(_) => 0,
            Change::Deleted { old, last, .. } if !old.ptr_eq(last) => {
                old.packed_bytes() + last.packed_bytes()
            }
            Change::Updated { old, .. } | Change::Deleted { old, .. } => old.packed_bytes(),
        });
        objects.sum::<usize>() + size_of_val(&self.changes[..]) + size_of::<(Self, EntrySize)>()
    }
}

impl Log {
    pub(super) fn new(limit: usize) -> Self {
        Self { topics: HashMap::default(), budget: Budget::new(limit) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.budget.bytes()
    }

    /// Signals each new entry of a resource that is cached.
    pub(crate) fn subscribe(&self, resource: &ResourceKey) -> Option<watch::Receiver<()>> {
        Some(self.topics.get(resource)?.signal.subscribe())
    }

    /// The entries of these members with anything later than `version`; `None` if some are gone.
    pub(crate) fn after(
        &self,
        resource: &ResourceKey,
        members: &Members,
        version: Version,
    ) -> Option<impl Iterator<Item = &Arc<Entry>>> {
        let topic = self.topics.get(resource).filter(|topic| topic.reaches(members, version))?;
        let later = topic.entries.range((Excluded(version), Unbounded)).map(|(_, entry)| entry);
        Some(later.filter(|entry| members.contains(&entry.cluster)))
    }

    /// Starts a resource's history at `version`, unless it has one.
    pub(crate) fn open(&mut self, resource: &ResourceKey, version: Version) {
        self.topics.entry(resource.clone()).or_insert_with(|| Topic {
            entries: BTreeMap::new(),
            floor: version,
            floors: HashMap::default(),
            highest_floor: version,
            signal: watch::Sender::new(()),
        });
    }

    pub(super) fn push(&mut self, resource: ResourceKey, mut entry: Entry, is_bulk: bool) {
        let Some(topic) = self.topics.get_mut(&resource) else { return };
        entry.changes.shrink_to_fit();
        let receipt = EntrySize::new(resource, entry.last, entry.bytes());
        self.budget.charge(&entry.cluster, receipt, is_bulk);
        topic.entries.insert(entry.last, Arc::new(entry));
        topic.signal.send_replace(());
    }

    /// Notes that a member's changes up to `last` are not in the log.
    pub(super) fn omit(&mut self, resource: &ResourceKey, cluster: Arc<str>, last: Version) {
        if let Some(topic) = self.topics.get_mut(resource) {
            topic.omit(cluster, last);
            topic.signal.send_replace(());
        }
    }

    /// Takes off entries while there are too many bytes. They are returned, so that the caller can
    /// free them outside its lock.
    #[must_use]
    pub(super) fn trim(&mut self) -> Vec<Arc<Entry>> {
        let entries = self.budget.take_excess();
        entries.iter().filter_map(|receipt| self.remove(receipt)).collect()
    }

    /// As [`trim`](Self::trim), and also takes off what is too old. It forgets the resources that have
    /// neither entries nor watches, and are not cached.
    #[must_use]
    pub(super) fn sweep(&mut self, is_cached: impl Fn(&ResourceKey) -> bool) -> Vec<Arc<Entry>> {
        let mut removed = Vec::new();
        for receipt in self.budget.take_expired() {
            removed.extend(self.remove(&receipt));
            if let Some(topic) = self.topics.get_mut(&receipt.resource) {
                topic.floor = topic.floor.max(receipt.last);
            }
        }
        removed.extend(self.trim());
        self.topics.retain(|resource, topic| {
            topic.floors.retain(|_, own| *own > topic.floor);
            !topic.entries.is_empty() || topic.signal.receiver_count() > 0 || is_cached(resource)
        });
        removed
    }

    fn remove(&mut self, receipt: &EntrySize) -> Option<Arc<Entry>> {
        let topic = self.topics.get_mut(&receipt.resource)?;
        let entry = topic.entries.remove(&receipt.last)?;
        topic.omit(Arc::clone(&entry.cluster), entry.last);
        Some(entry)
    }
}

impl Topic {
    /// Whether it has every change of these members after `version`.
    fn reaches(&self, members: &Members, version: Version) -> bool {
        let is_missed =
            |(cluster, own): (&Arc<str>, &Version)| *own > version && members.contains(cluster);
        self.highest_floor <= version
            || (self.floor <= version && !self.floors.iter().any(is_missed))
    }

    fn omit(&mut self, cluster: Arc<str>, last: Version) {
        let floor = self.floors.entry(cluster).or_insert(last);
        *floor = last.max(*floor);
        self.highest_floor = last.max(self.highest_floor);
    }
}
