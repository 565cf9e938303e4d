//! Custom resources, through the printer columns of their definition.

use jiff::Timestamp;

use super::{Cell, Column, age, column};
use crate::{
    definition::PrinterColumn,
    jsonpath::{JsonPath, Node, Scalar},
};

#[derive(Debug)]
pub(super) struct CustomColumn {
    path: JsonPath,
    r#type: String,
}

/// The columns after the name. As on the server, they end at the first path that does not parse.
pub(super) fn columns(declared: &[PrinterColumn]) -> (Vec<Column>, Vec<CustomColumn>) {
    let age = [PrinterColumn {
        name: column::AGE.into(),
        r#type: "date".into(),
        json_path: ".metadata.creationTimestamp".into(),
        ..PrinterColumn::default()
    }];
    let declared = if declared.is_empty() { &age } else { declared };
    let columns = declared.iter().map_while(|column| {
        let path = JsonPath::parse(&column.json_path)?;
        Some((Column::from(column), CustomColumn { path, r#type: column.r#type.clone() }))
    });
    columns.unzip()
}

impl CustomColumn {
    pub(super) fn cell(&self, root: Node<'_>, now: Timestamp) -> Cell {
        let Some(node) = self.path.first(root) else { return Cell::Null };
        match (self.r#type.as_str(), node.scalar()) {
            ("string", Some(scalar)) => scalar.to_string().into(),
            ("string", None) if node.is_null() => "<no value>".into(),
            ("string", None) => node.json().into(),
            ("integer", Some(Scalar::Integer(number))) => Cell::Integer(number),
            ("integer", Some(Scalar::Float(number))) => Cell::Integer(number as i64),
            // Not as a float, whose `.0` would make kubectl print a million as `1e+06`.
            ("number", Some(Scalar::Integer(number))) => Cell::Integer(number),
            ("number", Some(Scalar::Float(number))) => Cell::Float(number),
            ("boolean", Some(Scalar::Boolean(value))) => Cell::Boolean(value),
            ("date", Some(Scalar::Text(text))) => date(&text, now).into(),
            _ => Cell::Null,
        }
    }
}

fn date(text: &str, now: Timestamp) -> String {
    match text.parse() {
        Ok(time) if is_rfc_3339(text) => age::since(Some(time), now),
        _ if matches!(text, "" | "null") => age::since(None, now),
        _ => "<invalid>".into(),
    }
}

/// Tells the one form that the server reads from the others that `jiff` does.
fn is_rfc_3339(timestamp: &str) -> bool {
    let bytes = timestamp.as_bytes();
    bytes.get(10) == Some(&b'T')
        && bytes.get(16) == Some(&b':')
        && matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _])
}
