//! The fields that kube-apiserver 1.37 offers for its own kinds.

use super::Field;

const REFERENCE: [&str; 7] =
    ["apiVersion", "fieldPath", "kind", "name", "namespace", "resourceVersion", "uid"];

pub(super) fn fields(group: &str, plural: &str) -> Vec<Field> {
    let strings = |names: &[&str]| names.iter().copied().map(Field::new).collect();
    match (group, plural) {
        ("", "pods") => pod(),
        ("", "events") => {
            let mut all = event("involvedObject", "reportingComponent");
            all.push(Field::at("source", &["source.component", "reportingComponent"]));
            all
        }
        ("", "namespaces") => strings(&["status.phase"]),
        ("", "nodes") => vec![Field::new("spec.unschedulable").or("false")],
        ("", "replicationcontrollers") => vec![Field::new("status.replicas").or("0")],
        ("", "secrets") => strings(&["type"]),
        ("", "services") => strings(&["spec.clusterIP", "spec.type"]),
        ("batch", "jobs") => vec![Field::at("status.successful", &["status.succeeded"]).or("0")],
        ("certificates.k8s.io", "certificatesigningrequests" | "clustertrustbundles") => {
            strings(&["spec.signerName"])
        }
        ("certificates.k8s.io", "podcertificaterequests") => {
            strings(&["spec.nodeName", "spec.podName", "spec.signerName"])
        }
        ("events.k8s.io", "events") => event("regarding", "reportingController"),
        ("resource.k8s.io", "resourceslices") => {
            strings(&["spec.driver", "spec.nodeName", "spec.pool.name"])
        }
        _ => Vec::new(),
    }
}

fn pod() -> Vec<Field> {
    vec![
        Field::at("spec.host", &["spec.nodeName"]),
        Field::new("spec.hostNetwork").or("false"),
        Field::new("spec.nodeName"),
        Field::new("spec.restartPolicy"),
        Field::new("spec.schedulerName"),
        Field::new("spec.serviceAccountName"),
        Field::new("status.nominatedNodeName"),
        Field::new("status.phase"),
        Field::new("status.podIP"),
        // The server accepts this one, but never gives it a value.
        Field::at("status.podIPs", &[]),
    ]
}

fn event(subject: &str, reporter: &str) -> Vec<Field> {
    let reference = REFERENCE.map(|key| Field::new(&format!("{subject}.{key}")));
    reference.into_iter().chain(["reason", "type", reporter].map(Field::new)).collect()
}
