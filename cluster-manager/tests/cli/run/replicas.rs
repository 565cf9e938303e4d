//! Several replicas, and the Lease between them.

use std::time::Duration;

use testkit::{PAGED, local, within};
use tokio::time::Instant;

use super::fixture::{Hub, member, target};

#[tokio::test]
async fn every_replica_serves_and_one_at_a_time_writes_status() {
    let (hub, remote) = (Hub::start().await, local(PAGED).await);
    let (one, two, shop) = (hub.seat().await, hub.seat().await, remote.namespace().await);
    remote.apply(shop.config_map("mode", "1")).await;
    hub.join("eu-1", remote.kubeconfig()).await;
    hub.watch_settings(&shop).await;
    let (relay, _) = hub.relay();
    one.user.kubeconfig().via(relay.address()).write(one.files.path().join("hub"));
    let (first, second) = (one.lead().await, two.program().spawn());
    hub.synced(&target("settings")).await;
    one.serves("configmaps", &["eu-1/mode"]).await;
    two.serves("configmaps", &["eu-1/mode"]).await;
    assert_eq!(hub.writes(&two), 0);
    let mut reader = one.reader();
    reader.hears("ADDED mode=1").await;

    // A leader that is cut off has stopped before the next begins, and stays a follower.
    relay.swallow();
    second.logged(&["holding the Lease"]).await;
    assert!(first.stderr().contains("lost the Lease"));
    let writes = hub.writes(&one);
    relay.pass();
    relay.cut();
    hub.idles(&one).await;
    hub.declare("late").await;
    hub.reaches(&member("late"), "Ready", "SecretNotFound").await;
    hub.idles(&one).await;
    assert_eq!(hub.writes(&one), writes);

    // Killing the leader interrupts no reader of the other.
    drop(second);
    let killed = Instant::now();
    hub.declare("later").await;
    remote.apply(shop.config_map("mode", "2")).await;
    reader.hears("MODIFIED mode=2").await;
    hub.reaches(&member("later"), "Ready", "SecretNotFound").await;
    assert!(killed.elapsed() < Duration::from_secs(20), "{:?}", killed.elapsed());
    assert_eq!(hub.events("eu-1").await, ["Normal Ready"]);

    first.terminate().await.exited(0).said("released the Lease");
    let lease = "/apis/coordination.k8s.io/v1/namespaces/fleetwatch-system/leases/cluster-manager";
    let lease = hub.get(lease).await;
    assert!(lease["spec"]["holderIdentity"].is_null(), "{lease}");
    assert!(within("the watch to end", reader.kubectl.wait()).await.unwrap().success());
}
