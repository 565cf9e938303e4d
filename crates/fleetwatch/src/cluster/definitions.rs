//! Which of a member's CustomResourceDefinitions have changed, and in what order.

use std::collections::BTreeMap;

/// Past this many names the changes are merged into one that concerns every definition.
const MAX_NAMES: usize = 256;

/// Numbers the changes. It holds no definition, and nothing for one that has not changed.
#[derive(Debug, Default)]
pub(super) struct Revisions {
    latest: u64,
    /// The number of the last change that may have concerned any definition.
    of_all: u64,
    /// The changes since then, by the definition's name.
    by_name: BTreeMap<Box<str>, u64>,
}

impl Revisions {
    /// Notes that the definition of this name has changed, or with `None` that any may have.
    pub(super) fn record(&mut self, name: Option<&str>) {
        self.latest += 1;
        match name.filter(|_| self.by_name.len() < MAX_NAMES) {
            Some(name) => drop(self.by_name.insert(name.into(), self.latest)),
            None => (self.of_all, self.by_name) = (self.latest, BTreeMap::new()),
        }
    }

    pub(super) fn of(&self, name: &str) -> u64 {
        self.by_name.get(name).copied().unwrap_or(self.of_all)
    }
}
