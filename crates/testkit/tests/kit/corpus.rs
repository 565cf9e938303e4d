use std::{
    collections::{BTreeSet, HashMap},
    fs,
};

use serde_json::{Value, json};
use testkit::{
    Cluster,
    corpus::{self, Corpus, Item},
};

fn without_managed_fields(item: &Item) -> String {
    let mut object = item.value();
    object["metadata"].as_object_mut().expect("it has metadata").remove("managedFields");
    object.to_string()
}

fn workload(pod: &Item) -> &str {
    pod.name().rsplit_once('-').expect("a pod's name has a suffix").0
}

/// Creates the object, writes its status, and checks that the server found nothing to change.
async fn assert_stored_unchanged(cluster: &Cluster, namespace: &str, item: &Item) {
    let mut sent = item.manifest();
    if item.namespace().is_some() {
        sent["metadata"]["namespace"] = namespace.into();
    }
    let created = cluster.create(&sent).await;
    cluster.patch_status(&created, sent["status"].clone()).await;
    // Admission taints a new node, until a controller sees that it is ready.
    let stored = cluster.patch(&created, json!({"spec": {"taints": null}})).await;
    cluster.delete(&stored).await;
    for part in ["/metadata/labels", "/metadata/annotations", "/spec", "/status"] {
        assert_eq!(stored.pointer(part), sent.pointer(part), "{part} of {item:?}");
    }
}

#[test]
fn the_seed_decides_every_byte() {
    let all = |seed| {
        let corpus = Corpus::new(seed).workloads(5);
        [corpus.pods(20), corpus.nodes(3), corpus.custom_resources(20)]
            .map(|items| corpus::page(&items, 1, None))
    };
    let (first, again, other) = (all(1), all(1), all(2));
    assert!(first == again && first.iter().zip(&other).all(|(a, b)| a != b));
}

#[test]
fn pods_come_in_list_order_from_many_workloads_of_skewed_sizes() {
    let pods = Corpus::new(1).pods(20_000);
    assert_eq!(pods.len(), 20_000);
    let keys = pods.iter().map(|pod| format!("{}/{}", pod.namespace().unwrap(), pod.name()));
    assert!(keys.is_sorted_by(|a, b| a < b));

    let mut replicas = HashMap::<_, usize>::new();
    pods.iter().for_each(|pod| *replicas.entry(workload(pod)).or_default() += 1);
    let mut replicas = Vec::from_iter(replicas.into_values());
    replicas.sort_unstable();
    assert_eq!(replicas.len(), 1200);
    assert!(replicas[600] < 10 && replicas[1199] > 300, "{replicas:?}");

    let sample = Vec::from_iter(pods.iter().step_by(50));
    let whole = sample.iter().map(|pod| pod.json().len()).sum::<usize>() / sample.len();
    let stripped = sample.iter().map(|pod| without_managed_fields(pod).len());
    let stripped = stripped.sum::<usize>() / sample.len();
    assert!((11_000..13_500).contains(&whole), "{whole}");
    assert!((6500..8000).contains(&stripped), "{stripped}");
}

#[test]
fn unique_pods_share_neither_an_image_nor_an_identifier() {
    let pods = Vec::from_iter(Corpus::new(1).unique().pods(100).iter().map(Item::value));
    for field in
        ["/metadata/uid", "/spec/containers/0/image", "/status/containerStatuses/0/containerID"]
    {
        let distinct: BTreeSet<_> =
            pods.iter().filter_map(|p| p.pointer(field)?.as_str()).collect();
        assert_eq!(distinct.len(), 100, "{field}");
    }
}

#[test]
fn pods_run_on_the_corpus_nodes() {
    let corpus = Corpus::new(1).workloads(3);
    let nodes = corpus.nodes(3);
    for pod in corpus.pods(60).iter().map(Item::value) {
        assert!(nodes.iter().any(|node| pod["spec"]["nodeName"] == node.name()));
    }
}

#[test]
fn the_next_version_differs_in_status_alone() {
    let corpus = Corpus::new(1);
    for item in [corpus.pods(1), corpus.nodes(1), corpus.custom_resources(1)].concat() {
        let next = item.next_version(2_000_000_000);
        let event: Value = serde_json::from_str(&next.event("MODIFIED")).unwrap();
        assert_eq!(event["object"]["metadata"]["resourceVersion"], "2000000000");
        assert_eq!(event["object"]["metadata"]["uid"], item.value()["metadata"]["uid"]);
        let (mut old, mut new) = (item.manifest(), next.manifest());
        assert_ne!(old["status"].take(), new["status"].take());
        assert_eq!(old, new);
    }
}

#[test]
fn only_the_items_of_a_custom_list_state_their_kind() {
    let page = |items: Vec<Item>| -> Value {
        serde_json::from_str(&corpus::page(&items, 9, Some("more"))).unwrap()
    };
    let (pods, custom) = (page(Corpus::new(1).pods(2)), page(Corpus::new(1).custom_resources(2)));
    assert_eq!(pods["metadata"], json!({"resourceVersion": "9", "continue": "more"}));
    assert_eq!((&pods["kind"], pods["items"][1].get("kind")), (&json!("PodList"), None));
    assert_eq!(custom["items"][1]["kind"], "Release");
}

#[test]
fn templates_come_from_a_file_and_a_bad_line_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let template = |image| json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    let lines = format!("{}\n\n{}\n", template("a"), json!({"template": template("b")}));
    fs::write(&file, &lines).unwrap();
    let pods = Corpus::new(1).templates(&file).unwrap().pods(6);
    let images = pods.iter().map(|pod| pod.value()["spec"]["containers"][0]["image"].to_string());
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(images)), [r#""a""#, r#""b""#]);

    for bad in ["{}", "[", r#"{"spec":{"containers":7}}"#, &template("\u{e000}").to_string()] {
        fs::write(&file, format!("{lines}{bad}")).unwrap();
        let error = Corpus::new(1).templates(&file).unwrap_err();
        assert!(error.to_string().ends_with("line 4"), "{error:#}");
    }
}

#[tokio::test]
async fn a_real_server_stores_the_objects_unchanged() {
    // An older server would drop the newest fields of a pod's status.
    let cluster = testkit::reference().await;
    let namespace = cluster.namespace().await;
    let _crd = cluster.install_crd(corpus::definition()).await;
    let corpus = Corpus::new(1);
    for item in [corpus.pods(60), corpus.nodes(3), corpus.custom_resources(3)].concat() {
        assert_stored_unchanged(&cluster, &namespace, &item).await;
    }
}
