//! What to cache of the fleet.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DNS_LABEL;

/// Which resources to cache, and in which members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "fleetwatch.dev",
    version = "v1alpha1",
    kind = "WatchTarget",
    category = "fleetwatch",
    status = "WatchTargetStatus",
    derive = "PartialEq",
    attr = "non_exhaustive",
    doc = "Resources to cache in some members of the fleet. Targets for one resource of one cluster combine: their namespaces are united, and the widest projection wins.",
    printcolumn(
        name = "Accepted",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Accepted")].status"#
    ),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matchedClusters"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.syncedClusters"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.status!="True")].reason"#
    ),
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
pub struct WatchTargetSpec {
    /// Selects members by their labels, among which fleetwatch.dev/cluster is the member's name. By default every member is selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,

    /// The resources to cache.
    #[schemars(length(min = 1, max = 1024))]
    pub resources: Vec<ResourceRule>,
}

/// One resource or a wildcard, which of its objects to cache, and which parts of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceRule {
    /// The API group: empty for the core group, or "*" for all.
    #[serde(default)]
    #[schemars(length(max = 253), regex(pattern = r"^(\*|[a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$"))]
    pub group: String,

    /// The API version. By default each cluster uses the one that it prefers.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = "^([a-z]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub version: String,

    /// The plural name in lower case, such as "deployments", or "*" for all. A wildcard never includes Secrets or Events.
    #[schemars(length(max = 63), regex(pattern = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$"))]
    pub resource: String,

    /// The namespaces to watch; by default all. A wildcard then includes only namespaced resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,

    /// Caches only the objects whose labels match, as in "app=web,tier!=db".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 65536))]
    pub label_selector: String,

    /// Caches only the objects whose fields match, as in "status.phase=Running".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 65536))]
    pub field_selector: String,

    /// Caches the metadata of each object and nothing else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub metadata_only: bool,

    /// JSON pointers to fields that are not cached, such as "/spec/template". The managedFields are never cached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 1024), regex(pattern = "^/")))]
    pub drop_fields: Vec<String>,
}

/// What the replica that holds the Lease has made of the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WatchTargetStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Accepted says that the whole spec is in force. Synced says that its caches are current in every matched member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// How many members the cluster selector matches.
    #[serde(default)]
    pub matched_clusters: i32,

    /// In how many of them the target's caches are current.
    #[serde(default)]
    pub synced_clusters: i32,

    /// What each replica holds of those members, if cluster-manager is sharded. A member counts once for each of its copies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<ReplicaStatus>,
}

/// One replica's share of a target's members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// The replica's name, which the chart sets to that of its pod.
    pub name: String,

    /// How many of the matched members it holds.
    pub matched_clusters: i32,

    /// In how many of them its caches are current.
    pub synced_clusters: i32,
}

impl WatchTargetSpec {
    /// These resources, in every member.
    ///
    /// ```
    /// use fleetwatch_hub::{ResourceRule, WatchTarget, WatchTargetSpec};
    ///
    /// let mut pods = ResourceRule::new("", "pods");
    /// pods.metadata_only = true;
    /// let spec = WatchTargetSpec::new([pods, ResourceRule::new("apps", "deployments")]);
    /// let target = WatchTarget::new("workloads", spec);
    /// ```
    pub fn new(resources: impl IntoIterator<Item = ResourceRule>) -> Self {
        Self { cluster_selector: None, resources: resources.into_iter().collect() }
    }
}

impl ResourceRule {
    /// Every object of a resource, whole, at the version that each cluster prefers.
    pub fn new(group: impl Into<String>, resource: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            version: String::new(),
            resource: resource.into(),
            namespaces: Vec::new(),
            label_selector: String::new(),
            field_selector: String::new(),
            metadata_only: false,
            drop_fields: Vec::new(),
        }
    }
}
