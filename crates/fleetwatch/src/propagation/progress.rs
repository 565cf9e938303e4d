//! What each pair of object and member is to do, and what came of it. It does no I/O.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    members::Owned,
    status::{Entry, PENDING},
};
use crate::{ClusterSelector, Decoded};

/// This replica's work on one hub object.
pub(super) struct Progress<K> {
    pub(super) object: Arc<Decoded<K>>,
    /// The resource version that the last write of the status replaced. While the cache still shows
    /// that version, it is behind.
    pub(super) replaced_version: Option<String>,
    /// By the member's name.
    pairs: BTreeMap<String, Pair>,
}

struct Pair {
    task: Task,
    /// `None` until a run for this task has ended.
    report: Option<Report>,
}

/// What a pair is to do. A run's report is ignored if the pair's task has changed meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Task {
    pub(super) verb: Verb,
    object_revision: u64,
    member_revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Apply,
    Remove,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Report {
    Entry(Entry),
    Removed,
}

impl<K> Progress<K> {
    pub(super) fn new(object: Arc<Decoded<K>>) -> Self {
        Self { object, replaced_version: None, pairs: BTreeMap::new() }
    }

    pub(super) fn task(&self, member: &str) -> Option<Task> {
        self.pairs.get(member).map(|pair| pair.task)
    }

    /// Stores the report of a run. Returns whether it differs from the last one.
    pub(super) fn report(&mut self, member: &str, task: Task, report: Report) -> bool {
        let pair = self.pairs.get_mut(member).filter(|pair| pair.task == task);
        pair.is_some_and(|pair| pair.report.replace(report.clone()) != Some(report))
    }

    pub(super) fn halt(&mut self) {
        self.pairs.clear();
    }

    /// Turns the stored `entries` into those that should be stored, and returns the members that
    /// have a new task. There is no `selector` for an object that is being deleted.
    ///
    /// A member gets a task only while its entry is stored, so that no write to it goes unrecorded.
    pub(super) fn plan(
        &mut self,
        entries: &mut BTreeMap<String, Entry>,
        selector: Option<&ClusterSelector>,
        object_revision: u64,
        owned: &[Owned],
    ) -> Vec<String> {
        let (mut earlier, mut assigned) = (std::mem::take(&mut self.pairs), Vec::new());
        for Owned { name, labels, is_in_fleet, is_settled, revision } in owned {
            let is_selected = *is_in_fleet && selector.is_some_and(|own| own.matches(name, labels));
            if !entries.contains_key(name) {
                entries
                    .extend(is_selected.then(|| (name.clone(), Entry::new(name, PENDING, None))));
                continue;
            }
            if !is_settled {
                continue;
            }
            let verb = if is_selected { Verb::Apply } else { Verb::Remove };
            let task = Task { verb, object_revision, member_revision: *revision };
            let pair = earlier.remove(name).filter(|pair| pair.task == task).unwrap_or_else(|| {
                assigned.push(name.clone());
                Pair { task, report: None }
            });
            match &pair.report {
                Some(Report::Entry(entry)) => entries.insert(name.clone(), entry.clone()),
                Some(Report::Removed) => entries.remove(name),
                None => None,
            };
            self.pairs.insert(name.clone(), pair);
        }
        assigned
    }
}
