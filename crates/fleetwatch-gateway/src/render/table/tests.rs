//! Tables are compared with those that a real API server prints for the same objects.

mod cluster;
mod custom;
mod event;
mod malformed;
mod namespaced;
mod pod;
mod workload;

use http::{Request, header};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use testkit::{Cluster, Namespace};

use super::{CellType, Definition, Layout, Printer};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    column_definitions: Vec<Value>,
    rows: Vec<ServerRow>,
}

#[derive(Deserialize)]
struct ServerRow {
    cells: Vec<Value>,
    #[serde(default)]
    conditions: Value,
    object: Box<RawValue>,
}

/// Objects of one resource on a real server, to be printed by both sides.
struct Samples {
    cluster: Cluster,
    /// Holds the namespaced samples. Its name also labels all of them.
    namespace: Namespace,
    api_version: String,
    kind: &'static str,
    plural: &'static str,
    count: usize,
}

impl Samples {
    async fn of(api_version: &str, kind: &'static str, plural: &'static str) -> Self {
        let cluster = testkit::reference().await;
        let namespace = cluster.namespace().await;
        Self { cluster, namespace, api_version: api_version.into(), kind, plural, count: 0 }
    }

    /// Creates an object with these fields, and then gives it the status among them.
    async fn add(&mut self, mut object: Value) -> Value {
        self.count += 1;
        object["apiVersion"] = json!(self.api_version);
        object["kind"] = json!(self.kind);
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(format!("{}-{}", self.namespace, self.count));
        metadata["namespace"] = json!(self.namespace.name());
        metadata["labels"]["sample"] = json!(self.namespace.name());
        let status = object.as_object_mut().unwrap().remove("status");
        let created = self.cluster.create(object).await;
        match status {
            Some(status) => self.cluster.patch_status(&created, status).await,
            None => created,
        }
    }

    async fn add_all(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.add(object).await;
        }
    }

    async fn add_terminating(&mut self, mut object: Value) {
        object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        let created = self.add(object).await;
        self.cluster.delete(&created).await;
    }

    async fn assert_same_table(&self) -> Table {
        self.assert_same_table_at(&self.api_version, None).await
    }

    /// Returns the server's table.
    async fn assert_same_table_at(&self, api_version: &str, crd: Option<&Definition>) -> Table {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let printer = Printer::for_resource(group, version, self.plural, crd);
        let root = if group.is_empty() { "api" } else { "apis" };
        let request = Request::get(format!(
            "/{root}/{api_version}/{}?includeObject=Object&labelSelector=sample%3D{}",
            self.plural, self.namespace
        ));
        let request =
            request.header(header::ACCEPT, "application/json;as=Table;v=v1;g=meta.k8s.io");

        let client = self.cluster.client();
        let asked = Timestamp::now();
        let reply = client.request_text(request.body(Vec::new()).unwrap());
        let table = testkit::within("the server's table", reply).await.unwrap();
        let answered = Timestamp::now();
        let table: Table = serde_json::from_str(&table).unwrap();

        let columns: Vec<_> = printer.columns().iter().map(|column| json!(column)).collect();
        assert_eq!(undescribed(&columns), undescribed(&table.column_definitions));
        assert_eq!(table.rows.len(), self.count);
        let is_older = self.cluster.minor_version().await < testkit::tools::NEWEST_MINOR;
        let differences: Vec<_> = table
            .rows
            .iter()
            .flat_map(|row| row.differences(&printer, (asked, answered), is_older))
            .collect();
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        table.rows.iter().for_each(|row| assert_reads_suffice(&printer, row.object.get()));
        table
    }
}

/// A query works out a cell from only the paths that its column says it reads.
fn assert_reads_suffice(printer: &Printer, object: &str) {
    let Layout::BuiltIn(row) = printer.layout else { return };
    let (whole, now) = (serde_json::from_str(object).unwrap(), Timestamp::now());
    for (at, column) in printer.columns().iter().enumerate() {
        let keys = |path: &str| {
            Vec::from_iter(path.replace(r"\.", "\0").split('.').map(|key| key.replace('\0', ".")))
        };
        let paths = Vec::from_iter(column.reads.split(' ').map(keys));
        let excerpt = prune(&whole, &Vec::from_iter(paths.iter().map(Vec::as_slice))).to_string();
        let [ours, expected] = [&excerpt, object].map(|json| {
            let cell = row(json.as_bytes(), now).unwrap().cells.swap_remove(at);
            if column.cell_type == CellType::Number { cell.leading_number() } else { cell }
        });
        assert_eq!(ours, expected, "{} of {object}", column.title());
    }
}

fn prune(value: &Value, paths: &[&[String]]) -> Value {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => value.clone(),
        Value::Array(all) => all.iter().map(|own| prune(own, paths)).collect(),
        Value::Object(all) => (all.iter())
            .filter_map(|(key, own)| {
                let inner = paths.iter().filter(|path| path[0] == *key).map(|path| &path[1..]);
                let inner = Vec::from_iter(inner);
                (!inner.is_empty()).then(|| (key, prune(own, &inner)))
            })
            .collect(),
        _ => value.clone(),
    }
}

impl ServerRow {
    /// The server read its clock for each cell at some time between `asked` and `answered`.
    fn differences(
        &self,
        printer: &Printer,
        (asked, answered): (Timestamp, Timestamp),
        is_older: bool,
    ) -> Vec<String> {
        let times = asked.series(jiff::Span::new().milliseconds(500));
        let times = times.take_while(|time| *time < answered).chain([answered]);
        let ours: Vec<_> =
            times.map(|now| json!(printer.cells(self.object.get().as_bytes(), now))).collect();
        assert_eq!(ours[0]["cells"].as_array().unwrap().len(), self.cells.len());
        assert_eq!(ours[0]["conditions"], self.conditions, "for {}", self.object);

        let mut differences = Vec::new();
        for (index, (theirs, column)) in self.cells.iter().zip(printer.columns()).enumerate() {
            let is_excused = is_older
                && self.has_changed_since_1_34(column.title(), theirs, &ours[0]["cells"][index]);
            if !is_excused && !ours.iter().any(|row| row["cells"][index] == *theirs) {
                let (title, ours) = (column.title(), &ours[0]["cells"][index]);
                differences.push(format!("{title} is {ours}, but on the server {theirs}"));
            }
        }
        if !differences.is_empty() {
            differences.push(format!("  for {}", self.object));
        }
        differences
    }

    /// The newest server has to be built with Go, so the usual one is older.
    fn has_changed_since_1_34(&self, title: &str, theirs: &Value, ours: &Value) -> bool {
        let (Some(theirs), Some(ours)) = (theirs.as_str(), ours.as_str()) else { return false };
        let has_failed_container = || {
            let pod: Value = serde_json::from_str(self.object.get()).unwrap();
            let mut containers =
                pod["status"]["containerStatuses"].as_array().into_iter().flatten();
            containers.any(|own| {
                own["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
            })
        };
        match title {
            "Kernel-Version" => ours.starts_with(&format!("{theirs} (")),
            "Status" => ["Completed", "NotReady"].contains(&theirs) && has_failed_container(),
            _ => false,
        }
    }
}

#[test]
fn the_cells_that_have_changed_since_1_34_are_those_of_the_newest_server() {
    let cells = |plural, object: Value| {
        let printer = Printer::for_resource("", "v1", plural, None);
        json!(printer.cells(object.to_string().as_bytes(), Timestamp::now()))["cells"].take()
    };
    let info = json!({"kernelVersion": "6.12.0", "architecture": "arm64"});
    assert_eq!(cells("nodes", json!({"status": {"nodeInfo": info}}))[8], "6.12.0 (arm64)");
    let ended =
        |reason, code| json!({"state": {"terminated": {"reason": reason, "exitCode": code}}});
    let containers = [ended("Completed", 0), ended("OOMKilled", 137), ended("Error", 1)];
    assert_eq!(cells("pods", json!({"status": {"containerStatuses": containers}}))[2], "OOMKilled");
}

impl Table {
    fn column(&self, title: &str) -> Vec<&Value> {
        let index = self.column_definitions.iter().position(|column| column["name"] == title);
        self.rows.iter().map(|row| &row.cells[index.unwrap()]).collect()
    }

    /// Guards against samples that the server has quietly made alike.
    fn assert_shows(&self, title: &str, expected: &[&str]) {
        let cells = self.column(title);
        for expected in expected {
            assert!(cells.iter().any(|cell| cell == expected), "no {expected} in {cells:?}");
        }
    }
}

fn undescribed(columns: &[Value]) -> Vec<Value> {
    let mut columns = columns.to_vec();
    for column in &mut columns {
        column.as_object_mut().unwrap().remove("description").unwrap();
    }
    columns
}

fn ago(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(seconds))
}

fn condition(r#type: &str, status: &str) -> Value {
    json!({"type": r#type, "status": status})
}

/// `base`, with the members of `extra` added.
fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}
