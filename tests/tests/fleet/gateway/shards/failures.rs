//! Replicas that come, go, hang and lose the hub.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep};

use super::{MEMBERS, QUALIFIED, SETTLING_TIME, Sharded};
use crate::gateway::{
    front::{Front, version},
    queries::MAPS,
};

const SETTINGS_OF_M0: &str = "/clusters/m0/api/v1/namespaces/default/configmaps/settings";

/// Lists ten times a second, and requires every object each time.
async fn assert_whole_for(time: Duration, front: &Front) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        let list = front.get(QUALIFIED).await;
        assert_eq!(list.names().len(), 3 * MEMBERS.len(), "{}", list.json);
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn members_that_move_are_never_missing_and_never_deleted() {
    let mut sharded = Sharded::new(1).await;
    let (front, before) = (sharded.front("a"), MEMBERS.map(|member| sharded.holders(member).0));
    let mut feed = front.follow(QUALIFIED).await;
    for name in ["d", "e"] {
        sharded.add(name);
    }
    assert_whole_for(Duration::from_secs(15), &front).await;
    let leaving = sharded.replicas.remove("b").unwrap();
    let leave = async move { leaving.ownership.leave().await };
    tokio::join!(leave, assert_whole_for(Duration::from_secs(15), &front));

    let after = MEMBERS.map(|member| sharded.holders(member).0);
    assert!(after != before && after.iter().all(|holders| holders.len() == 1), "{after:?}");
    feed.expect_expiry().await;
}

#[tokio::test(start_paused = true)]
async fn with_two_copies_a_crash_loses_nothing() {
    let mut sharded = Sharded::new(2).await;
    let front = sharded.front("a");
    let first = front.get(&format!("{QUALIFIED}?limit=1")).await;
    sharded.replicas.remove("b");
    assert_whole_for(Duration::from_secs(20), &front).await;
    assert!(MEMBERS.iter().all(|member| sharded.holders(member).0 == ["a", "c"]));
    let rest = front.get(&format!("{QUALIFIED}?continue={}", first.token())).await;
    assert!(rest.code == 410 || rest.names().len() == 3 * MEMBERS.len() - 1, "{}", rest.json);
}

#[tokio::test(start_paused = true)]
async fn a_member_without_holders_is_a_member_without_data() {
    let mut sharded = Sharded::new(1).await;
    let (holders, others) = sharded.holders("m0");
    let front = sharded.front(&others[0]);
    sharded.replicas.remove(&holders[0]);
    front.get(QUALIFIED).await.assert_refused(503, "m0");
    front.get(SETTINGS_OF_M0).await.assert_refused(503, "no answering replica holds it");
    front.get("/api/v1/namespaces/default/configmaps/only-m0").await.assert_refused(503, "m0");
    let partial = front.get(MAPS).await;
    partial.assert_warns("m0");
    assert!(!partial.names().is_empty() && !partial.names().contains(&"only-m0"));
    let stats = front.gateway.stats();
    assert!(stats.unheld_members > 0 && stats.unreachable_peers == 1, "{stats:?}");

    sleep(SETTLING_TIME).await;
    assert_whole_for(Duration::from_secs(1), &front).await;
    assert_eq!(front.gateway.stats().unheld_members, 0);
}

#[tokio::test(start_paused = true)]
async fn a_hung_replica_delays_requests_for_three_seconds_in_all() {
    let sharded = Sharded::new(2).await;
    let (front, start) = (sharded.front("a"), Instant::now());
    sharded.replicas["b"].process.set_paused(true);
    for _ in 0..5 {
        assert_eq!(front.get(QUALIFIED).await.names().len(), 3 * MEMBERS.len());
    }
    assert!(start.elapsed() <= Duration::from_millis(3500), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_behind_is_not_read_until_it_has_caught_up() {
    let mut sharded = Sharded::new(2).await;
    let (holders, others) = sharded.holders("m0");
    let (front, behind) =
        (sharded.front(&others[0]), sharded.replicas[&holders[1]].member_links.clone());
    behind.set_paused(true);
    sharded.member("m0").put("settings", "new").await;
    sleep(Duration::from_millis(100)).await;
    assert_eq!(front.get(SETTINGS_OF_M0).await.json["data"]["value"], "new");

    sharded.replicas.remove(&holders[0]);
    front.get(SETTINGS_OF_M0).await.assert_refused(503, "catching up");
    behind.set_paused(false);
    sleep(Duration::from_millis(100)).await;
    assert_eq!(front.get(SETTINGS_OF_M0).await.json["data"]["value"], "new");
}

#[tokio::test(start_paused = true)]
async fn while_the_hub_is_down_replicas_keep_their_members_and_their_peers() {
    let sharded = Sharded::new(1).await;
    let front = sharded.front("a");
    let mut feed = front.follow(QUALIFIED).await;
    sharded.shards.hub.set_reachable(false);
    sleep(Duration::from_mins(2)).await;
    assert!(sharded.replicas.values().all(|own| own.ownership.owned().is_empty()));
    for member in MEMBERS {
        sharded.member(member).put("settings", "2").await;
        feed.expect(&[&format!("MODIFIED settings@{member}")]).await;
    }
    sharded.shards.hub.set_reachable(true);
    assert_whole_for(Duration::from_secs(20), &front).await;
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_has_yet_to_read_its_watches_does_not_make_its_members_look_empty() {
    let mut sharded = Sharded::new(1).await;
    let (holders, others) = sharded.holders("m0");
    let restarted = sharded.shards.start(&holders[0], |builder| builder.hold_until(pending()));
    restarted.watches.withdraw(&());
    sharded.replicas.insert(holders[0].clone(), restarted);
    sleep(SETTLING_TIME).await;
    assert!(sharded.replicas[&holders[0]].ownership.owns("m0"));
    sharded.front(&others[0]).get(QUALIFIED).await.assert_refused(503, "m0");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_breaks_off_cannot_be_resumed_from_its_initial_events() {
    let sharded = Sharded::new(1).await;
    let front = sharded.front("a");
    let path = "/clusters/m0/api/v1/configmaps?watch=1";
    let mut feed = front.watch(path).await;
    let first = version(&feed.next().await["object"]);
    sleep(Duration::from_secs(1)).await;
    drop(feed);
    sleep(Duration::from_secs(1)).await;
    front.watch(&format!("{path}&resourceVersion={first}")).await.expect_expiry().await;
}
