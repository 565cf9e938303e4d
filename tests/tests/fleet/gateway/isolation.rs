//! A member that is slow, or that floods, harms no other member's readers.

use std::time::Duration;

use fleetwatch::{ClusterRegistry, Connection, Member, Options};
use fleetwatch_gateway::Gateway;
use testkit::scripted::Server;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    fleets::{Fake, Fleet, maps},
    front::{Front, idle},
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// The member `eu`, which has the ConfigMap `a`. It lists in pages, as the slow members expect.
async fn fleet() -> (Fleet, Fake) {
    let fleet = Fleet::new(Options::default().streaming_lists(false), [maps()]);
    let eu = Fake::default();
    eu.put("a", "1").await;
    fleet.registry.insert(eu.0.member("eu"));
    (fleet, eu)
}

/// Text that does not compress.
fn noise(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| rng.alphanumeric()).take(bytes).collect()
}

/// Adds a member whose first list trickles for this many seconds, and then has one object.
fn trickle(fleet: &Fleet, name: &str, seconds: u64) -> AbortOnDropHandle<()> {
    let (client, mut server) = Server::start();
    fleet.registry.insert(Member::new(name, Connection::from_client(client)));
    AbortOnDropHandle::new(tokio::spawn(async move {
        let list = server.next().await.stream();
        list.send(r#"{"metadata":{"resourceVersion":"1"},"items":["#);
        for _ in 0..seconds {
            sleep(Duration::from_secs(1)).await;
            list.send(" ");
        }
        list.send(r#"{"metadata":{"name":"late","namespace":"default"}}]}"#);
        list.end();
        let _watch = server.next().await.stream();
        std::future::pending().await
    }))
}

#[tokio::test(start_paused = true)]
async fn a_members_view_opens_as_soon_as_that_member_has_synced() {
    let (fleet, eu) = fleet().await;
    let _slow = trickle(&fleet, "slow", 1000);
    let front = Front::starting(fleet.gateway());
    sleep(Duration::from_secs(1)).await;
    let own = format!("/clusters/eu{MAPS}");
    assert_eq!(front.get(&own).await.names(), ["a"]);
    assert_eq!(front.code("/clusters/eu/readyz").await, 200);
    for view in ["", "/qualified", "/clusters/slow", "/clusters/unheard-of"] {
        front.get(&format!("{view}{MAPS}")).await.assert_refused(503, "first sync");
    }

    let mut watch = front.follow(&own).await;
    eu.put("before", "1").await;
    watch.expect(&["ADDED before"]).await;
    front.gateway.wait_ready().await;
    eu.put("after", "1").await;
    watch.expect(&["ADDED after"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_fleets_views_open_without_a_member_that_trickles() {
    let (fleet, _eu) = fleet().await;
    let _slow = trickle(&fleet, "slow", 100);
    let (front, began) = (Front::starting(fleet.gateway()), Instant::now());
    front.gateway.wait_ready().await;
    assert_eq!(began.elapsed().as_secs(), 30);
    let list = front.get(MAPS).await;
    assert_eq!(list.names(), ["a"]);
    list.assert_warns("slow: configmaps: Syncing");
    front.get(&format!("/qualified{MAPS}")).await.assert_refused(503, "no data");
    front.get(&format!("{MAPS}/late")).await.assert_refused(503, "no data");

    let mut watch = front.follow(MAPS).await;
    sleep(Duration::from_secs(70)).await;
    watch.expect(&["ADDED late"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_is_making_progress_is_waited_for() {
    let (fleet, _eu) = fleet().await;
    let _slow = [25, 50, 75].map(|seconds| trickle(&fleet, &format!("after-{seconds}"), seconds));
    let front = Front::starting(fleet.gateway());
    front.gateway.wait_ready().await;
    assert_eq!(front.get(&format!("/qualified{MAPS}")).await.names().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_floods_the_log_expires_no_watch_of_another() {
    let (fleet, [calm, loud]) = Fleet::of_fakes(["calm", "loud"]);
    let front = Front::ready(fleet.gateway().max_log_bytes(8192)).await;
    let start = front.get(MAPS).await.version();
    calm.put("a", "1").await;
    for number in 0..200 {
        loud.put("b", &number.to_string()).await;
        idle().await;
    }
    loud.put("b", &noise(20_000)).await;
    idle().await;
    loud.delete("b").await;
    idle().await;
    let resume = |view: &str| format!("{view}{MAPS}?watch=1&resourceVersion={start}");
    front.watch(&resume("/clusters/calm")).await.expect(&["ADDED a"]).await;
    front.watch(&resume("/clusters/loud")).await.expect_expiry().await;
    front.watch(&resume("/qualified")).await.expect_expiry().await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_log_lets_go_of_most_of_what_was_deleted() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    let noise = noise(800_000);
    // Names that end alike would share one copy of the text.
    for name in (0..12).map(|number| format!("map{number}")) {
        eu.put(&name, &noise).await;
        idle().await;
        eu.delete(&name).await;
        idle().await;
    }
    let busy = front.gateway.stats().log_bytes;
    sleep(Duration::from_secs(36)).await;
    let quiet = front.gateway.stats().log_bytes;
    assert!(busy > 8 << 20 && (1..=8 << 20).contains(&quiet), "from {busy} to {quiet}");
}

#[tokio::test(start_paused = true)]
async fn an_informer_of_another_registry_is_refused_with_that_cause() {
    let (fleet, _eu) = fleet().await;
    let front = Front::starting(Gateway::builder(&ClusterRegistry::default(), fleet.watches.all()));
    assert!(!front.gateway.wait_ready().await);
    front.get(MAPS).await.assert_refused(503, "another registry");

    let of_a_member = fleet.registry.get("eu").unwrap().informer(maps());
    let front = Front::ready(Gateway::builder(&fleet.registry, of_a_member)).await;
    assert_eq!(front.get(MAPS).await.names(), ["a"]);
}
