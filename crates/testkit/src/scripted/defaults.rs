//! What a scripted server says about itself.

use serde_json::{Value, json};

use super::Standing;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub(crate) fn answers() -> Standing {
    let core = [
        ("Pod", "Namespaced", Some("po")),
        ("ConfigMap", "Namespaced", Some("cm")),
        ("Secret", "Namespaced", None),
        ("Namespace", "Cluster", Some("ns")),
        ("Node", "Cluster", Some("no")),
    ];
    let version = json!({
        "major": "1", "minor": "34", "gitVersion": "v1.34.3", "gitCommit": "", "gitTreeState": "clean",
        "buildDate": "", "goVersion": "", "compiler": "gc", "platform": "linux/amd64",
    });
    let metadata =
        json!({"name": "kube-system", "uid": crate::unique("cluster"), "resourceVersion": "1"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let answers = [
        ("/api", AGGREGATED, discovery("", &core)),
        ("/apis", AGGREGATED, discovery("apps", &[("Deployment", "Namespaced", Some("deploy"))])),
        ("/version", "application/json", version),
        ("/api/v1/namespaces/kube-system", "application/json", namespace),
        ("/readyz", "application/json", json!("ok")),
        ("/livez", "application/json", json!("ok")),
        ("/healthz", "application/json", json!("ok")),
    ];
    answers.into_iter().map(|(path, media, body)| (path.into(), (media, body))).collect()
}

pub(crate) fn discovery(group: &str, kinds: &[(&str, &str, Option<&str>)]) -> Value {
    let resources = kinds.iter().map(|(kind, scope, short_name)| {
        json!({
            "resource": format!("{}s", kind.to_lowercase()),
            "singularResource": kind.to_lowercase(),
            "responseKind": {"group": group, "version": "v1", "kind": kind},
            "scope": scope,
            "shortNames": short_name.as_slice(),
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        })
    });
    let version =
        json!({"version": "v1", "freshness": "Current", "resources": Vec::from_iter(resources)});
    json!({
        "kind": "APIGroupDiscoveryList",
        "apiVersion": "apidiscovery.k8s.io/v2",
        "metadata": {},
        "items": [{"metadata": {"name": group}, "versions": [version]}],
    })
}
