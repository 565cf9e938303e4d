//! A list answered with rows: some fields of each object, or how many objects have each value.

mod cells;
mod count;
mod order;
mod rows;

use std::{io, sync::Arc};

use fleetwatch::{Field, Rank, Value};
use serde::Serialize;

use self::{cells::Cells, count::Counts, order::Order, rows::Rows};
use super::{Plan, Read, typos};
use crate::{
    body::{Content, Reply},
    failure::Failure,
    json::append,
    request::Report,
};

/// The memory that one report may hold in counts, or in rows to sort.
const MAX_BYTES: usize = 96 << 20;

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

impl Read {
    pub(super) async fn report(self, report: Report) -> Result<Reply, Failure> {
        let snapshot = Arc::new(self.snapshot()?);
        let Plan { filter, mut coverage } = self.plan_for(&snapshot, false)?;
        coverage.admit_list(self.is_strict())?;
        let vocabulary = Arc::new(self.vocabulary(&snapshot));
        let cells = |fields| Cells::new(fields, &vocabulary, &snapshot, &self.selection);
        let (fields, sort_by) = match &report {
            Report::Counts(fields) => (fields.clone(), None),
            Report::Rows { columns, sort_by, .. } => {
                let printed = || {
                    let is_cached = |field: &Field| cells(vec![field.clone()]).is_ok();
                    let (kept, left): (_, Vec<_>) =
                        vocabulary.printed().into_iter().partition(is_cached);
                    let left = Vec::from_iter(left.iter().map(Field::as_str)).join(", ");
                    let note = format!(
                        "the columns {left} are left out, since their fields are not cached"
                    );
                    coverage.notes.extend((!left.is_empty()).then_some(note));
                    kept
                };
                (columns.clone().unwrap_or_else(printed), sort_by.clone())
            }
        };
        let (head, ranks) =
            (head(&fields, &coverage.gaps()), cells(Vec::from_iter(sort_by.clone()))?);
        let (cells, limit) = (cells(fields)?, self.options.params.limit.unwrap_or(usize::MAX));

        let scanner = self.scanner;
        let sieve = scanner.search(&snapshot, filter).await?;
        coverage.notes.extend(typos::after_search(&sieve));
        let mut unseen = Vec::new();
        let (mut rows, table) = match report {
            Report::Counts(_) => {
                let table = scanner.table().await?;
                (
                    Rows::counted(scanner.walk(&snapshot, sieve, Counts::new(cells)).await?),
                    Some(table),
                )
            }
            Report::Rows { is_reversed, .. } if is_reversed || sort_by.is_some() => {
                let (table, order) =
                    (scanner.table().await?, Order::new(ranks, is_reversed, limit));
                let order = scanner.walk(&snapshot, sieve, order).await?;
                unseen.extend(order.unseen());
                (Rows::sorted(snapshot, cells, order), Some(table))
            }
            Report::Rows { .. } => (Rows::listed(snapshot, cells, sieve, limit), None),
        };

        // The first slice is written before the status is sent, so that most failures have one.
        rows.out = head;
        let (mut rows, mut has_more) = scanner.slice(rows).await?;
        let content = Content::streamed(move |sink| async move {
            let _table = table;
            while has_more {
                sink.send(&mut rows.out).await?;
                let failed = |failure: Failure| io::Error::other(failure.message());
                (rows, has_more) = scanner.slice(rows).await.map_err(failed)?;
            }
            unseen.extend(rows.unseen());
            unseen.sort_unstable();
            unseen.dedup();
            rows.out.extend_from_slice(br#"],"warnings":"#);
            append(
                &mut rows.out,
                &Vec::from_iter(coverage.cautions().into_iter().chain(typos::unseen(&unseen))),
            );
            rows.out.extend_from_slice(b"}\n");
            sink.send(&mut rows.out).await
        });
        Ok(content.into_reply(Vec::new()))
    }
}

/// The answer up to its first row.
fn head(fields: &[Field], gaps: &[String]) -> Vec<u8> {
    let mut out = br#"{"kind":"Rows","apiVersion":"fleetwatch.dev/v1","columns":"#.to_vec();
    append(&mut out, &Vec::from_iter(fields.iter().map(Field::as_str)));
    out.extend_from_slice(br#","missing":"#);
    append(&mut out, &gaps);
    out.extend_from_slice(br#","rows":["#);
    out
}
