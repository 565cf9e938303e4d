//! Nodes and namespaces.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Cell, Column, Printable, Row,
    object::{Conditions, Object},
};

pub(super) type Node = Object<NodeSpec, NodeStatus, BTreeMap<String, String>>;
pub(super) type Namespace = Object<IgnoredAny, NamespaceStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeStatus {
    conditions: Conditions,
    addresses: Vec<Address>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
    os_image: String,
    kernel_version: String,
    architecture: String,
    container_runtime_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NamespaceStatus {
    phase: String,
}

impl Printable for Node {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Status", "Whether the node is ready, and whether it is cordoned.")
                .of("spec.unschedulable status.conditions.type status.conditions.status"),
            Column::text("Roles", "The roles that its labels give it.").of("metadata.labels"),
            Column::age(),
            Column::text("Version", "The version of its kubelet.")
                .of("status.nodeInfo.kubeletVersion"),
            Column::text("Internal-IP", "Its first address inside the cluster.")
                .of("status.addresses")
                .wide(),
            Column::text("External-IP", "Its first address outside the cluster.")
                .of("status.addresses")
                .wide(),
            Column::text("OS-Image", "Its operating system.").of("status.nodeInfo.osImage").wide(),
            Column::text("Kernel-Version", "Its kernel's version and architecture.")
                .of("status.nodeInfo.kernelVersion status.nodeInfo.architecture")
                .wide(),
            Column::text("Container-Runtime", "Its container runtime, with the version.")
                .of("status.nodeInfo.containerRuntimeVersion")
                .wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Self { metadata, spec, status: NodeStatus { conditions, addresses, node_info } } = self;
        let readiness = match conditions.get("Ready") {
            Some(_) if conditions.is_true("Ready") => "Ready",
            Some(_) => "NotReady",
            None => "Unknown",
        };
        let cordon = if spec.unschedulable { ",SchedulingDisabled" } else { "" };
        let address = |r#type| {
            let found = addresses.iter().find(|address| address.r#type == r#type);
            Cell::from(found.map_or("<none>", |found| &found.address))
        };
        let kernel = match (node_info.kernel_version, node_info.architecture) {
            (version, architecture) if version.is_empty() || architecture.is_empty() => version,
            (version, architecture) => format!("{version} ({architecture})"),
        };
        Row::new([
            metadata.name(),
            format!("{readiness}{cordon}").into(),
            Cell::text_or_none(roles(&metadata.labels)),
            metadata.age(now),
            node_info.kubelet_version.into(),
            address("InternalIP"),
            address("ExternalIP"),
            Cell::text_or(node_info.os_image, "<unknown>"),
            Cell::text_or(kernel, "<unknown>"),
            Cell::text_or(node_info.container_runtime_version, "<unknown>"),
        ])
    }
}

fn roles(labels: &BTreeMap<String, String>) -> String {
    let roles = labels.iter().filter_map(|(key, value)| match key.as_str() {
        "kubernetes.io/role" => Some(value.as_str()),
        key => key.strip_prefix("node-role.kubernetes.io/"),
    });
    let roles: BTreeSet<_> = roles.filter(|role| !role.is_empty()).collect();
    Vec::from_iter(roles).join(",")
}

impl Printable for Namespace {
    fn columns() -> Vec<Column> {
        let status = Column::text("Status", "Whether the namespace is in use or being emptied.")
            .of("status.phase");
        vec![Column::name(), status, Column::age()]
    }

    fn row(self, now: Timestamp) -> Row {
        Row::new([self.metadata.name(), self.status.phase.into(), self.metadata.age(now)])
    }
}
