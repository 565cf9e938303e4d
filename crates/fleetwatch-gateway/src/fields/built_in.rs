//! The fields that kube-apiserver 1.37 offers for its own kinds.

use super::{Field, Fields, Wording};

const REFERENCE: [&str; 7] =
    ["apiVersion", "fieldPath", "kind", "name", "namespace", "resourceVersion", "uid"];

pub(super) fn fields(group: &str, version: &str, plural: &str) -> Fields {
    let with_namespace = |body| Fields { body, offers_namespace: true, wording: Wording::Usual };
    let without_namespace = |body| Fields { offers_namespace: false, ..with_namespace(body) };
    let strings = |names: &[&str]| names.iter().copied().map(Field::new).collect();
    match (group, plural) {
        ("", "pods") => with_namespace(pod()),
        ("", "events") => {
            let mut body = event("involvedObject", "reportingComponent");
            body.push(Field::at("source", &["source.component", "reportingComponent"]));
            with_namespace(body)
        }
        ("", "namespaces") => without_namespace(strings(&["status.phase"])),
        ("", "nodes") => without_namespace(vec![Field::new("spec.unschedulable").or("false")]),
        ("", "replicationcontrollers") => {
            with_namespace(vec![Field::new("status.replicas").or("0")])
        }
        ("", "secrets") => with_namespace(strings(&["type"])),
        ("", "services") => with_namespace(strings(&["spec.clusterIP", "spec.type"])),
        ("batch", "jobs") => Fields {
            wording: Wording::Job,
            ..with_namespace(vec![Field::at("status.successful", &["status.succeeded"]).or("0")])
        },
        ("certificates.k8s.io", "certificatesigningrequests" | "clustertrustbundles") => {
            without_namespace(strings(&["spec.signerName"]))
        }
        ("certificates.k8s.io", "podcertificaterequests") => {
            without_namespace(strings(&["spec.nodeName", "spec.podName", "spec.signerName"]))
        }
        ("events.k8s.io", "events") => with_namespace(event("regarding", "reportingController")),
        ("resource.k8s.io", "resourceslices") => Fields {
            wording: Wording::ResourceSlice { version: version.into() },
            ..without_namespace(strings(&["spec.driver", "spec.nodeName", "spec.pool.name"]))
        },
        _ => Fields { wording: Wording::OnlyMetadata, ..with_namespace(Vec::new()) },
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
