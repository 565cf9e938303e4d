//! Custom resources, through the printer columns of their definition.

use fleetwatch::internal::{Json, JsonPath};
use jiff::Timestamp;

use super::{Cell, Column, age, column};
use crate::{
    definition::PrinterColumn,
    json::{Scalar, is_null},
};

#[derive(Clone, Debug)]
pub(super) struct CustomColumn {
    pub(super) path: JsonPath,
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
        let path = column.json_path.parse().ok()?;
        Some((Column::from(column), CustomColumn { path, r#type: column.r#type.clone() }))
    });
    columns.unzip()
}

impl CustomColumn {
    pub(super) fn cell(&self, root: Json<'_>, now: Timestamp) -> Cell {
        let Some(node) = self.path.first(root) else { return Cell::Null };
        match (self.r#type.as_str(), Scalar::of(node)) {
            ("string", Some(scalar)) => scalar.to_string().into(),
            ("string", None) if is_null(node) => "<no value>".into(),
            ("string", None) => String::from_utf8_lossy(node.as_bytes()).into_owned().into(),
            ("integer", Some(Scalar::Integer(number))) => Cell::Integer(number),
            ("integer", Some(Scalar::Float(number))) => Cell::Integer(number as i64),
            // Not as a float, whose `.0` would make kubectl print a million as `1e+06`.
            ("number", Some(Scalar::Integer(number))) => Cell::Integer(number),
            ("number", Some(Scalar::Float(number))) => Cell::Float(number),
            ("boolean", Some(Scalar::Boolean(value))) => Cell::Boolean(value),
            ("date", Some(Scalar::Text(text))) => date(&text, now),
            _ => Cell::Null,
        }
    }
}

fn date(text: &str, now: Timestamp) -> Cell {
    match timestamp(text) {
        None if !matches!(text, "" | "null") => "<invalid>".into(),
        time => age::since(time, now).into(),
    }
}

/// Reads RFC 3339 as Go does. `jiff` alone takes many more forms, and refuses a few that Go takes.
fn timestamp(text: &str) -> Option<Timestamp> {
    let (local, offset) = match text.strip_suffix('Z') {
        Some(local) => (local, "+00:00"),
        None => text.split_at_checked(text.len().checked_sub("+00:00".len())?)?,
    };
    let (whole, fraction) = local.split_once(['.', ',']).unwrap_or((local, "0"));
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
    let well_formed = matches!(&*shape(whole), "0000-00-00T00:00:00" | "0000-00-00T0:00:00")
        && matches!(&*shape(offset), "+00:00" | "-00:00")
        && fraction.bytes().all(|byte| byte.is_ascii_digit());
    if !well_formed || whole.ends_with(":60") || &offset[1..3] > "24" {
        return None;
    }
    Timestamp::strptime("%FT%T%.f%:z", format!("{whole}.{fraction:.9}{offset}")).ok()
}
