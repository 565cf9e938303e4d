//! An answer as a table, as lines of JSON, or as CSV.

use std::borrow::Cow;

use anyhow::Result;
use fleetwatch::internal::Value;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::answer::{Answer, COUNT, Row};
use crate::{
    columns::Columns,
    terminal::{self, escape_controls},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Output {
    /// Aligned columns, for people
    Table,
    /// One object on each line, keyed by the paths as they were given
    Json,
    /// Comma-separated values with a header, for spreadsheets
    Csv,
}

struct Keyed<'a> {
    columns: &'a [String],
    row: &'a Row,
}

impl Output {
    pub(super) fn print(self, answer: &Answer) -> Result<()> {
        if answer.rows.is_empty() && self == Self::Table {
            terminal::note("No objects match.");
            return Ok(());
        }
        let names = answer.columns.iter().map(String::as_str);
        let header = Vec::from_iter(names.chain(answer.has_counts.then_some(COUNT)));
        terminal::print(match self {
            Self::Table => table(&header, &answer.rows).into_bytes(),
            Self::Json => json(answer)?.into_bytes(),
            Self::Csv => csv(&header, &answer.rows)?,
        })
    }
}

fn table(header: &[&str], rows: &[Row]) -> String {
    let (mut columns, mut out) = (Columns::new(header), String::new());
    rows.iter().for_each(|row| columns.widen(&texts(row, "<none>")));
    columns.write(header, &mut out);
    rows.iter().for_each(|row| columns.write(&texts(row, "<none>"), &mut out));
    out
}

fn json(Answer { columns, rows, .. }: &Answer) -> Result<String> {
    let line = |row| {
        Ok(format!("{}\n", escape_controls(&serde_json::to_string(&Keyed { columns, row })?)))
    };
    rows.iter().map(line).collect()
}

fn csv(header: &[&str], rows: &[Row]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.iter().map(|name| for_spreadsheets(name)))?;
    for row in rows {
        writer.write_record(texts(row, "").iter().map(|text| for_spreadsheets(text)))?;
    }
    Ok(writer.into_inner()?)
}

/// Several values are joined by commas, as in kubectl's custom columns.
fn texts<'a>(row: &'a Row, none: &'a str) -> Vec<Cow<'a, str>> {
    let text = |cell: &Option<Value>| {
        let values = cell.as_ref().map(Value::flatten).filter(|all| !all.is_empty());
        values.map_or(none.into(), |all| {
            Vec::from_iter(all.iter().map(Value::as_str)).join(",").into()
        })
    };
    row.cells.iter().map(text).chain(row.count.map(|count| count.to_string().into())).collect()
}

/// Text that a spreadsheet would run as a formula gets an apostrophe in front. It keeps its lines,
/// and its control characters are escaped as for a terminal, where CSV is often shown.
fn for_spreadsheets(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@'])
        && !text.parse().is_ok_and(f64::is_finite);
    let lines = Vec::from_iter(text.split('\n').map(escape_controls)).join("\n");
    if is_formula { format!("'{lines}") } else { lines }
}

impl Serialize for Keyed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, cell) in self.columns.iter().zip(&self.row.cells) {
            map.serialize_entry(name, cell)?;
        }
        if let Some(count) = self.row.count {
            map.serialize_entry(COUNT, &count)?;
        }
        map.end()
    }
}
