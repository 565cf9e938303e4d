//! A list answered with rows: some fields of each object, or how many objects have each value.

mod cells;
mod count;
mod order;
mod rows;

use std::{io, sync::Arc};

use fleetwatch::internal::{Field, Rank, Value};
use serde::Serialize;

pub(super) use self::count::{MAX_GROUPS, too_many};
use self::{cells::Cells, count::Counts, order::Order, rows::Rows};
use super::{
    Plan, Read,
    coverage::Coverage,
    cursor::Matches,
    protocol::{Layout, RowsEnd},
    typos,
};
use crate::{
    body::{Content, Reply, Sink},
    failure::Failure,
    json::append,
    request::Report,
    store::Snapshot,
    turns::Turn,
};

/// The memory that one report may hold in counts, or in rows to sort.
pub(super) const MAX_BYTES: usize = 96 << 20;

#[derive(Serialize)]
struct Row<'a> {
    cells: Vec<Cell<'a>>,
    /// What it is sorted by: one field, or each cell of a count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ranks: Vec<Option<Rank>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

/// A field that can have several values is always an array.
#[derive(Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    One(Option<&'a Value>),
    Many(&'a [Value]),
}

/// A report whose rows are ready to be written.
struct Prepared {
    rows: Rows,
    has_more: bool,
    /// The paths that none of the objects has which were sorted.
    unseen: Vec<String>,
    _table: Option<Turn>,
}

impl Read {
    pub(super) async fn report(self, report: Report) -> Result<Reply, Failure> {
        let snapshot = Arc::new(self.snapshot()?);
        let Plan { filter, mut coverage } = self.plan_for(&snapshot, false)?;
        coverage.check_can_list(self.is_strict())?;
        let layout =
            self.layout(report, &snapshot, || self.uncached_columns(&snapshot), &mut coverage);
        let cells = self.cells(&layout, &snapshot)?;
        let matching = self.scanner.search(&snapshot, filter).await?;
        coverage.notes.extend(typos::after_search(matching.found.as_deref()));
        let prepared = self
            .prepare(
                &layout,
                cells,
                snapshot,
                matching,
                Some(head(&layout.fields, &coverage.gaps())),
            )
            .await?;
        let content = Content::streamed(|sink| async move {
            let RowsEnd { unseen, .. } = self.send_rows(prepared, &sink).await?;
            sink.send(&mut tail(&coverage, &unseen)).await
        });
        Ok(content.into_reply(Vec::new()))
    }

    /// This replica's rows of a report, for the replica that has the reader.
    pub(super) async fn rows_for_peer(
        self,
        layout: &Layout,
        snapshot: Arc<Snapshot>,
        matching: Matches,
    ) -> Result<Content, Failure> {
        let prepared =
            self.prepare(layout, self.cells(layout, &snapshot)?, snapshot, matching, None).await?;
        Ok(Content::streamed(|sink| async move {
            sink.send_json(&self.send_rows(prepared, &sink).await?).await
        }))
    }

    /// The columns that kubectl prints, of those that some member lacks the fields for.
    pub(super) fn uncached_columns(&self, snapshot: &Snapshot) -> Vec<String> {
        let vocabulary = Arc::new(self.vocabulary(snapshot));
        let is_uncached = |field: &Field| {
            Cells::new(vec![field.clone()], &vocabulary, snapshot, &self.selection).is_err()
        };
        vocabulary
            .printed()
            .into_iter()
            .filter(is_uncached)
            .map(|field| field.as_str().to_owned())
            .collect()
    }

    /// Fills in the columns where the request names none.
    pub(super) fn layout(
        &self,
        report: Report,
        snapshot: &Snapshot,
        uncached: impl FnOnce() -> Vec<String>,
        coverage: &mut Coverage,
    ) -> Layout {
        let printed = || {
            let uncached = uncached();
            let is_cached = |field: &Field| uncached.iter().all(|own| own != field.as_str());
            let (kept, left): (_, Vec<_>) =
                self.vocabulary(snapshot).printed().into_iter().partition(is_cached);
            let left = Vec::from_iter(left.iter().map(Field::as_str)).join(", ");
            let note =
                format!("the columns {left} are left out, since their fields are not cached");
            coverage.notes.extend((!left.is_empty()).then_some(note));
            kept
        };
        let limit = self.options.params.limit.unwrap_or(usize::MAX);
        match report {
            Report::Counts(fields) => {
                Layout { fields, is_counted: true, sort_by: Vec::new(), is_reversed: false, limit }
            }
            Report::Rows { columns, sort_by, is_reversed } => Layout {
                fields: columns.unwrap_or_else(printed),
                is_counted: false,
                sort_by: Vec::from_iter(sort_by),
                is_reversed,
                limit,
            },
        }
    }

    /// The readers of the columns, and of the field to sort by.
    fn cells(&self, layout: &Layout, snapshot: &Snapshot) -> Result<(Cells, Cells), Failure> {
        let vocabulary = Arc::new(self.vocabulary(snapshot));
        let cells =
            |fields: &[Field]| Cells::new(fields.to_vec(), &vocabulary, snapshot, &self.selection);
        let ranks = cells(&layout.sort_by)?;
        Ok((cells(&layout.fields)?, ranks))
    }

    /// Counts or sorts, and writes the first rows, so that most failures come before the status is
    /// sent. Without a `head`, the rows are for another replica.
    async fn prepare(
        &self,
        layout: &Layout,
        (cells, ranks): (Cells, Cells),
        snapshot: Arc<Snapshot>,
        matching: Matches,
        head: Option<Vec<u8>>,
    ) -> Result<Prepared, Failure> {
        let (scanner, mut unseen) = (&self.scanner, Vec::new());
        let is_sorted = layout.is_reversed || !layout.sort_by.is_empty();
        let table =
            if layout.is_counted || is_sorted { Some(scanner.table().await?) } else { None };
        let mut rows = if layout.is_counted {
            Rows::counted(scanner.walk(&snapshot, matching, Counts::new(cells)).await?)
        } else if is_sorted {
            let order = scanner
                .walk(&snapshot, matching, Order::new(ranks, layout.is_reversed, layout.limit))
                .await?;
            unseen = order.unseen();
            Rows::sorted(snapshot, cells, order)
        } else {
            Rows::listed(snapshot, cells, matching, layout.limit)
        };
        (rows.is_for_peer, rows.out) = (head.is_none(), head.unwrap_or_default());
        let (rows, has_more) = scanner.slice(rows).await?;
        Ok(Prepared { rows, has_more, unseen, _table: table })
    }

    async fn send_rows(
        &self,
        Prepared { mut rows, mut has_more, mut unseen, _table }: Prepared,
        sink: &Sink,
    ) -> io::Result<RowsEnd> {
        sink.send(&mut rows.out).await?;
        while has_more {
            let failed = |failure: Failure| io::Error::other(failure.message());
            (rows, has_more) = self.scanner.slice(rows).await.map_err(failed)?;
            sink.send(&mut rows.out).await?;
        }
        unseen.extend(rows.unseen());
        unseen.sort_unstable();
        unseen.dedup();
        Ok(RowsEnd { unseen, has_rows: rows.written > 0 })
    }
}

/// The answer after its last row.
pub(super) fn tail(coverage: &Coverage, unseen: &[String]) -> Vec<u8> {
    let mut out = br#"],"warnings":"#.to_vec();
    append(
        &mut out,
        &Vec::from_iter(coverage.other_warnings().into_iter().chain(typos::unseen(unseen))),
    );
    out.extend_from_slice(b"}\n");
    out
}

/// The answer up to its first row.
pub(super) fn head(fields: &[Field], gaps: &[String]) -> Vec<u8> {
    let mut out = br#"{"kind":"Rows","apiVersion":"fleetwatch.dev/v1","columns":"#.to_vec();
    append(&mut out, &Vec::from_iter(fields.iter().map(Field::as_str)));
    out.extend_from_slice(br#","missing":"#);
    append(&mut out, &gaps);
    out.extend_from_slice(br#","rows":["#);
    out
}
