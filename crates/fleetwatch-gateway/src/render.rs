//! Objects, lists and events as JSON, in the view and the shape that a client asked for.

pub(crate) mod members;
mod printers;
mod rewrite;
mod table;

use std::{io::Write, sync::Arc};

use fleetwatch::{DeleteCause, Object, ResourceInfo};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;

pub(crate) use self::{printers::Definitions, table::Printer};
use self::{printers::Printers, rewrite::Rewrite, table::Column};
use crate::{
    definition::Definition,
    json::append,
    recent::Recent,
    request::{Include, Shape, View},
    stats::Counters,
    store::Stored,
    version::Version,
};

/// Where the fleet views put the cluster in a table, so that the name stays first.
const CLUSTER_COLUMN: usize = 1;

/// The latest changes as they were written, so that each is written once for all the watches that
/// show it alike. A change has two sides, and the cause tells the one that leaves a selector from
/// the one that stays.
pub(crate) type EncodedChanges = Recent<(Version, Option<DeleteCause>, Style), Box<[u8]>>;

/// All that decides how an object is written, besides the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Style {
    shape: Shape,
    is_labelled: bool,
    qualifies_names: bool,
    qualifies_namespace: bool,
    /// A hash of the definition that gives a table its columns.
    columns: u64,
}

/// One object as a client is to see it.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub(crate) object: &'a Object,
    pub(crate) version: Version,
    pub(crate) cause: Option<DeleteCause>,
}

/// Writes the answer to one request.
pub(crate) struct Encoder {
    counters: Arc<Counters>,
    style: Style,
    resource: ResourceInfo,
    list_kind: String,
    printers: Option<Printers>,
    /// Whether a table's columns have been sent. A watch sends them once.
    has_sent_columns: bool,
    unpacked: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(
        view: &View,
        shape: Shape,
        resource: &ResourceInfo,
        definitions: Definitions,
        counters: Arc<Counters>,
    ) -> Self {
        let list_kind = definitions.leading.as_deref().and_then(Definition::list_kind);
        let list_kind = list_kind.map_or_else(|| format!("{}List", resource.kind()), str::to_owned);
        let printers =
            matches!(shape, Shape::Table { .. }).then(|| Printers::new(resource, definitions));
        let style = Style {
            shape,
            is_labelled: view.member().is_none(),
            qualifies_names: view.qualifies_names(resource.is_namespaced()),
            qualifies_namespace: *view == View::Partitioned,
            columns: printers.as_ref().map_or(0, Printers::id),
        };
        Self {
            resource: resource.clone(),
            has_sent_columns: false,
            unpacked: Vec::new(),
            counters,
            style,
            list_kind,
            printers,
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.style.shape
    }

    /// Opens a list or a table, up to where its first [`item`](Self::item) goes.
    pub(crate) fn open_list(&mut self, out: &mut Vec<u8>) {
        match self.style.shape {
            Shape::Whole => open(&self.list_kind, &self.resource.api_version(), out),
            Shape::Metadata { api_version } => open("PartialObjectMetadataList", api_version, out),
            Shape::Table { api_version, .. } => open("Table", api_version, out),
        }
        let Some(printers) = &self.printers else { return out.extend_from_slice(br#""items":["#) };
        let cluster = Column::text("Cluster", "The member that holds the object.");
        let mut columns: Vec<_> = printers.columns().iter().collect();
        if self.style.is_labelled {
            columns.insert(CLUSTER_COLUMN, &cluster);
        }
        let is_repeat = std::mem::replace(&mut self.has_sent_columns, true);
        out.extend_from_slice(br#""columnDefinitions":"#);
        append(out, &(!is_repeat).then_some(columns));
        out.extend_from_slice(br#","rows":["#);
    }

    /// The metadata comes last, since only then is it known whether there is another page.
    pub(crate) fn close_list(version: Version, metadata: ListMeta, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"],"metadata":"#);
        append(out, &ListMeta { resource_version: Some(version.to_string()), ..metadata });
        out.push(b'}');
    }

    /// Appends an element of a list: an object, its metadata, or its row.
    pub(crate) fn item(&mut self, Item { object, version, cause }: Item<'_>, out: &mut Vec<u8>) {
        self.counters.objects_unpacked.increment();
        self.unpacked.clear();
        object.write_json(&mut self.unpacked);
        let (json, Style { shape, is_labelled, qualifies_names, qualifies_namespace, .. }) =
            (&self.unpacked, self.style);
        let (cluster, own_version) = (object.cluster(), object.resource_version());
        let rewrite = Rewrite {
            cluster,
            is_labelled,
            qualifies_names,
            qualifies_namespace,
            version,
            own_version,
            cause,
        };
        let (printer, api_version, include) = match (shape, &mut self.printers) {
            (Shape::Table { api_version, include }, Some(printers)) => {
                (printers.of(cluster), api_version, include)
            }
            (Shape::Metadata { api_version }, _) => return rewrite.partial(json, api_version, out),
            _ => return rewrite.object(json, out),
        };

        let mut shown = Vec::with_capacity(json.len() + 256);
        rewrite.object(json, &mut shown);
        let mut row = match object.projection().is_metadata_only() {
            true => printer.metadata_cells(&shown, Timestamp::now()),
            false => printer.cells(&shown, Timestamp::now()),
        };
        if is_labelled {
            row.cells.insert(CLUSTER_COLUMN, cluster.into());
        }
        append(out, &row);
        out.pop();
        out.extend_from_slice(br#","object":"#);
        match include {
            Include::None => out.extend_from_slice(b"null"),
            Include::Metadata => rewrite.partial(json, api_version, out),
            Include::Object => out.extend_from_slice(&shown),
        }
        out.push(b'}');
    }

    /// Appends an object that stands alone. For a table that is a table of one row.
    pub(crate) fn single(&mut self, item: Item<'_>, out: &mut Vec<u8>) {
        self.alone(item.version, out, |encoder, out| encoder.item(item, out));
    }

    /// As [`single`](Self::single), for a change that other watches may be sending too.
    pub(crate) fn change(&mut self, item: Item<'_>, encoded: &EncodedChanges, out: &mut Vec<u8>) {
        let key = (item.version, item.cause, self.style);
        self.alone(item.version, out, |encoder, out| {
            let encode = || {
                let mut bytes = Vec::new();
                encoder.item(item, &mut bytes);
                let size = bytes.len();
                (bytes.into(), size)
            };
            encoded.read(key, encode, |bytes| out.extend_from_slice(bytes));
        });
    }

    /// Appends the object of a bookmark. `is_end` marks the end of a streaming list.
    pub(crate) fn bookmark(&mut self, version: Version, is_end: bool, out: &mut Vec<u8>) {
        match self.style.shape {
            Shape::Whole => open(self.resource.kind(), &self.resource.api_version(), out),
            Shape::Metadata { api_version } => open("PartialObjectMetadata", api_version, out),
            Shape::Table { .. } => return self.alone(version, out, |_, _| {}),
        }
        out.extend_from_slice(br#""metadata":"#);
        append(out, &members::bookmark_metadata(version, is_end));
        out.push(b'}');
    }

    fn alone(
        &mut self,
        version: Version,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Self, &mut Vec<u8>),
    ) {
        if self.printers.is_none() {
            return write(self, out);
        }
        self.open_list(out);
        write(self, out);
        Self::close_list(version, ListMeta::default(), out);
    }
}

/// Appends one line of a watch.
pub(crate) fn event(r#type: &str, out: &mut Vec<u8>, object: impl FnOnce(&mut Vec<u8>)) {
    let _ = write!(out, r#"{{"type":"{type}","object":"#);
    object(out);
    out.extend_from_slice(b"}\n");
}

fn open(kind: &str, api_version: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"kind":"#);
    append(out, &kind);
    out.extend_from_slice(br#","apiVersion":"#);
    append(out, &api_version);
    out.push(b',');
}

impl<'a> From<&'a Stored> for Item<'a> {
    fn from(stored: &'a Stored) -> Self {
        Self { object: &stored.object, version: stored.version, cause: None }
    }
}
