use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use serde_json::{Value, json};
use testkit::{Cluster, HUB, Kubeconfig, PAGED, Rule, STREAMING, eventually_eq, local, shared};

fn get(path: &str) -> http::Request<Vec<u8>> {
    http::Request::get(path).body(Vec::new()).expect("a valid path")
}

pub(crate) async fn status(client: &Client, path: &str) -> u16 {
    client.send(get(path).map(Into::into)).await.expect("an answer").status().as_u16()
}

pub(crate) async fn first_event(client: &Client, path: &str) -> Value {
    let mut lines = Box::pin(client.request_stream(get(path)).await.expect("a watch").lines());
    let line = testkit::within("an event", lines.next()).await.expect("an event").expect("a line");
    serde_json::from_str(&line).expect("JSON")
}

#[tokio::test]
async fn objects_are_applied_patched_and_deleted() {
    let cluster = shared(PAGED).await;
    let namespace = cluster.namespace().await;
    let pod = cluster.apply(namespace.pod("web", json!({"app": "web"}))).await;
    cluster.patch(&pod, json!({"metadata": {"labels": {"app": "db"}}})).await;
    cluster.patch_status(&pod, json!({"phase": "Running"})).await;

    let columns = "--output=jsonpath={.metadata.labels.app} {.status.phase}";
    assert_eq!(
        cluster.kubectl().run(["get", "pod", "web", "-n", &namespace, columns]).await,
        "db Running"
    );
    cluster.delete(&pod).await;
    assert_eq!(cluster.fetch(&pod).await, None);
}

#[tokio::test]
async fn a_dropped_namespace_goes_with_its_objects() {
    let cluster = local(PAGED).await;
    let (namespace, crd) = (cluster.namespace().await, cluster.crd().await);
    let objects = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name()}}),
        cluster.apply(namespace.config_map("a", "1")).await,
        cluster.apply(crd.object(&namespace, "b", json!({"size": 1}))).await,
    ];
    drop(namespace);
    for object in &objects {
        assert_eq!(cluster.fetch(object).await, None);
    }
    let definition = crd.definition().clone();
    drop(crd);
    eventually_eq("the definition to go", None, || cluster.fetch(&definition)).await;
}

#[tokio::test]
async fn one_member_streams_lists_and_the_other_does_not() {
    let path = "/api/v1/namespaces?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan\
                &allowWatchBookmarks=true";
    assert_eq!(first_event(&local(STREAMING).await.client(), path).await["type"], "ADDED");
    assert_eq!(status(&local(PAGED).await.client(), path).await, 422);
}

#[tokio::test]
async fn rights_are_granted_and_revoked() {
    let cluster = shared(PAGED).await;
    let (namespace, mut user) = (cluster.namespace().await, cluster.user().await);
    let (client, pods) =
        (user.kubeconfig().client(), format!("/api/v1/namespaces/{namespace}/pods"));
    assert_eq!(status(&client, &pods).await, 403);

    let grant = user.grant(Rule::read("", "pods").within(&namespace)).await;
    assert_eq!(status(&client, &pods).await, 200);
    assert_eq!(status(&client, "/api/v1/pods").await, 403);
    grant.revoke().await;
    assert_eq!(status(&client, &pods).await, 403);

    let _grant = user.grant(Rule::everything()).await;
    user.rotate_token().await;
    assert_eq!(status(&user.kubeconfig().client(), "/api/v1/pods").await, 200);
    eventually_eq("the old token to be refused", 401, || status(&client, &pods)).await;
}

#[tokio::test]
async fn the_server_counts_a_users_requests_and_open_watches() {
    let cluster = local(PAGED).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let _grant = user.grant(Rule::read("", "configmaps")).await;
    cluster.apply(namespace.config_map("a", "1")).await;
    let (client, path) =
        (user.kubeconfig().client(), format!("/api/v1/namespaces/{namespace}/configmaps"));
    status(&client, &path).await;
    let watch = client.request_stream(get(&format!("{path}?watch=1"))).await.unwrap();

    let requests = cluster.requests().user(user.name()).resource("configmaps");
    let watches = requests.clone().verb("watch");
    assert_eq!((requests.count(), watches.count(), watches.open()), (2, 1, 1));
    assert_eq!(cluster.requests().namespace(&namespace).count(), 2);
    drop(watch);
    eventually_eq("the watch to close", 0, || async { watches.open() }).await;
    assert_eq!(watches.count(), 1);
}

#[tokio::test]
async fn an_existing_cluster_is_used_through_its_kubeconfig() {
    let hub = local(HUB).await;
    let cluster = Cluster::existing("other", hub.kubeconfig_path()).await;
    let namespace = cluster.namespace().await;
    let object = cluster.apply(namespace.config_map("a", "1")).await;
    assert_eq!(hub.fetch(&object).await, Some(object));
    assert_eq!(cluster.address(), hub.address());
}

#[tokio::test]
async fn kubectl_reads_a_merged_kubeconfig_through_a_relay() {
    let cluster = local(PAGED).await;
    let (relay, relayed) = cluster.relay();
    let scratch = testkit::Scratch::new().unwrap();
    let file = scratch
        .write("config", Kubeconfig::merge([cluster.kubeconfig(), &relayed.named("far")]))
        .unwrap();
    let kubectl = testkit::Kubectl::new(file);
    assert_eq!(kubectl.run(["get", "--raw=/readyz"]).await, "ok");
    assert_eq!(relay.total(), 0);
    assert_eq!(kubectl.run(["get", "--raw=/readyz", "--context=far"]).await, "ok");
    assert!(relay.bytes_to_client() > 0);
}
