//! Which clusters are in the fleet.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DNS_LABEL;

/// How to reach the cluster, and how much of it to watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "fleetwatch.dev",
    version = "v1alpha1",
    kind = "MemberCluster",
    category = "fleetwatch",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    attr = "non_exhaustive",
    doc = "A cluster of the fleet. Its name is the member's name, and a WatchTarget selects it by its labels.",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("the name must have at most 63 characters, because it is used as a label value"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Synced", type_ = "string", json_path = r#".status.conditions[?(@.type=="Synced")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.status!="True")].reason"#),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.status!="True")].message"#,
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberClusterSpec {
    /// The Secret that holds the cluster's kubeconfig. It must be in the hub namespace.
    pub kubeconfig_secret_ref: SecretKeyRef,

    /// The context of the kubeconfig to use. By default that is the current one, or the only one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub context: String,

    /// Confines every watch of this member to these namespaces. Cluster-scoped resources are then not watched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,

    /// The key within the Secret. By default it is "kubeconfig".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253), regex(pattern = "^[-._a-zA-Z0-9]*$"))]
    pub key: String,
}

/// What cluster-manager sees of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The version that the cluster last reported.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kubernetes_version: String,

    /// The UID of the cluster's kube-system namespace, if the credentials may read it.
    #[serde(default, rename = "clusterID", skip_serializing_if = "String::is_empty")]
    pub cluster_id: String,

    /// The replica that owns the member and has written this status, if cluster-manager is sharded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,

    /// Ready says that the cluster answers and accepts the credentials. Synced says that all its caches are current.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The state of each watched resource.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
}

/// The state of one resource. If it is watched in several namespaces, this is the worst of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResourceStatus {
    /// The resource, as in "pods" or "deployments.apps".
    pub resource: String,

    /// Syncing, Synced, Stale (it has data, but has lost contact) or Unavailable (it has no data).
    pub state: String,

    /// Why it is Stale or Unavailable, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,

    /// The details, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl MemberClusterSpec {
    /// A member that is watched in every namespace, through its kubeconfig's current context.
    ///
    /// ```
    /// use fleetwatch_hub::{MemberCluster, MemberClusterSpec, SecretKeyRef};
    ///
    /// let mut spec = MemberClusterSpec::new(SecretKeyRef::new("eu-1"));
    /// spec.namespaces = vec!["shop".into()];
    /// let member = MemberCluster::new("eu-1", spec);
    /// ```
    pub fn new(kubeconfig_secret_ref: SecretKeyRef) -> Self {
        Self { kubeconfig_secret_ref, context: String::new(), namespaces: Vec::new() }
    }
}

impl SecretKeyRef {
    /// The key that is read if none is named.
    pub const DEFAULT_KEY: &str = "kubeconfig";

    /// The default key of the Secret `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), key: String::new() }
    }

    /// The key that is named, or else the default one.
    pub(crate) fn key_or_default(&self) -> &str {
        if self.key.is_empty() { Self::DEFAULT_KEY } else { &self.key }
    }
}

impl ResourceStatus {
    /// A state without a reason or a message.
    pub fn new(resource: impl Into<String>, state: impl Into<String>) -> Self {
        let (resource, state) = (resource.into(), state.into());
        Self { resource, state, reason: String::new(), message: String::new() }
    }
}
