//! The tables that `kubectl get` prints, with the columns and cells of kube-apiserver 1.37.

mod age;
mod cluster;
mod column;
mod config;
mod custom;
mod event;
mod job;
mod member;
mod network;
mod object;
mod pod;
mod row;
mod template;
#[cfg(test)]
mod tests;
mod volume;
mod workload;

use fleetwatch::internal::Json;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use self::{column::CellType, custom::CustomColumn, object::Plain};
pub(crate) use self::{
    column::Column,
    row::{Cell, Row},
};
use crate::definition::Definition;

/// Turns the objects of one resource into rows.
///
/// [`columns`](Self::columns) serializes as a Table's `columnDefinitions`, and each [`Row`] as one
/// of its `rows`, to which the caller adds the `object`. Building a printer parses the paths of a
/// CRD's columns, so build one for a whole list or watch.
///
/// As on a real server, the wide columns are always there, and clients hide them by priority.
#[derive(Debug)]
pub(crate) struct Printer {
    columns: Vec<Column>,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    BuiltIn(fn(&[u8], Timestamp) -> Option<Row>),
    /// The columns after the name.
    Custom(Vec<CustomColumn>),
}

/// The fields of a built-in kind that its row shows.
trait Printable: DeserializeOwned {
    fn columns() -> Vec<Column>;

    /// One cell for each column.
    fn row(self, now: Timestamp) -> Row;
}

impl Printer {
    /// The core group is `""`. `crd` is the resource's definition, if it is a custom one.
    ///
    /// Kinds that have neither a definition nor a table here get a name and an age.
    pub(crate) fn for_resource(
        group: &str,
        version: &str,
        plural: &str,
        crd: Option<&Definition>,
    ) -> Self {
        if let Some(crd) = crd {
            let (mut columns, custom) = custom::columns(crd.printer_columns(version));
            columns.insert(0, Column::name());
            return Self { columns, layout: Layout::Custom(custom) };
        }
        match (group, plural) {
            ("", "configmaps") => Self::of::<config::ConfigMap>(),
            ("" | "events.k8s.io", "events") => Self::of::<event::Event>(),
            ("", "namespaces") => Self::of::<cluster::Namespace>(),
            ("", "nodes") => Self::of::<cluster::Node>(),
            ("", "persistentvolumeclaims") => Self::of::<volume::Claim>(),
            ("", "persistentvolumes") => Self::of::<volume::Volume>(),
            ("", "pods") => Self::of::<pod::Pod>(),
            ("", "secrets") => Self::of::<config::Secret>(),
            ("", "services") => Self::of::<network::Service>(),
            ("apps", "daemonsets") => Self::of::<workload::DaemonSet>(),
            ("apps", "deployments") => Self::of::<workload::Deployment>(),
            ("apps", "replicasets") => Self::of::<workload::ReplicaSet>(),
            ("apps", "statefulsets") => Self::of::<workload::StatefulSet>(),
            ("batch", "cronjobs") => Self::of::<job::CronJob>(),
            ("batch", "jobs") => Self::of::<job::Job>(),
            ("networking.k8s.io", "ingresses") => Self::of::<network::Ingress>(),
            _ => Self::of::<Plain>(),
        }
    }

    /// The table of the gateway's own members.
    pub(super) fn for_members() -> Self {
        Self::of::<member::Member>()
    }

    /// The same columns, each read as `own` defines the column of that name, if it has one.
    /// `None` for a built-in kind.
    pub(crate) fn read_as(&self, own: &Definition, version: &str) -> Option<Self> {
        let Layout::Custom(custom) = &self.layout else { return None };
        let (titles, theirs) = custom::columns(own.printer_columns(version));
        let custom = self.columns.iter().skip(1).zip(custom).map(|(column, ours)| {
            let mut theirs = titles.iter().zip(&theirs);
            theirs.find(|(own, _)| own.title() == column.title()).map_or(ours, |(_, own)| own)
        });
        let layout = Layout::Custom(custom.cloned().collect());
        Some(Self { columns: self.columns.clone(), layout })
    }

    /// The name is not always the first: events have it last.
    pub(crate) fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The column with this [heading](Column::heading), for a query.
    pub(crate) fn query_column(&self, heading: &str) -> Option<fleetwatch::internal::Column> {
        let at = self.columns.iter().position(|column| column.heading() == heading)?;
        let Column { reads, cell_type, .. } = self.columns[at];
        let column = match &self.layout {
            &Layout::BuiltIn(row) => {
                let paths = reads.split(' ').filter_map(|path| format!(".{path}").parse().ok());
                fleetwatch::internal::Column::of_body(paths, move |json| {
                    let cell = row(json.as_bytes(), Timestamp::now())?.cells.swap_remove(at);
                    if cell_type == CellType::Number { cell.leading_number() } else { cell }
                        .into_value()
                })
            }
            Layout::Custom(columns) => {
                let own = columns.get(at.checked_sub(1)?)?.clone();
                fleetwatch::internal::Column::of_body([own.path.clone()], move |json| {
                    own.cell(json, Timestamp::now()).into_value()
                })
            }
        };
        Some(if cell_type == CellType::Age { column.age() } else { column })
    }

    /// The row of an object, with one cell for each column whatever `json` holds.
    ///
    /// A missing field counts as its zero value, because that is how servers write zeros. An object
    /// that does not fit its kind gets its [`metadata_cells`](Self::metadata_cells).
    pub(crate) fn cells(&self, json: &[u8], now: Timestamp) -> Row {
        match &self.layout {
            Layout::BuiltIn(row) => {
                row(json, now).unwrap_or_else(|| self.metadata_cells(json, now))
            }
            Layout::Custom(columns) => {
                let root = Json::new(json);
                let name = Cell::Text(object::name(root));
                let cells = columns.iter().map(|column| column.cell(root, now));
                Row::new([name].into_iter().chain(cells))
            }
        }
    }

    /// The row of an object of a metadata-only cache: null where it would show a false zero.
    pub(crate) fn metadata_cells(&self, json: &[u8], now: Timestamp) -> Row {
        if let Layout::Custom(_) = self.layout {
            return self.cells(json, now);
        }
        let root = Json::new(json);
        Row::new(self.columns.iter().map(|column| match column.title() {
            column::NAME => object::name(root).into(),
            column::AGE => age::since(object::created(root), now).into(),
            _ => Cell::Null,
        }))
    }

    fn of<K: Printable>() -> Self {
        let row = |json: &[u8], now| Some(serde_json::from_slice::<K>(json).ok()?.row(now));
        Self { columns: K::columns(), layout: Layout::BuiltIn(row) }
    }
}
