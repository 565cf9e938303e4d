//! The rows that a gateway sends.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fleetwatch::internal::{Rank, Value};
use serde::Deserialize;

/// The name of the column of counts.
pub(super) const COUNT: &str = "count";

#[derive(Default, Deserialize)]
pub(super) struct Answer {
    pub(super) columns: Vec<String>,
    pub(super) rows: Vec<Row>,
    /// A line for each member whose objects may be missing.
    pub(super) missing: Vec<String>,
    pub(super) warnings: Vec<String>,
    #[serde(skip)]
    pub(super) has_counts: bool,
}

#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) cells: Vec<Option<Value>>,
    /// What it is sorted by: one field, or each cell of a count.
    #[serde(default)]
    pub(super) ranks: Vec<Option<Rank>>,
    pub(super) count: Option<u64>,
}

impl Answer {
    /// Takes in the answer about another resource.
    pub(super) fn extend(&mut self, other: Self) -> Result<()> {
        let fits = other.rows.iter().all(|row| row.cells.len() == other.columns.len());
        ensure!(
            fits && (self.columns.is_empty() || self.columns == other.columns),
            "the rows do not fit their columns"
        );
        self.columns = other.columns;
        self.rows.extend(other.rows);
        self.missing.extend(other.missing);
        self.warnings.extend(other.warnings);
        Ok(())
    }

    /// Makes one row of the counts that have the same cells, in the order of those.
    pub(super) fn add_up(&mut self) {
        let texts = |row: &Row| {
            Vec::from_iter(row.cells.iter().flatten().map(|own| own.as_str().to_owned()))
        };
        let mut sums = HashMap::<_, Row>::new();
        for row in self.rows.drain(..) {
            let count = row.count.unwrap_or(0);
            let sum = sums.entry(row.cells.clone()).or_insert(Row { count: Some(0), ..row });
            sum.count = sum.count.map(|sum| sum.saturating_add(count));
        }
        (self.rows, self.has_counts) = (sums.into_values().collect(), true);
        // Values that differ can have one rank, as 1k and 1000 do.
        self.rows.sort_by_cached_key(|row| (row.ranks.clone(), texts(row)));
    }
}
