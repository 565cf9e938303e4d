//! A cluster as the hub of `cluster-manager run`.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::Cluster;
use crate::Kubeconfig;

const NAMESPACE: &str = "fleetwatch-system";

impl Cluster {
    /// Installs the CRDs that this `cluster-manager` prints, and makes the hub namespace.
    pub async fn prepare_hub(&self, program: &Path) {
        let output = Command::new(program).arg("crds").output().expect("to run cluster-manager");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let crds = String::from_utf8_lossy(&output.stdout);
        let applied = self.kubectl().run_with_input(["apply", "-f", "-", "-ojson"], &crds).await;
        let applied: Value = serde_json::from_str(&applied).expect("kubectl to print JSON");
        for crd in applied["items"].as_array().expect("a list of CRDs") {
            self.wait_for_crd(crd).await;
        }
        self.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        )
        .await;
    }

    /// Applies a MemberCluster, and a Secret of the same name with its kubeconfig.
    pub async fn join(&self, name: &str, kubeconfig: &Kubeconfig) {
        let (metadata, data) = (
            json!({"namespace": NAMESPACE, "name": name}),
            json!({"kubeconfig": kubeconfig.text()}),
        );
        self.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
        self.apply(resource("MemberCluster", name, json!({"kubeconfigSecretRef": {"name": name}})))
            .await;
    }

    /// Applies a WatchTarget for one resource in every member, which it is named after.
    pub async fn watch_everywhere(&self, plural: &str) {
        self.apply(resource("WatchTarget", plural, json!({"resources": [{"resource": plural}]})))
            .await;
    }
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "fleetwatch.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
