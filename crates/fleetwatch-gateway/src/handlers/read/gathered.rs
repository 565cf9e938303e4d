//! One moment of a sharded fleet: a snapshot in each replica, and which members are read from which.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::{
    coverage::Coverage,
    found::Found,
    protocol::{self, END_OF_RANGE, Form, Items, Purpose, Question, Range, Select, Selected},
};
use crate::{
    request::Selection,
    shards::{CallError, Chunks, Peer, Point},
    store::Snapshot,
    version::Version,
};

pub(super) struct Gathered {
    pub(super) question: Question,
    pub(super) selection: Selection,
    /// Its holdings are the members that the answer is about, without their objects.
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) coverage: Coverage,
    pub(super) maybe_skipped: Option<String>,
    pub(super) point: Point,
    pub(super) parts: Vec<Part>,
    /// The members that are read, by name.
    pub(super) members: Vec<Placed>,
    /// For each of those, how many objects match. It is empty unless they have been counted.
    pub(super) counts: Vec<usize>,
}

/// One replica's snapshot.
pub(super) struct Part {
    pub(super) peer: Arc<Peer>,
    pub(super) id: u64,
    /// The members that are read from it, by name.
    pub(super) members: Vec<Arc<str>>,
    /// The replica holds the snapshot while this is open. The lock only makes it `Sync`.
    pub(super) _answer: Mutex<Chunks>,
}

/// A member, by the index of its part and its index among that part's members.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) part: usize,
    pub(super) index: usize,
}

/// The objects of several members in the order of a list, as their replicas write them.
pub(super) struct ItemStream {
    /// For each part that has any of them.
    answers: Vec<Option<Chunks>>,
    /// The part of each range that is left.
    order: VecDeque<usize>,
}

impl Gathered {
    pub(super) fn name(&self, Placed { part, index }: Placed) -> &str {
        &self.parts[part].members[index]
    }

    /// The parts from which some member is read.
    pub(super) fn used_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| !part.members.is_empty())
    }

    /// Has each replica find its matches. Returns what the query missed in all of them, and the
    /// columns that any of them lacks.
    pub(super) async fn select(
        &mut self,
        purpose: Purpose,
    ) -> Result<(Found, Vec<String>), CallError> {
        let select = async |Part { peer, id, members, .. }: &Part| match members.is_empty() {
            true => Ok(Selected::default()),
            false => {
                peer.call(protocol::SELECT, &Select { id: *id, members: members.clone(), purpose })
                    .await?
                    .json()
                    .await
            }
        };
        let answers = try_join_all(self.parts.iter().map(select)).await?;
        if purpose == (Purpose::List { counts: true }) {
            let count = |own: &Placed| answers[own.part].counts.get(own.index).copied();
            let counts = self.members.iter().map(count).collect::<Option<_>>();
            self.counts =
                counts.ok_or_else(|| CallError::Lost("it has not counted every member".into()))?;
        }
        let (unseen, unordered): (Vec<_>, Vec<_>) =
            answers.iter().filter_map(|own| own.misses.clone()).unzip();
        let mut found = Found::default();
        (found.unseen, found.unordered) = (in_all(unseen), in_all(unordered));
        Ok((found, answers.into_iter().flat_map(|own| own.uncached_columns).collect()))
    }

    /// Asks for ranges, each with how many of its member's matches to skip and to take.
    pub(super) async fn items(
        &self,
        version: Version,
        form: Form,
        ranges: &[(Placed, usize, usize)],
    ) -> Result<ItemStream, CallError> {
        let ask = async |(number, Part { peer, id, .. }): (usize, &Part)| {
            let own = ranges.iter().filter(|(placed, ..)| placed.part == number);
            let ranges = Vec::from_iter(own.map(|&(placed, skip, take)| Range {
                member: placed.index,
                skip,
                take,
            }));
            match ranges.is_empty() {
                true => Ok(None),
                false => peer
                    .call(protocol::ITEMS, &Items { id: *id, version, form, ranges })
                    .await
                    .map(Some),
            }
        };
        let answers = try_join_all(self.parts.iter().enumerate().map(ask)).await?;
        Ok(ItemStream { answers, order: ranges.iter().map(|(placed, ..)| placed.part).collect() })
    }

    pub(super) fn everything(&self) -> Vec<(Placed, usize, usize)> {
        self.members.iter().map(|&placed| (placed, 0, usize::MAX)).collect()
    }
}

impl ItemStream {
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        while let Some(answer) = self.order.front().and_then(|&part| self.answers[part].as_mut()) {
            let chunk = answer.require().await?;
            if chunk != END_OF_RANGE {
                return Ok(Some(chunk));
            }
            self.order.pop_front();
        }
        Ok(None)
    }
}

/// The texts that each of the lists has.
pub(super) fn in_all(lists: Vec<Vec<String>>) -> Vec<String> {
    let common = lists.into_iter().reduce(|mut kept, other| {
        kept.retain(|text| other.contains(text));
        kept
    });
    common.unwrap_or_default()
}
