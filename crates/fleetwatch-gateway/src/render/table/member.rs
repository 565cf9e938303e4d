//! The gateway's own members.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Cell, Column, Printable, Row,
    object::{Conditions, Object},
};

pub(super) type Member = Object<IgnoredAny, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    kubernetes_version: String,
    conditions: Conditions,
}

impl Printable for Member {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Ready", "Whether the member answers and accepts the credentials."),
            Column::text("Synced", "Whether all its caches are current."),
            Column::text("Reason", "Why it is not ready or not synced."),
            Column::text("Version", "The version of Kubernetes that it last reported."),
            Column::age(),
            Column::text("Message", "The details of the reason.").wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Status { kubernetes_version, conditions } = self.status;
        let holds = |r#type| Cell::from(if conditions.is_true(r#type) { "True" } else { "False" });
        let cause = conditions.get("Synced").filter(|_| !conditions.is_true("Synced"));
        Row::new([
            self.metadata.name(),
            holds("Ready"),
            holds("Synced"),
            cause.map_or("", |cause| &cause.reason).into(),
            kubernetes_version.into(),
            self.metadata.age(now),
            cause.map_or("", |cause| &cause.message).into(),
        ])
    }
}
