//! The head of a table.

use serde::Serialize;

use crate::definition::PrinterColumn;

pub(super) const NAME: &str = "Name";
pub(super) const AGE: &str = "Age";

/// A `TableColumnDefinition`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Column {
    name: String,
    r#type: String,
    format: String,
    description: String,
    priority: i32,
}

impl Column {
    /// A column of strings that is shown by default.
    pub(crate) fn text(title: &str, description: &str) -> Self {
        Self {
            name: title.into(),
            r#type: "string".into(),
            format: String::new(),
            description: description.into(),
            priority: 0,
        }
    }

    pub(super) fn integer(title: &str, description: &str) -> Self {
        Self::text(title, description).typed("integer")
    }

    pub(super) fn name() -> Self {
        Self { format: "name".into(), ..Self::text(NAME, "The object's name.") }
    }

    pub(super) fn age() -> Self {
        Self::text(AGE, "How long ago the object was created.")
    }

    pub(super) fn typed(self, r#type: &str) -> Self {
        Self { r#type: r#type.into(), ..self }
    }

    /// Shown only with `-o wide`.
    pub(super) fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub(super) fn title(&self) -> &str {
        &self.name
    }
}

impl From<&PrinterColumn> for Column {
    fn from(column: &PrinterColumn) -> Self {
        let PrinterColumn { name, r#type, format, mut description, priority, json_path } =
            column.clone();
        if description.is_empty() {
            description = format!("The value at {json_path}.");
        }
        Self { name, r#type, format, description, priority }
    }
}
