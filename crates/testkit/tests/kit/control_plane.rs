use testkit::{Authority, ControlPlane, eventually_eq};

use crate::cluster::{first_event, status};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";

#[tokio::test]
async fn data_survives_a_restart_until_a_restore_or_a_replacement() {
    let mut plane = ControlPlane::start().await;
    let namespace = plane.namespace().await;
    let early = plane.apply(namespace.config_map("early", "1")).await;
    let snapshot = plane.snapshot().await;
    let late = plane.apply(namespace.config_map("late", "1")).await;
    // Without a version this would be a streaming list, which the server ends at once on etcd 3.4.
    let version = late["metadata"]["resourceVersion"].as_str().unwrap();
    let path = format!("/api/v1/configmaps?watch=1&resourceVersion={version}");
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    let _watch = plane.client().request_stream(request).await.unwrap();
    assert_eq!(plane.requests().verb("watch").open(), 1);

    plane.kill();
    assert_eq!(plane.requests().verb("watch").open(), 0);
    let refused = std::net::TcpStream::connect(plane.address()).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
    plane.restart().await;
    assert!(plane.fetch(&late).await.is_some());

    plane.restore(&snapshot).await;
    assert_eq!(plane.fetch(&late).await, None);
    assert_eq!(plane.fetch(&early).await.as_ref(), Some(&early));

    let before = plane.get(SYSTEM).await;
    plane.replace_cluster().await;
    assert_ne!(plane.get(SYSTEM).await["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(plane.fetch(&early).await, None);
}

#[tokio::test]
async fn compaction_expires_every_version_and_certificates_rotate() {
    let mut plane = ControlPlane::builder().without_watch_cache().start().await;
    let version = plane.etcd().revision().await;
    // Of several at once, some find their revision already discarded.
    futures::future::join_all([(); 16].map(|()| plane.etcd().compact())).await;
    let event =
        first_event(&plane.client(), &format!("/api/v1/pods?watch=1&resourceVersion={version}"))
            .await;
    assert_eq!(event["object"]["code"], 410);

    let trusted =
        plane.kubeconfig().with_identity(&plane.client_ca().client("ada", "system:masters"));
    assert_eq!(status(&trusted.client(), SYSTEM).await, 200);
    let stranger =
        plane.kubeconfig().with_identity(&Authority::generate().client("eve", "system:masters"));
    assert_eq!(status(&stranger.client(), SYSTEM).await, 401);
    eventually_eq("the refusal to be logged", 1, || async { plane.requests().user("").count() })
        .await;

    let old = plane.kubeconfig().clone();
    plane.rotate_serving_ca(Authority::generate()).await;
    assert!(old.client().apiserver_version().await.is_err());
    assert_eq!(plane.kubectl().run(["get", "--raw=/readyz"]).await, "ok");
}

#[tokio::test]
async fn a_server_that_cannot_start_shows_its_log() {
    let error = ControlPlane::builder().flag("--no-such-flag").try_start().await.unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}
