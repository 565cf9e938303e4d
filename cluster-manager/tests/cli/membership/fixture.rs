//! A hub namespace, a member and a name, for one test.

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use testkit::{Cluster, HUB, Kubectl, Namespace, PAGED, Scratch};

use crate::program::{Outcome, Program};

/// Where accounts are made in a member.
pub(super) const ACCESS: &str = "fleetwatch-access";

pub(super) struct Setting {
    pub(super) hub: Cluster,
    pub(super) member: Cluster,
    pub(super) name: String,
    pub(super) namespace: Namespace,
    pub(super) files: Scratch,
}

impl Setting {
    pub(super) async fn new() -> Self {
        let (hub, member) = tokio::join!(testkit::shared(HUB), testkit::shared(PAGED));
        Self::between(hub, member, &testkit::unique("eu.west")).await
    }

    pub(super) async fn between(hub: Cluster, member: Cluster, name: &str) -> Self {
        for crd in fleetwatch_hub::crds() {
            hub.wait_for_crd(&hub.apply(crd).await).await;
        }
        let (namespace, files) = (hub.namespace().await, Scratch::new().unwrap());
        Self { hub, member, name: name.to_owned(), namespace, files }
    }

    /// `join` or `leave`, with the name and the hub.
    pub(super) fn program(&self, command: &str) -> Program {
        Program::new([command, &self.name])
            .flag("--hub-kubeconfig", self.hub.kubeconfig_path())
            .flag("--hub-namespace", self.namespace.name())
    }

    pub(super) fn joining(&self, member: &Cluster) -> Program {
        self.program("join").flag("--member-kubeconfig", member.kubeconfig_path())
    }

    pub(super) fn leave(&self, member: &Cluster) -> Program {
        self.program("leave").flag("--member-kubeconfig", member.kubeconfig_path())
    }

    /// Joins the member without waiting, and requires success.
    pub(super) async fn join(&self, flags: &[&str]) -> Outcome {
        self.joining(&self.member).args(["--no-wait"]).args(flags).output().await.exited(0)
    }

    /// Enough of the MemberCluster to name it.
    pub(super) fn reference(&self) -> Value {
        let metadata = json!({"name": self.name});
        json!({"apiVersion": "fleetwatch.dev/v1alpha1", "kind": "MemberCluster", "metadata": metadata})
    }

    pub(super) async fn entry(&self) -> Option<Value> {
        self.hub.fetch(&self.reference()).await
    }

    /// The kubeconfig that the MemberCluster names, and kubectl with it.
    pub(super) async fn stored(&self) -> (Value, Kubectl) {
        let entry = self.entry().await.unwrap();
        let name = entry["spec"]["kubeconfigSecretRef"]["name"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace);
        let secret: Secret = serde_json::from_value(self.hub.get(&path).await).unwrap();
        let text = &secret.data.unwrap()["kubeconfig"].0;
        let file = self.files.write(&testkit::unique("stored"), text).unwrap();
        (serde_saphyr::from_slice(text).unwrap(), Kubectl::new(file))
    }

    /// What carries this member's name as a label there, from any hub.
    pub(super) async fn made_in(&self, cluster: &Cluster) -> Vec<String> {
        let kinds = "serviceaccounts,secrets,clusterroles,clusterrolebindings,rolebindings";
        let selector = format!("--selector=fleetwatch.dev/member={}", self.name);
        let names = cluster.kubectl().run(["get", kinds, "-A", "--output=name", &selector]).await;
        names.lines().map(str::to_owned).collect()
    }
}
