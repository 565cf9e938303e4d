//! The latest changes, which all watches read.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use fleetwatch::{DeleteCause, Object};
use foldhash::HashMap;
use tokio::{sync::watch, time::Instant};

use super::{ResourceKey, Version};

/// How long a list, a join or a leave is left out of the log's size, so that it expires no watch.
const GRACE: Duration = Duration::from_secs(60);

/// No client needs more history than this, and a quiet fleet gets its memory back.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug)]
pub(crate) enum Change {
    Added(Object),
    Updated { old: Object, new: Object },
    Deleted { old: Object, last: Object, cause: DeleteCause },
}

/// What happened to one resource of one member in one batch of events.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) cluster: Arc<str>,
    pub(crate) changes: Vec<(Version, Change)>,
    /// The namespaces, or `None` for all, whose cache was taken away although the member stays.
    /// Their deletes say nothing of what exists, so a watch on them cannot go on.
    pub(crate) breaks: Vec<Option<String>>,
    pub(crate) last: Version,
}

/// One budget of bytes, and a queue for each resource. So a watch is woken only for its own
/// resource, and expires only if it has missed a change of that.
#[derive(Debug)]
pub(crate) struct Log {
    topics: HashMap<ResourceKey, Topic>,
    /// A receipt for each entry, oldest first.
    order: VecDeque<Receipt>,
    /// The last version and the size of each entry in its time of grace, oldest first.
    excused: VecDeque<(Instant, Version, usize)>,
    excused_bytes: usize,
    bytes: usize,
    limit: usize,
}

#[derive(Debug)]
struct Topic {
    entries: VecDeque<Arc<Entry>>,
    /// Every change after this version is in `entries`.
    floor: Version,
    signal: watch::Sender<()>,
}

#[derive(Debug)]
struct Receipt {
    resource: ResourceKey,
    time: Instant,
    bytes: usize,
}

impl Entry {
    /// What would be freed without it. A new object belongs to the cache, or to the later entry
    /// that replaces it.
    fn bytes(&self) -> usize {
        let objects = self.changes.iter().map(|(_, change)| match change {
            Change::Added(_) => 0,
            Change::Deleted { old, last, .. } if !old.ptr_eq(last) => {
                old.packed_bytes() + last.packed_bytes()
            }
            Change::Updated { old, .. } | Change::Deleted { old, .. } => old.packed_bytes(),
        });
        objects.sum::<usize>() + size_of_val(&self.changes[..]) + size_of::<(Self, Receipt)>()
    }
}

impl Log {
    pub(super) fn new(limit: usize) -> Self {
        let (order, excused) = (VecDeque::new(), VecDeque::new());
        Self { topics: HashMap::default(), order, excused, excused_bytes: 0, bytes: 0, limit }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Signals each new entry of a resource that is cached.
    pub(crate) fn subscribe(&self, resource: &ResourceKey) -> Option<watch::Receiver<()>> {
        Some(self.topics.get(resource)?.signal.subscribe())
    }

    /// The entries with anything later than `version`; `None` if some of them are gone.
    pub(crate) fn after(
        &self,
        resource: &ResourceKey,
        version: Version,
    ) -> Option<impl Iterator<Item = &Arc<Entry>>> {
        let Topic { entries, .. } = self.topics.get(resource).filter(|t| t.floor <= version)?;
        Some(entries.range(entries.partition_point(|entry| entry.last <= version)..))
    }

    /// Starts a resource's history at `version`, unless it has one.
    pub(super) fn open(&mut self, resource: ResourceKey, version: Version) {
        self.topics.entry(resource).or_insert_with(|| Topic {
            entries: VecDeque::new(),
            floor: version,
            signal: watch::Sender::new(()),
        });
    }

    /// Forgets the resources that have neither entries nor watches, and are not cached.
    pub(super) fn close_unless(&mut self, is_cached: impl Fn(&ResourceKey) -> bool) {
        self.topics.retain(|resource, topic| {
            !topic.entries.is_empty() || topic.signal.receiver_count() > 0 || is_cached(resource)
        });
    }

    /// Starts every history anew at `version`.
    pub(super) fn restart(&mut self, version: Version) {
        self.topics.values_mut().for_each(|topic| topic.floor = version);
    }

    pub(super) fn push(&mut self, resource: ResourceKey, mut entry: Entry, is_bulk: bool) {
        let Some(topic) = self.topics.get_mut(&resource) else { return };
        entry.changes.shrink_to_fit();
        let (time, bytes) = (Instant::now(), entry.bytes());
        if is_bulk {
            self.excused.push_back((time, entry.last, bytes));
            self.excused_bytes += bytes;
        }
        self.bytes += bytes;
        self.order.push_back(Receipt { resource, time, bytes });
        topic.entries.push_back(Arc::new(entry));
        topic.signal.send_replace(());
    }

    /// Takes off the oldest entries while there are too many bytes. The newest may be of any size.
    /// They are returned, so that the caller can free them outside its lock.
    #[must_use]
    pub(super) fn trim(&mut self) -> Vec<Arc<Entry>> {
        let (now, mut dropped) = (Instant::now(), Vec::new());
        while let Some((.., bytes)) = self.excused.pop_front_if(|(time, ..)| now - *time >= GRACE) {
            self.excused_bytes -= bytes;
        }
        loop {
            let is_over = self.bytes - self.excused_bytes > self.limit;
            let is_alone = self.order.len() == 1;
            let is_due = |oldest: &mut Receipt| {
                let age = now - oldest.time;
                age >= MAX_AGE || (is_over && (!is_alone || age >= GRACE))
            };
            let Some(receipt) = self.order.pop_front_if(is_due) else { return dropped };
            self.bytes -= receipt.bytes;
            if let Some(topic) = self.topics.get_mut(&receipt.resource)
                && let Some(entry) = topic.entries.pop_front()
            {
                topic.floor = entry.last;
                if self.excused.pop_front_if(|(_, last, _)| *last == entry.last).is_some() {
                    self.excused_bytes -= receipt.bytes;
                }
                dropped.push(entry);
            }
        }
    }
}
