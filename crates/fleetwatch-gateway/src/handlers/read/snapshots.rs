//! The snapshots of lists that are being read page by page.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{cursor::Cursor, found::Found, gathered::Gathered};
use crate::{
    failure::Failure, identity::UserKey, members::Members, request::Selection,
    resource::ResourceKey, store::Snapshot,
};

pub(crate) struct Snapshots {
    /// The one that has waited longest comes first.
    held: Mutex<VecDeque<Paged>>,
    max_count: usize,
    max_age: Duration,
}

/// A snapshot, and what it was taken for.
#[derive(Clone)]
pub(super) struct Paged {
    pub(super) snapshot: Arc<Snapshot>,
    /// What the first page's query has found in it, for the pages that follow.
    pub(super) found: Option<(Arc<Selection>, Arc<Found>)>,
    /// In a sharded gateway, the snapshots that the replicas hold for it.
    pub(super) gathered: Option<Arc<Gathered>>,
    members: Members,
    user: UserKey,
    id: u64,
    taken: Instant,
}

impl Paged {
    pub(super) fn new(snapshot: Arc<Snapshot>, members: Members, user: UserKey) -> Self {
        let id = RandomState::new().hash_one(snapshot.version);
        Self { snapshot, found: None, gathered: None, members, user, id, taken: Instant::now() }
    }

    pub(super) fn found_for(&self, selection: &Selection) -> Option<Arc<Found>> {
        self.found
            .as_ref()
            .filter(|(own, _)| **own == *selection)
            .map(|(_, found)| Arc::clone(found))
    }
}

impl Snapshots {
    pub(crate) fn new(max_count: usize, max_age: Duration) -> Self {
        Self { held: Mutex::default(), max_count, max_age }
    }

    pub(crate) fn len(&self) -> usize {
        self.held.lock().len()
    }

    pub(super) fn sweep(&self) {
        self.held.lock().retain(|paged| paged.taken.elapsed() < self.max_age);
    }

    /// Keeps a snapshot, and returns the token that goes on from `cursor`.
    pub(super) fn hold(&self, paged: &Paged, cursor: Cursor) -> String {
        let mut held = self.held.lock();
        held.retain(|other| other.id != paged.id);
        held.push_back(paged.clone());
        if held.len() > self.max_count {
            evict(&mut held);
        }
        format!("{:016x}-{}-{}", paged.id, cursor.holding, cursor.place)
    }

    /// A token grants nothing: it works only for the resource and the members that the request has
    /// just been allowed, and the request's own filter applies to the page.
    pub(super) fn resume(
        &self,
        token: &str,
        resource: &ResourceKey,
        members: &Members,
    ) -> Result<(Paged, Cursor), Failure> {
        let (id, cursor) =
            parse(token).ok_or_else(|| Failure::bad_request("the continue token is malformed"))?;
        self.sweep();
        let Some(paged) = self.held.lock().iter().find(|paged| paged.id == id).cloned() else {
            let Self { max_count, max_age, .. } = self;
            return Err(Failure::expired(format!(
                "the continue token has expired: the gateway holds at most {max_count} snapshots \
                 for paging, each for {max_age:?}; list again from the start"
            )));
        };
        if !resource.names(&paged.snapshot.resource) || !paged.members.asks_for_same(members) {
            return Err(Failure::bad_request("the continue token belongs to another list"));
        }
        if paged.members.visibility != members.visibility {
            let message = "your rights open other members than at the first page; list again";
            return Err(Failure::expired(message));
        }
        Ok((paged, cursor))
    }
}

/// Of the user who has the most snapshots, drops the one that has waited longest.
fn evict(held: &mut VecDeque<Paged>) {
    let mut counts = HashMap::<_, usize>::new();
    held.iter().for_each(|paged| *counts.entry(&paged.user).or_default() += 1);
    if let Some(at) = (0..held.len()).min_by_key(|at| Reverse(counts[&held[*at].user])) {
        held.remove(at);
    }
}

fn parse(token: &str) -> Option<(u64, Cursor)> {
    let (id, cursor) = token.split_once('-').filter(|(id, _)| id.len() == 16)?;
    let (holding, place) = cursor.split_once('-')?;
    let cursor = Cursor { holding: holding.parse().ok()?, place: place.parse().ok()? };
    Some((u64::from_str_radix(id, 16).ok()?, cursor))
}
