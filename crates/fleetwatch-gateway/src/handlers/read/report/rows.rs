//! Writing a report's rows, a chunk at a time.

use std::{collections::BinaryHeap, ops::ControlFlow, sync::Arc};

use fleetwatch::internal::{Field, Rank, Value};
use tokio::time::Instant;

use super::{
    Cell, Row,
    cells::Cells,
    count::{Counts, Group},
    order::{Order, Sorted},
};
use crate::{
    failure::Failure,
    handlers::read::{
        CHUNK,
        cursor::{Cursor, Matches},
        scan::Work,
    },
    json::append,
    store::Snapshot,
};

pub(super) struct Rows {
    /// What has been written, and not yet sent.
    pub(super) out: Vec<u8>,
    cells: Cells,
    /// For each field, whether it can have several values.
    are_plural: Vec<bool>,
    source: Source,
    /// The holding that `cells` is prepared for.
    entered: Option<usize>,
    pub(super) written: usize,
    /// Whether each row is a line of its own, with its member, so that another replica can merge them.
    pub(super) is_for_peer: bool,
}

enum Source {
    Listed {
        snapshot: Arc<Snapshot>,
        matching: Box<Matches>,
        cursor: Cursor,
        limit: usize,
    },
    /// The last row is on top, until the first slice has turned the heap over.
    Sorted {
        snapshot: Arc<Snapshot>,
        heap: BinaryHeap<Sorted>,
        is_turned: bool,
    },
    Counted(indexmap::map::IntoIter<Group, u64>),
}

impl Rows {
    pub(super) fn listed(
        snapshot: Arc<Snapshot>,
        cells: Cells,
        matching: Matches,
        limit: usize,
    ) -> Self {
        Self::new(
            cells,
            Source::Listed {
                snapshot,
                matching: matching.into(),
                cursor: Cursor::default(),
                limit,
            },
        )
    }

    pub(super) fn sorted(snapshot: Arc<Snapshot>, cells: Cells, order: Order) -> Self {
        Self::new(cells, Source::Sorted { snapshot, heap: order.kept, is_turned: false })
    }

    pub(super) fn counted(counts: Counts) -> Self {
        Self::new(counts.cells, Source::Counted(counts.groups.into_iter()))
    }

    pub(super) fn unseen(&self) -> Vec<String> {
        self.cells.unseen()
    }

    fn new(cells: Cells, source: Source) -> Self {
        let are_plural = cells.fields.iter().map(Field::is_plural).collect();
        Self {
            out: Vec::new(),
            cells,
            are_plural,
            source,
            entered: None,
            written: 0,
            is_for_peer: false,
        }
    }

    /// Writes a row, or looks some way for one. Returns whether there may be more.
    fn step(&mut self) -> Result<bool, Failure> {
        let (snapshot, at, rank) = match &mut self.source {
            Source::Counted(groups) => {
                let Some((group, count)) = groups.next() else { return Ok(false) };
                let cells = group.iter().map(|value| Cell::One(value.as_ref())).collect();
                let ranks = group.iter().map(|value| value.as_ref().map(Value::rank)).collect();
                let row = Row { cells, ranks, count: Some(count) };
                write_row(&row, self.is_for_peer.then_some(""), &mut self.written, &mut self.out);
                return Ok(true);
            }
            Source::Listed { limit, .. } if self.written == *limit => return Ok(false),
            Source::Listed { snapshot, matching, cursor, .. } => {
                let mut next = None;
                let has_more = cursor.step(snapshot, matching, |at, _| {
                    next = Some(at);
                    ControlFlow::Break(())
                });
                let Some(at) = next else { return Ok(has_more) };
                cursor.place += 1;
                (Arc::clone(snapshot), at, None)
            }
            Source::Sorted { snapshot, heap, is_turned } => {
                if !std::mem::replace(is_turned, true) {
                    *heap = std::mem::take(heap).into_iter().map(Sorted::reversed).collect();
                }
                let Some(Sorted { at, rank, .. }) = heap.pop() else { return Ok(false) };
                (Arc::clone(snapshot), at, rank)
            }
        };
        self.write(&snapshot, at, rank).map(|()| true)
    }

    fn write(
        &mut self,
        snapshot: &Snapshot,
        at: Cursor,
        rank: Option<Rank>,
    ) -> Result<(), Failure> {
        let holding = &snapshot.holdings[at.holding];
        let Some((_, stored)) = holding.objects.iter(at.place..at.place + 1).next() else {
            return Ok(());
        };
        if self.entered.replace(at.holding) != Some(at.holding) {
            self.cells.enter(holding)?;
        }
        let values = self.cells.read(&stored.object)?.iter().zip(&self.are_plural);
        let cells = values.map(
            |(own, &is_plural)| if is_plural { Cell::Many(own) } else { Cell::One(own.first()) },
        );
        let row =
            Row { cells: cells.collect(), ranks: Vec::from_iter(rank.map(Some)), count: None };
        write_row(
            &row,
            self.is_for_peer.then_some(&holding.cluster),
            &mut self.written,
            &mut self.out,
        );
        Ok(())
    }
}

fn write_row(row: &Row<'_>, member_for_peer: Option<&str>, written: &mut usize, out: &mut Vec<u8>) {
    match member_for_peer {
        Some(member) => {
            append(out, &(member, row));
            out.push(b'\n');
        }
        None => {
            out.extend((*written > 0).then_some(b','));
            append(out, row);
        }
    }
    *written += 1;
}

impl Work for Rows {
    fn advance(&mut self, end: Instant) -> Result<bool, Failure> {
        while self.step()? {
            if self.out.len() >= CHUNK || Instant::now() >= end {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
