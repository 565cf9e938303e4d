//! Events. The aliases are the names that `events.k8s.io` gives the fields of the core group.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Column, Printable, Row, age, column::CellType, object::Metadata};

const LAST_SEEN: &str = "series lastTimestamp deprecatedLastTimestamp firstTimestamp \
    deprecatedFirstTimestamp eventTime";
const SOURCE: &str =
    "source deprecatedSource reportingComponent reportingController reportingInstance";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Event {
    metadata: Metadata,
    r#type: String,
    reason: String,
    #[serde(alias = "note")]
    message: String,
    #[serde(alias = "regarding")]
    involved_object: Subject,
    #[serde(alias = "deprecatedSource")]
    source: Source,
    #[serde(alias = "reportingController")]
    reporting_component: String,
    reporting_instance: String,
    event_time: Option<Timestamp>,
    #[serde(alias = "deprecatedFirstTimestamp")]
    first_timestamp: Option<Timestamp>,
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Option<Timestamp>,
    #[serde(alias = "deprecatedCount")]
    count: Option<i32>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    kind: String,
    name: String,
    field_path: String,
}

#[derive(Default, Deserialize)]
struct Source {
    component: Option<String>,
    host: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: i32,
    last_observed_time: Option<Timestamp>,
}

impl Printable for Event {
    fn columns() -> Vec<Column> {
        vec![
            Column::text("Last Seen", "How long ago the event last happened.")
                .of(LAST_SEEN)
                .read_as(CellType::Age),
            Column::text("Type", "Whether it is normal or a warning.").of("type"),
            Column::text("Reason", "What happened, in a word.").of("reason"),
            Column::text("Object", "The object that it happened to.")
                .of("involvedObject regarding"),
            Column::text("Subobject", "The part of that object, such as a container.")
                .of("involvedObject regarding")
                .wide(),
            Column::text("Source", "The component that reported it, and where that runs.")
                .of(SOURCE)
                .wide(),
            Column::text("Message", "What happened, in full.").of("message note"),
            Column::text("First Seen", "How long ago it first happened.")
                .of("firstTimestamp deprecatedFirstTimestamp eventTime")
                .read_as(CellType::Age)
                .wide(),
            Column::text("Count", "How often it has happened.")
                .of("series count deprecatedCount")
                .wide(),
            Column::name().wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let first_seen = self.first_timestamp.or(self.event_time);
        let (last_seen, count) = match self.series {
            Some(series) => (series.last_observed_time, series.count),
            None => (self.last_timestamp.or(first_seen), self.count.unwrap_or(1)),
        };
        let subject = self.involved_object;
        let component = self.source.component.unwrap_or(self.reporting_component);
        let instance = self.source.host.unwrap_or(self.reporting_instance);
        Row::new([
            age::since(last_seen, now).into(),
            self.r#type.into(),
            self.reason.into(),
            with_detail(subject.kind.to_lowercase(), "/", &subject.name).into(),
            subject.field_path.into(),
            with_detail(component, ", ", &instance).into(),
            self.message.trim().into(),
            age::since(first_seen, now).into(),
            count.into(),
            self.metadata.name(),
        ])
    }
}

fn with_detail(text: String, separator: &str, detail: &str) -> String {
    if detail.is_empty() { text } else { text + separator + detail }
}
