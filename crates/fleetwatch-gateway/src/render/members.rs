//! The gateway's own members as JSON, in the shape that a client asked for.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::Serialize;

use super::table::{Column, Printer, Row};
use crate::{
    json::append,
    request::{Include, Shape},
    roster::{API_VERSION, KIND, Record},
    version::Version,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Typed<'a, Metadata, Rest = ()> {
    kind: &'a str,
    api_version: &'a str,
    metadata: Metadata,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shaped<'a> {
    Whole(&'a Record),
    Metadata(Typed<'a, &'a ObjectMeta>),
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Contents<'a> {
    List { items: Vec<Shaped<'a>> },
    Table { column_definitions: &'a [Column], rows: Vec<TableRow<'a>> },
}

#[derive(Serialize)]
struct TableRow<'a> {
    #[serde(flatten)]
    row: Row,
    object: Option<Shaped<'a>>,
}

pub(crate) fn list(members: &[&Record], version: Version, shape: Shape, out: &mut Vec<u8>) {
    let printer = Printer::for_members();
    let (kind, api_version, rest) = match shape {
        Shape::Whole => {
            let items = members.iter().map(|member| Shaped::Whole(member)).collect();
            ("MemberClusterList", API_VERSION, Contents::List { items })
        }
        Shape::Metadata { api_version } => {
            let items = members.iter().map(|member| partial(member, api_version)).collect();
            ("PartialObjectMetadataList", api_version, Contents::List { items })
        }
        Shape::Table { api_version, include } => {
            let rows = members.iter().map(|member| row(&printer, member, api_version, include));
            let (column_definitions, rows) = (printer.columns(), rows.collect());
            ("Table", api_version, Contents::Table { column_definitions, rows })
        }
    };
    let metadata = ListMeta { resource_version: Some(version.to_string()), ..ListMeta::default() };
    append(out, &Typed { kind, api_version, metadata, rest });
}

/// A member that stands alone. For a table that is a table of one row.
pub(crate) fn single(member: &Record, version: Version, shape: Shape, out: &mut Vec<u8>) {
    match shape {
        Shape::Whole => append(out, member),
        Shape::Metadata { api_version } => append(out, &partial(member, api_version)),
        Shape::Table { .. } => list(&[member], version, shape, out),
    }
}

/// `is_end` marks the end of a streaming list.
pub(crate) fn bookmark(version: Version, is_end: bool, shape: Shape, out: &mut Vec<u8>) {
    let (kind, api_version) = match shape {
        Shape::Whole => (KIND, API_VERSION),
        Shape::Metadata { api_version } => ("PartialObjectMetadata", api_version),
        Shape::Table { .. } => return list(&[], version, shape, out),
    };
    append(
        out,
        &Typed { kind, api_version, metadata: bookmark_metadata(version, is_end), rest: () },
    );
}

pub(super) fn bookmark_metadata(version: Version, is_end: bool) -> ObjectMeta {
    let end = [("k8s.io/initial-events-end".to_owned(), "true".to_owned())];
    ObjectMeta {
        resource_version: Some(version.to_string()),
        annotations: is_end.then(|| end.into()),
        ..ObjectMeta::default()
    }
}

fn partial<'a>(member: &'a Record, api_version: &'a str) -> Shaped<'a> {
    let (kind, metadata) = ("PartialObjectMetadata", &member.metadata);
    Shaped::Metadata(Typed { kind, api_version, metadata, rest: () })
}

fn row<'a>(
    printer: &Printer,
    member: &'a Record,
    api_version: &'a str,
    include: Include,
) -> TableRow<'a> {
    let mut json = Vec::new();
    append(&mut json, member);
    let object = match include {
        Include::None => None,
        Include::Metadata => Some(partial(member, api_version)),
        Include::Object => Some(Shaped::Whole(member)),
    };
    TableRow { row: printer.cells(&json, Timestamp::now()), object }
}
