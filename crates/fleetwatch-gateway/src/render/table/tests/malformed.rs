//! Objects that no real server would send, and kinds whose tables are not the server's.

use super::*;

const RESOURCES: [(&str, &str); 17] = [
    ("", "configmaps"),
    ("", "events"),
    ("", "namespaces"),
    ("", "nodes"),
    ("", "persistentvolumeclaims"),
    ("", "persistentvolumes"),
    ("", "pods"),
    ("", "secrets"),
    ("", "services"),
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "cronjobs"),
    ("batch", "jobs"),
    ("networking.k8s.io", "ingresses"),
    ("example.com", "others"),
];

fn now() -> Timestamp {
    "2024-01-01T00:05:00Z".parse().unwrap()
}

fn cells(group: &str, plural: &str, fields: Value) -> Value {
    let metadata = json!({"name": "one", "creationTimestamp": "2024-01-01T00:00:00Z"});
    let object = with(json!({"metadata": metadata}), fields).to_string();
    json!(Printer::for_resource(group, "v1", plural, None).cells(object.as_bytes(), now()).cells)
}

#[test]
fn other_kinds_get_a_name_and_an_age() {
    assert_eq!(cells("", "endpoints", json!({"subsets": []})), json!(["one", "5m"]));
    assert_eq!(cells("metrics.k8s.io", "pods", json!({"spec": 7})), json!(["one", "5m"]));
}

#[test]
fn an_object_that_does_not_fit_its_kind_keeps_its_name_and_age() {
    let cells = cells("apps", "statefulsets", json!({"spec": {"replicas": "many"}}));
    assert_eq!(cells, json!(["one", null, "5m", null, null]));
}

#[test]
fn metadata_alone_shows_no_false_zeros() {
    let printer = Printer::for_resource("", "v1", "secrets", None);
    let row = printer.metadata_cells(br#"{"metadata":{"name":"one"}}"#, now());
    assert_eq!(json!(row), json!({"cells": ["one", null, null, "<unknown>"]}));
}

#[test]
fn extreme_counts_and_times_do_not_overflow() {
    let (first, last) = (Timestamp::MIN, Timestamp::MAX);
    let end = json!({"terminated": {"finishedAt": first}});
    let container = json!({"restartCount": i32::MAX, "lastState": end});
    let pod = cells("", "pods", json!({"status": {"containerStatuses": [container, container]}}));
    assert_eq!(pod[3], "4294967294 (292y ago)");
    let job =
        cells("batch", "jobs", json!({"status": {"startTime": last, "completionTime": first}}));
    assert_eq!(job[3], "<invalid>");
}

#[test]
fn any_bytes_give_one_cell_for_each_column() {
    let deep = format!("{}1{}", r#"{"spec":"#.repeat(5000), "}".repeat(5000));
    let mut inputs = vec![Vec::new(), b"\xff{".to_vec(), b"{\"metadata\":{".to_vec(), deep.into()];
    for odd in [json!(null), json!(-1e300), json!("é"), json!([]), json!([[], null]), json!({})] {
        let fields = json!({
            "name": odd, "creationTimestamp": odd, "conditions": odd, "containers": odd,
            "rules": odd, "selector": odd, "template": odd,
        });
        let shallow = json!({"metadata": odd, "spec": odd, "status": odd, "data": odd});
        let nested = json!({"metadata": fields, "spec": fields, "status": fields});
        inputs.extend([odd, shallow, nested].map(|input| input.to_string().into_bytes()));
    }
    let built_in =
        RESOURCES.map(|(group, plural)| Printer::for_resource(group, "v1", plural, None));
    let custom =
        Printer::for_resource("example.com", "v1", "widgets", Some(&Definition::default()));
    for printer in built_in.iter().chain([&custom]) {
        for input in &inputs {
            assert_eq!(printer.cells(input, now()).cells.len(), printer.columns().len());
        }
    }
}
