//! Cluster-scoped kinds.

use super::*;

#[tokio::test]
async fn nodes_match() {
    let mut nodes = Samples::of("v1", "Node", "nodes").await;
    let address = |r#type, address| json!({"type": r#type, "address": address});
    nodes
        .add_all([
            json!({}),
            json!({"spec": {"unschedulable": true}}),
            json!({"status": {"conditions": [condition("Ready", "Unknown")]}}),
            json!({
                "metadata": {"labels": {"kubernetes.io/role": ""}},
                "spec": {"unschedulable": true},
                "status": {"conditions": [condition("Ready", "False")]},
            }),
            json!({
                "metadata": {"labels": {
                    "node-role.kubernetes.io/worker": "",
                    "node-role.kubernetes.io/control-plane": "true",
                    "kubernetes.io/role": "worker",
                }},
                "status": {
                    "conditions": [condition("DiskPressure", "True"), condition("Ready", "True")],
                    "addresses": [
                        address("Hostname", "one"),
                        address("InternalIP", "10.0.0.2"),
                        address("InternalIP", "10.0.0.1"),
                        address("ExternalIP", "192.0.2.1"),
                    ],
                    "nodeInfo": {
                        "kubeletVersion": "v1.34.3",
                        "osImage": "Debian GNU/Linux 13",
                        "kernelVersion": "6.12.0",
                        "architecture": "arm64",
                        "containerRuntimeVersion": "containerd://2.1.0",
                    },
                },
            }),
        ])
        .await;
    let table = nodes.assert_same_table().await;
    table.assert_shows("Status", &["Ready", "Unknown", "NotReady,SchedulingDisabled"]);
}

#[tokio::test]
async fn namespaces_match() {
    let mut namespaces = Samples::of("v1", "Namespace", "namespaces").await;
    namespaces.add(json!({})).await;
    namespaces.add_terminating(json!({})).await;
    namespaces.assert_same_table().await.assert_shows("Status", &["Active", "Terminating"]);
}

#[tokio::test]
async fn volumes_match() {
    let mut volumes = Samples::of("v1", "PersistentVolume", "persistentvolumes").await;
    let spec = |size: &str, extra| {
        let source = json!({"driver": "disk.example.com", "volumeHandle": "one"});
        let modes = ["ReadWriteOnce"];
        with(json!({"capacity": {"storage": size}, "accessModes": modes, "csi": source}), extra)
    };
    volumes
        .add_all([
            json!({"spec": spec("1024Mi", json!({}))}),
            json!({"spec": spec("1.5Gi", json!({"accessModes": ["ReadWriteOncePod"]}))}),
            json!({
                "metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}},
                "spec": spec("5e9", json!({"storageClassName": "new"})),
                "status": {"phase": "Failed", "reason": "RecyclerFailed"},
            }),
            json!({
                "spec": spec("2000M", json!({
                    "accessModes": ["ReadWriteMany", "ReadOnlyMany", "ReadWriteOnce"],
                    "claimRef": {"namespace": "shop", "name": "data"},
                    "persistentVolumeReclaimPolicy": "Delete",
                    "storageClassName": "fast",
                    "volumeAttributesClassName": "gold",
                    "volumeMode": "Block",
                })),
                "status": {"phase": "Bound"},
            }),
        ])
        .await;
    volumes.add_terminating(json!({"spec": spec("1", json!({}))})).await;
    volumes.assert_same_table().await.assert_shows("Status", &["Bound", "Failed", "Terminating"]);
}
