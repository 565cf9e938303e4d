//! Namespaced kinds that run nothing.

use super::*;

fn balanced() -> Value {
    json!({"loadBalancer": {"ingress": [
        {"ip": "192.0.2.9", "hostname": "hidden.example.com"},
        {"hostname": "a-rather-long-name.balancers.example.com"},
        {"ip": "192.0.2.10"},
        {"ip": "192.0.2.9"},
        {},
    ]}})
}

#[tokio::test]
async fn services_match() {
    let mut services = Samples::of("v1", "Service", "services").await;
    let ports =
        json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let spec = |r#type, extra| with(json!({"type": r#type, "ports": ports}), extra);
    let external = || json!({"externalIPs": ["198.51.100.2", "198.51.100.1"]});
    services
        .add_all([
            json!({"spec": spec("ClusterIP", json!({"selector": {"app": "web", "app.tier": "a"}}))}),
            json!({"spec": spec("ClusterIP", external())}),
            json!({"spec": {"clusterIP": "None"}}),
            json!({"spec": spec("NodePort", json!({}))}),
            json!({"spec": spec("NodePort", external())}),
            json!({"spec": spec("LoadBalancer", json!({}))}),
            json!({"spec": spec("LoadBalancer", external())}),
            json!({"spec": spec("LoadBalancer", json!({})), "status": balanced()}),
            json!({"spec": spec("LoadBalancer", external()), "status": balanced()}),
            json!({"spec": {"type": "ExternalName", "externalName": "db.example.com"}}),
        ])
        .await;
    services.assert_same_table().await.assert_shows("External-IP", &["<none>", "<pending>"]);
}

#[tokio::test]
async fn ingresses_match() {
    let mut ingresses = Samples::of("networking.k8s.io/v1", "Ingress", "ingresses").await;
    let spec = |hosts: &[&str]| {
        let rules: Vec<_> = hosts.iter().map(|host| json!({"host": host})).collect();
        json!({"rules": rules, "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}})
    };
    let hosts: [&[&str]; 7] = [
        &[],
        &[""],
        &["b", "", "a"],
        &["a", "b", "c"],
        &["", "a", "b", "c"],
        &["a", "b", "c", ""],
        &["a", "", "b", "c", "d", "*.e"],
    ];
    ingresses.add_all(hosts.map(|hosts| json!({"spec": spec(hosts)}))).await;
    let secured = json!({"ingressClassName": "edge", "tls": [{"hosts": ["a"]}]});
    ingresses.add(json!({"spec": with(spec(&["a"]), secured), "status": balanced()})).await;
    ingresses.assert_same_table().await;
}

#[tokio::test]
async fn config_maps_match() {
    let mut maps = Samples::of("v1", "ConfigMap", "configmaps").await;
    maps.add_all([json!({}), json!({"data": {"a": "", "b": "é"}, "binaryData": {"c": "AA=="}})])
        .await;
    maps.assert_same_table().await;
}

#[tokio::test]
async fn secrets_match() {
    let mut secrets = Samples::of("v1", "Secret", "secrets").await;
    let typed = json!({"type": "example.com/key", "data": {"a": ""}, "stringData": {"b": "c"}});
    secrets.add_all([json!({}), typed]).await;
    secrets.assert_same_table().await;
}

#[tokio::test]
async fn claims_match() {
    let mut claims = Samples::of("v1", "PersistentVolumeClaim", "persistentvolumeclaims").await;
    let spec = |extra| {
        let resources = json!({"requests": {"storage": "1Gi"}});
        with(json!({"accessModes": ["ReadWriteOnce"], "resources": resources}), extra)
    };
    let modes = ["ReadWriteMany", "ReadOnlyMany"];
    let bound = json!({"phase": "Bound", "capacity": {"storage": "2048Mi"}, "accessModes": modes});
    claims
        .add_all([
            json!({"spec": spec(json!({}))}),
            json!({"spec": spec(json!({"volumeName": "wanted", "storageClassName": ""}))}),
            json!({"spec": spec(json!({"volumeAttributesClassName": ""})), "status": bound}),
            json!({
                "metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}},
                "spec": spec(json!({})),
            }),
            json!({
                "spec": spec(json!({
                    "volumeName": "disk",
                    "volumeMode": "Block",
                    "storageClassName": "fast",
                    "volumeAttributesClassName": "gold",
                })),
                "status": bound,
            }),
        ])
        .await;
    claims.add_terminating(json!({"spec": spec(json!({}))})).await;
    claims.assert_same_table().await.assert_shows("Status", &["Pending", "Bound", "Terminating"]);
}
