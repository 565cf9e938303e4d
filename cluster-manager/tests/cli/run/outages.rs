//! A hub that is down or refuses, and a replica that is killed.

use serde_json::json;
use testkit::{PAGED, Rule, eventually, eventually_eq, local};

use super::fixture::{Hub, lease_rule, member, target};
use crate::server::Server;

#[tokio::test]
async fn the_fleet_outlasts_an_outage_of_the_hub_and_a_restart() {
    let (mut hub, remote) = (Hub::start().await, local(PAGED).await);
    let (mut seat, shop) = (hub.seat().await, remote.namespace().await);
    remote.apply(shop.config_map("mode", "1")).await;
    hub.join("eu-1", remote.kubeconfig()).await;
    hub.watch_settings(&shop).await;
    let running = seat.lead().await;
    hub.synced(&target("settings")).await;
    hub.synced(&member("eu-1")).await;
    let ready = hub.status(&member("eu-1")).await["conditions"][0].take();
    let mut reader = seat.reader();
    reader.hears("ADDED mode=1").await;

    hub.0.kill();
    running.logged(&["cannot read memberclusters", "in the hub"]).await;
    remote.apply(shop.config_map("mode", "2")).await;
    reader.hears("MODIFIED mode=2").await;
    running.logged(&["WARN hub is not ready"]).await;
    hub.0.restart().await;
    running.logged(&["INFO hub is ready again"]).await;
    let log = running.stderr();
    assert!(!log.lines().any(|line| line.contains("member ") && line.contains("hub")), "{log}");
    hub.declare("late").await;
    hub.reaches(&member("late"), "Ready", "SecretNotFound").await;
    remote.apply(shop.config_map("mode", "3")).await;
    reader.hears("MODIFIED mode=3").await;

    // Without the Lease it writes nothing, though the hub would take the writes.
    let losses = || async { running.stderr().matches("lost the Lease").count() };
    hub.idles(&seat).await;
    let before = losses().await;
    seat.lease_rights.take().unwrap().revoke().await;
    eventually("the Lease to be lost", losses, |&now| now > before).await;
    hub.join("eu-2", remote.kubeconfig()).await;
    reader.hears("ADDED mode=3").await;
    hub.idles(&seat).await;
    assert!(hub.status(&member("eu-2")).await.is_null());
    seat.lease_rights = Some(seat.user.grant(lease_rule()).await);

    // Restarted out of the hub's reach, it does not pass the fleet off as empty.
    drop(running);
    hub.delete(&member("late")).await;
    let (relay, _) = hub.relay();
    relay.refuse();
    seat.user.kubeconfig().via(relay.address()).write(seat.files.path().join("hub"));
    let running = seat.program().spawn();
    running.logged(&["cannot read memberclusters", "in the hub"]).await;
    let list = || async { seat.gateway().output(["get", "--raw=/api/v1/configmaps"]).await };
    let refusal = eventually("the gateway", list, |out| !out.stderr.contains("refused")).await;
    assert!(refusal.stderr.contains("ServiceUnavailable"), "{refusal:?}");
    relay.pass();
    seat.serves("configmaps", &["eu-1/mode", "eu-2/mode"]).await;
    hub.synced(&member("eu-2")).await;
    assert_eq!(hub.status(&member("eu-1")).await["conditions"][0], ready);
    assert_eq!(hub.events("eu-1").await, ["Normal Ready"]);
}

#[tokio::test]
async fn members_or_targets_that_may_not_be_listed_leave_the_fleet_unknown() {
    let (hub, remote) = (Hub::start().await, local(PAGED).await);
    let (mut seat, shop) = (hub.seat().await, remote.namespace().await);
    remote.apply(shop.config_map("mode", "1")).await;
    hub.join("eu-1", remote.kubeconfig()).await;
    hub.watch_settings(&shop).await;
    for grant in seat.rights.drain(..2).collect::<Vec<_>>() {
        grant.revoke().await;
    }
    let grant =
        |resource| seat.user.grant(Rule::new(&["list", "watch"], "fleetwatch.dev", resource));
    let server = Server::listening(seat.program()).await;
    let status = || async {
        serde_json::from_str::<serde_json::Value>(&server.admin("/status").await.1).unwrap()
    };
    let tells_both = |status: &serde_json::Value| {
        let problems = status["problems"].to_string();
        problems.contains("cannot read memberclusters")
            && problems.contains("cannot read watchtargets")
    };
    assert_eq!(eventually("both refusals", status, tells_both).await["membersKnown"], false);

    let _targets = grant("watchtargets").await;
    let message = hub.reaches(&target("settings"), "Synced", "Forbidden").await;
    assert!(message.contains("members may be incomplete"), "{message}");

    let _members = grant("memberclusters").await;
    hub.synced(&target("settings")).await;
    eventually_eq("the members", json!(true), || async { status().await["membersKnown"].take() })
        .await;
    seat.serves("configmaps", &["eu-1/mode"]).await;
}
