//! Protobuf and gzip, from real servers.

use std::collections::BTreeMap;

use fleetwatch::{Informer, InformerManager, Query, Reason, ResourceInfo, Wait, Watch};
use fleetwatch_tests::{manager, member, quick, synced};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use testkit::{Cluster, ControlPlane, Kubeconfig, PAGED, corpus::Corpus, eventually_eq};

/// Between them they have every form of value, and the fields that JSON names or omits oddly.
async fn populate(cluster: &Cluster, seed: u64) {
    let text = "<a href=\"x\">&\u{2028}\t\u{1}é😀\\";
    let labels = json!({"app": "web"});
    let container = json!({
        "name": "web", "image": "web", "env": [{"name": "TEXT", "value": text}],
        "resources": {"limits": {"cpu": "0.5", "memory": "1024Mi"}},
        "livenessProbe": {"httpGet": {"port": "http"}}, "readinessProbe": {"tcpSocket": {"port": 80}},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let workload = json!({"selector": {"matchLabels": labels}, "template": template});
    let mut stateful = workload.clone();
    stateful["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }]);
    let mut job = json!({"template": template});
    job["template"]["spec"]["restartPolicy"] = "Never".into();
    let regarding = json!({"kind": "Pod", "namespace": "default", "name": "web"});
    let objects = [
        (
            "v1",
            "ConfigMap",
            json!({"data": {"b": text, "a": ""}, "binaryData": {"c": "AP8=", "d": ""}}),
        ),
        ("v1", "Secret", json!({"data": {"key": "AP8="}})),
        ("v1", "Service", json!({"spec": {"ports": [{"port": 80, "targetPort": "http"}]}})),
        ("v1", "Event", json!({"involvedObject": regarding, "message": text})),
        ("v1", "LimitRange", json!({"spec": {"limits": []}})),
        ("apps/v1", "Deployment", json!({"spec": workload})),
        ("apps/v1", "StatefulSet", json!({"spec": stateful})),
        (
            "apps/v1",
            "ControllerRevision",
            json!({"revision": 0, "data": {"b": text, "a": [1, null]}}),
        ),
        (
            "batch/v1",
            "CronJob",
            json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}}),
        ),
        (
            "coordination.k8s.io/v1",
            "Lease",
            json!({"spec": {"renewTime": "2026-01-02T03:04:05.000006Z"}}),
        ),
        (
            "discovery.k8s.io/v1",
            "EndpointSlice",
            json!({"addressType": "IPv4", "endpoints": [], "ports": []}),
        ),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({"spec": {"ingress": [{}]}})),
        (
            "policy/v1",
            "PodDisruptionBudget",
            json!({"spec": {"selector": {}, "minAvailable": "50%"}}),
        ),
        ("rbac.authorization.k8s.io/v1", "Role", json!({"rules": []})),
    ];
    for (api_version, kind, mut object) in objects {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = json!({"generateName": "web-", "namespace": "default"});
        cluster.create(object).await;
    }
    let corpus = Corpus::new(seed);
    for item in [corpus.pods(10), corpus.nodes(1)].concat() {
        let mut manifest = item.manifest();
        if item.namespace().is_some() {
            manifest["metadata"]["namespace"] = "default".into();
        }
        cluster.patch_status(&cluster.create(&manifest).await, manifest["status"].clone()).await;
    }
}

fn contents(informer: &Informer) -> BTreeMap<String, String> {
    let objects = informer.snapshot(&Query::all()).into_iter();
    objects.map(|own| (own.key().to_string(), String::from_utf8(own.json()).unwrap())).collect()
}

#[tokio::test]
async fn every_resource_is_the_same_bytes_in_both_encodings() {
    let cluster = ControlPlane::builder().flag("--runtime-config=api/all=true").start().await;
    populate(&cluster, 1).await;
    let [(protobuf, lean), (json, fat)] = [true, false].map(|protobuf| {
        let (relay, kubeconfig) = cluster.relay();
        let kubeconfig = kubeconfig.with_cluster_field("disable-compression", true);
        (InformerManager::new(member("one", &kubeconfig), quick().protobuf(protobuf)), relay)
    });
    let discovery = json.discover().await.unwrap();
    let resources: Vec<&ResourceInfo> =
        discovery.versions().filter(|own| own.is_watchable()).collect();
    let projections = [|watch| watch, Watch::keep_managed_fields, Watch::metadata_only];
    let mut pairs = Vec::new();
    for watch in
        resources.iter().flat_map(|&own| projections.map(|project| project(Watch::new(own))))
    {
        pairs.push([&protobuf, &json].map(|manager| manager.informer(watch.clone())));
    }
    for informer in pairs.iter().flatten() {
        synced(informer).await;
    }
    // These come as events.
    populate(&cluster, 2).await;
    let mut compared = 0;
    for [converted, sent] in &pairs {
        // The server renews its own Lease meanwhile.
        let difference = async || {
            let (converted, sent) = (contents(converted), contents(sent));
            let mut keys = converted.keys().chain(sent.keys());
            let key = keys.find(|key| converted.get(*key) != sent.get(*key))?;
            Some([converted.get(key).cloned(), sent.get(key).cloned()])
        };
        eventually_eq("no difference", None, difference).await;
        compared += contents(sent).len();
    }
    assert!(resources.len() > 55 && compared > 600, "{} and {compared}", resources.len());
    assert_eq!(protobuf.stats().protobuf_fallbacks, 0);
    assert!(lean.bytes_to_client() < fat.bytes_to_client() * 9 / 10, "protobuf was not used");
}

#[tokio::test]
async fn a_refusal_in_protobuf_keeps_its_words() {
    let cluster = testkit::shared(PAGED).await;
    let user = cluster.user().await;
    let maps = manager(user.kubeconfig()).informer(Watch::of::<ConfigMap>());
    let report = maps.wait_synced(Wait::settled()).await;
    let error = report.caches()[0].error().unwrap();
    assert_eq!(error.reason(), Reason::Forbidden);
    assert!(error.message().contains(user.name()), "{error}");
}

#[tokio::test]
async fn lists_are_compressed_unless_the_kubeconfig_says_no() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, text) = (cluster.namespace().await, "a line of text\n".repeat(40_000));
    cluster.create(namespace.config_map("large", &text)).await;
    let transferred = async |alter: fn(&Kubeconfig) -> Kubeconfig| {
        let (relay, kubeconfig) = cluster.relay();
        // Before 1.37 a server compresses no streaming list.
        let options = quick().streaming_lists(false);
        let manager = InformerManager::new(member("one", &alter(&kubeconfig)), options);
        manager.discover().await.unwrap();
        let before = relay.bytes_to_client() as usize;
        let maps = manager.informer(Watch::of::<ConfigMap>().namespace(namespace.name()));
        synced(&maps).await;
        let large = maps.find("one", Some(namespace.name()), "large").found().unwrap();
        let data: BTreeMap<String, Value> = large.field("/data").unwrap().unwrap();
        assert!(data.values().eq([&json!(text)]));
        relay.bytes_to_client() as usize - before
    };
    assert!(transferred(Kubeconfig::clone).await < text.len() / 4);
    assert!(
        transferred(|own| own.with_cluster_field("disable-compression", true)).await > text.len()
    );
}
