use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Discovery,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::json;
use testkit::scripted::Server;

#[tokio::test(start_paused = true)]
async fn describes_itself_unless_intercepted() {
    let (client, mut server) = Server::start();
    assert_eq!(client.apiserver_version().await.unwrap().minor, "34");
    assert!(
        Api::<Namespace>::all(client.clone())
            .get("kube-system")
            .await
            .unwrap()
            .metadata
            .uid
            .is_some()
    );
    let discovery = Discovery::new(client.clone()).run_aggregated().await.unwrap();
    assert!(discovery.get("").unwrap().recommended_kind("Pod").is_some());

    server.intercept("/version");
    let (version, ()) =
        tokio::join!(client.apiserver_version(), async { drop(server.next().await) });
    assert!(version.is_err());
}

#[tokio::test(start_paused = true)]
async fn lists_streams_and_breaks_off() {
    let (client, mut server) = Server::start();
    let (pods, pod) = (Api::<Pod>::all(client), json!({"metadata": {"name": "a"}}));
    let selected = ListParams::default().labels("a=b");
    let (list, ()) = tokio::join!(pods.list(&selected), async {
        let request = server.next().await;
        assert_eq!(request.query("labelSelector").as_deref(), Some("a=b"));
        request.list("5", [pod.clone()]);
    });
    assert_eq!(list.unwrap().items.len(), 1);

    let params = WatchParams::default();
    let (events, reply) =
        tokio::join!(pods.watch(&params, "5"), async { server.next().await.stream() });
    let mut events = Box::pin(events.unwrap());
    reply.event("ADDED", pod);
    assert!(matches!(events.next().await, Some(Ok(WatchEvent::Added(_)))));
    reply.abort();
    assert!(matches!(events.next().await, Some(Err(_))));
}
