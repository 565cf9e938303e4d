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
    /// The paths that a built-in kind's cell is made from, with spaces between them. One that ends
    /// in a dot reads that an object is there, and nothing of it.
    #[serde(skip)]
    pub(super) reads: &'static str,
    #[serde(skip)]
    pub(super) cell_type: CellType,
}

/// What a column's cells are to a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CellType {
    AsShown,
    /// They grow with time.
    Age,
    /// They start with a number, and the rest is a remark.
    Number,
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
            reads: "",
            cell_type: CellType::AsShown,
        }
    }

    pub(super) fn integer(title: &str, description: &str) -> Self {
        Self::text(title, description).typed("integer")
    }

    pub(super) fn name() -> Self {
        Self { format: "name".into(), ..Self::text(NAME, "The object's name.") }.of("metadata.name")
    }

    pub(super) fn age() -> Self {
        Self::text(AGE, "How long ago the object was created.")
            .of("metadata.creationTimestamp")
            .read_as(CellType::Age)
    }

    pub(super) fn typed(self, r#type: &str) -> Self {
        Self { r#type: r#type.into(), ..self }
    }

    pub(super) fn of(self, reads: &'static str) -> Self {
        Self { reads, ..self }
    }

    pub(super) fn read_as(self, cell_type: CellType) -> Self {
        Self { cell_type, ..self }
    }

    /// Shown only with `-o wide`.
    pub(super) fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub(crate) fn is_wide(&self) -> bool {
        self.priority > 0
    }

    /// What a query calls it: the title that kubectl prints, with `_` for a space.
    pub(crate) fn heading(&self) -> String {
        self.name.to_uppercase().replace(' ', "_")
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
        let cell_type = if r#type == "date" { CellType::Age } else { CellType::AsShown };
        Self { name, r#type, format, description, priority, reads: "", cell_type }
    }
}
