//! The body of a table.

use fleetwatch::internal::{Json, Value};
use serde::Serialize;

use super::age::Age;

/// A `TableRow` without its `object`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Row {
    pub(crate) cells: Vec<Cell>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<RowCondition>,
}

/// Serializes as the bare value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Age(Age),
}

/// A `TableRowCondition`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct RowCondition {
    r#type: &'static str,
    status: &'static str,
    reason: &'static str,
    message: &'static str,
}

impl Row {
    pub(super) fn new(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { cells: cells.into_iter().collect(), conditions: Vec::new() }
    }

    /// Tells clients that the object has run to its end.
    pub(super) fn completed(mut self, reason: &'static str, message: &'static str) -> Self {
        self.conditions.push(RowCondition { r#type: "Completed", status: "True", reason, message });
        self
    }
}

impl Cell {
    pub(super) fn count(count: usize) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn text_or(text: String, placeholder: &str) -> Self {
        if text.is_empty() { placeholder.into() } else { text.into() }
    }

    pub(super) fn text_or_none(text: String) -> Self {
        Self::text_or(text, "<none>")
    }

    /// What a query makes of it.
    pub(super) fn into_value(self) -> Option<Value> {
        match self {
            Self::Text(text) => Some(Value::text(text)),
            Self::Age(age @ Age(Some(span))) => Some(Value::span(age.to_string(), span.as_secs())),
            other => Value::json(Json::new(&serde_json::to_vec(&other).ok()?)),
        }
    }

    /// The number with which its text starts.
    pub(super) fn leading_number(self) -> Self {
        let Self::Text(text) = &self else { return self };
        text.split(' ').next().and_then(|word| word.parse().ok()).map_or(self, Self::Integer)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i32> for Cell {
    fn from(number: i32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<Age> for Cell {
    fn from(age: Age) -> Self {
        Self::Age(age)
    }
}
