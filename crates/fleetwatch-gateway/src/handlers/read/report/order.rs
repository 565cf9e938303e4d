//! The order of a report's rows.

use std::{cmp::Ordering, collections::BinaryHeap};

use fleetwatch::{
    Object,
    internal::{Rank, Value},
};

use super::{MAX_BYTES, cells::Cells};
use crate::{
    failure::Failure,
    handlers::read::{cursor::Cursor, scan::Visitor},
    store::MemberSnapshot,
};

/// Keeps the first so many of the objects that it is shown.
pub(super) struct Order {
    /// Of the one field to sort by, or of none.
    cells: Cells,
    /// The one that would come last is on top.
    pub(super) kept: BinaryHeap<Sorted>,
    is_reversed: bool,
    limit: usize,
    bytes: usize,
}

#[derive(PartialEq, Eq)]
pub(super) struct Sorted {
    /// That of the object's greatest value. One without any comes first.
    pub(super) rank: Option<Rank>,
    pub(super) at: Cursor,
    is_reversed: bool,
    bytes: u32,
}

impl Order {
    pub(super) fn new(cells: Cells, is_reversed: bool, limit: usize) -> Self {
        Self { cells, kept: BinaryHeap::new(), is_reversed, limit, bytes: 0 }
    }

    pub(super) fn unseen(&self) -> Vec<String> {
        self.cells.unseen()
    }
}

impl Visitor for Order {
    fn enter(&mut self, holding: &MemberSnapshot) -> Result<(), Failure> {
        self.cells.enter(holding)
    }

    fn visit(&mut self, at: Cursor, object: &Object) -> Result<(), Failure> {
        let values = self.cells.read(object)?.iter().flatten().flat_map(Value::flatten);
        let (rank, length) = values.map(|own| (own.rank(), own.as_str().len())).max().unzip();
        let bytes = u32::try_from(size_of::<Sorted>() + length.unwrap_or(0)).unwrap_or(u32::MAX);
        self.kept.push(Sorted { rank, at, is_reversed: self.is_reversed, bytes });
        self.bytes += bytes as usize;
        if self.kept.len() > self.limit {
            self.bytes -= self.kept.pop().map_or(0, |last| last.bytes as usize);
        }
        match self.bytes > MAX_BYTES {
            true => Err(Failure::bad_request(format!(
                "the rows to sort are past the limit of {} MiB; give a limit, or narrow the query",
                MAX_BYTES >> 20
            ))),
            false => Ok(()),
        }
    }
}

impl Sorted {
    /// The same, ordered the other way round.
    pub(super) fn reversed(self) -> Self {
        Self { is_reversed: !self.is_reversed, ..self }
    }
}

impl Ord for Sorted {
    fn cmp(&self, other: &Self) -> Ordering {
        let ascending = (&self.rank, self.at).cmp(&(&other.rank, other.at));
        if self.is_reversed { ascending.reverse() } else { ascending }
    }
}

impl PartialOrd for Sorted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
