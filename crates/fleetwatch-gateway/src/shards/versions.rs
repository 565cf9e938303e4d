//! What each `resourceVersion` of a sharded gateway stands for.
//!
//! Clients compare versions as numbers, so a version cannot hold a position in each replica's log.
//! It is a number of this replica's own, and a bounded table has the positions. A version that has
//! left the table gets 410.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::peer::PeerId;
use crate::{resource::ResourceKey, version::Version};

const MAX_RESUMABLE: usize = 32_768;
const MAX_EVENTS: usize = 65_536;

/// One moment of one resource, across replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub(crate) resource: ResourceKey,
    /// That of the resource's sources.
    pub(crate) epoch: u64,
    pub(crate) positions: Vec<(PeerId, Version)>,
}

pub(crate) struct Versions(Mutex<Tables>);

struct Tables {
    last: Version,
    /// Those of lists, of bookmarks, and of the last event of a watch. Clients resume from these, so
    /// a flood of events does not push them out.
    resumable: BTreeMap<Version, Point>,
    events: BTreeMap<Version, Point>,
}

impl Versions {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Tables {
            last: Version::first(),
            resumable: BTreeMap::new(),
            events: BTreeMap::new(),
        }))
    }

    pub(crate) fn last(&self) -> Version {
        self.0.lock().last
    }

    /// The version of a list or a bookmark. While nothing changes it stays the same.
    pub(crate) fn of_answer(&self, point: &Point) -> Version {
        let tables = &mut *self.0.lock();
        if tables.resumable.get(&tables.last) != Some(point) {
            insert(&mut tables.resumable, MAX_RESUMABLE, tables.last.advance(), point);
        }
        tables.last
    }

    pub(crate) fn of_event(&self, point: &Point) -> Version {
        let tables = &mut *self.0.lock();
        insert(&mut tables.events, MAX_EVENTS, tables.last.advance(), point);
        tables.last
    }

    /// A version from which no watch can resume until it is [kept](Self::keep).
    pub(crate) fn reserve(&self) -> Version {
        self.0.lock().last.advance()
    }

    pub(crate) fn keep(&self, version: Version, point: &Point) {
        insert(&mut self.0.lock().resumable, MAX_RESUMABLE, version, point);
    }

    pub(crate) fn point(&self, version: Version, resource: &ResourceKey) -> Option<Point> {
        let Tables { resumable, events, .. } = &*self.0.lock();
        resumable
            .get(&version)
            .or(events.get(&version))
            .filter(|point| point.resource == *resource)
            .cloned()
    }
}

fn insert(table: &mut BTreeMap<Version, Point>, limit: usize, version: Version, point: &Point) {
    if table.len() >= limit {
        table.pop_first();
    }
    table.insert(version, point.clone());
}
