//! Config maps and secrets, whose values are counted and never decoded.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Cell, Column, Printable, Row, object::Metadata};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, IgnoredAny>,
    binary_data: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Secret {
    metadata: Metadata,
    r#type: String,
    data: BTreeMap<String, IgnoredAny>,
}

const DATA: &str = "How many keys it holds.";

impl Printable for ConfigMap {
    fn columns() -> Vec<Column> {
        vec![Column::name(), Column::text("Data", DATA).of("data binaryData"), Column::age()]
    }

    fn row(self, now: Timestamp) -> Row {
        let keys = Cell::count(self.data.len() + self.binary_data.len());
        Row::new([self.metadata.name(), keys, self.metadata.age(now)])
    }
}

impl Printable for Secret {
    fn columns() -> Vec<Column> {
        let r#type = Column::text("Type", "What the secret is for.").of("type");
        vec![Column::name(), r#type, Column::text("Data", DATA).of("data"), Column::age()]
    }

    fn row(self, now: Timestamp) -> Row {
        let keys = Cell::count(self.data.len());
        Row::new([self.metadata.name(), self.r#type.into(), keys, self.metadata.age(now)])
    }
}
