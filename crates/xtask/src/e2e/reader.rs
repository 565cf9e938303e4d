//! An informer in a pod of the hub, which reads the gateway through its Service.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::{Cluster, Kubeconfig, eventually};

use super::release::{NAMESPACE, Release};

const NAME: &str = "reader";

/// Each qualified name, with a ConfigMap's value or a pod's phase.
pub(super) type Objects = BTreeMap<String, String>;

pub(super) struct Reader {
    hub: Cluster,
    parts: [Value; 4],
}

/// What it has printed so far, added up.
#[derive(Debug, Default)]
pub(super) struct Heard {
    pub(super) objects: Objects,
    pub(super) deleted: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Line {
    r#type: String,
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Reader {
    /// It follows the ConfigMaps and the pods of `namespace`, with its ServiceAccount's token.
    pub(super) async fn start(release: &Release, image: &str, namespace: &str) -> Self {
        let server = format!("https://cluster-manager.{NAMESPACE}.svc/qualified");
        let token = json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"});
        let kubeconfig = Kubeconfig::new("fleet", &server).with_ca(&release.authority().await);
        let metadata = json!({"name": NAME, "namespace": NAMESPACE});
        let mut spec = pod_spec(image, &["watch", "configmaps,pods", "-ojson", "-n", namespace]);
        spec["serviceAccountName"] = NAME.into();
        // A restart would list again, and so hide a reader that had lost its way.
        spec["restartPolicy"] = "Never".into();
        spec["volumes"] = json!([{"name": "config", "configMap": {"name": NAME}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "config", "mountPath": "/config"}]);
        spec["containers"][0]["env"] = json!([{"name": "KUBECONFIG", "value": "/config/fleet"}]);
        let parts = [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
                "metadata": {"name": NAME},
                "roleRef": {"kind": "ClusterRole", "name": "fleetwatch-reader"},
                "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
            }),
            json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata,
                "data": {"fleet": kubeconfig.with_user(token).text()},
            }),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        ];
        for part in &parts {
            release.hub.create(part).await;
        }
        let ready =
            ["wait", "--for=condition=Ready", "--timeout=90s", "-n", NAMESPACE, "pod", NAME];
        release.hub.kubectl().run(ready).await;
        Self { hub: release.hub.clone(), parts }
    }

    /// Waits until what it has heard passes `accept`.
    pub(super) async fn until(&self, what: &str, accept: impl Fn(&Heard) -> bool) -> Heard {
        eventually(what, || self.heard(), &accept).await
    }

    pub(super) async fn stop(self) -> Result<()> {
        let pod = self.hub.fetch(&self.parts[3]).await.unwrap_or_default();
        ensure!(pod["status"]["phase"] == "Running", "the reader has ended: {}", pod["status"]);
        for part in self.parts.iter().rev() {
            self.hub.delete(part).await;
        }
        Ok(())
    }

    async fn heard(&self) -> Heard {
        let (log, mut heard) =
            (self.hub.kubectl().run(["logs", "-n", NAMESPACE, NAME]).await, Heard::default());
        // The log has its warnings too, and lines about its caches.
        for Line { r#type, object } in
            log.lines().filter_map(|line| serde_json::from_str(line).ok())
        {
            let Object { metadata, mut data, status } = object;
            let name = metadata.name.unwrap_or_default();
            if r#type == "DELETED" {
                heard.objects.remove(&name);
                heard.deleted.insert(name);
            } else if !name.starts_with("kube-root-ca.crt") {
                heard.objects.insert(name, data.remove("value").unwrap_or(status.phase));
            }
        }
        heard
    }
}

/// A pod of `cluster-manager` that meets the restricted Pod Security Standard.
pub(super) fn pod_spec(image: &str, args: &[&str]) -> Value {
    json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "main", "image": image, "imagePullPolicy": "Never", "args": args,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}
