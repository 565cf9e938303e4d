//! What open watches see when members come and go, and when what is cached changes.

use std::time::Duration;

use fleetwatch::{ClusterSelector, Event, Federation, Watch, WatchSet};
use fleetwatch_gateway::Gateway;
use fleetwatch_tests::member;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::json;
use testkit::within;

use super::{
    fleets::{Fake, Fleet, Pair, maps},
    front::{Front, annotation, idle, version},
};

const MAPS: &str = "/qualified/api/v1/namespaces/default/configmaps";

/// Faults that were reported against Karmada, as 5672 and 6963.
#[tokio::test]
async fn a_member_that_is_down_blocks_no_watch_and_shows_in_it_once_it_is_up() {
    let pair = Pair::new().await;
    pair.us.apply(pair.namespace.config_map("b", "1")).await;
    let fleet = pair.empty_fleet(&["cm"]);
    fleet.registry.insert(member("eu", pair.eu.kubeconfig()));
    let front = Front::ready(fleet.gateway()).await;
    let path = pair.path("/qualified", "configmaps");
    let mut open = front.follow(&path).await;

    let (relay, through_relay) = pair.us.relay();
    relay.swallow();
    fleet.registry.insert(member("us", &through_relay));
    front.until(&path, |list| list.code == 503).await;
    let mut for_people = front.follow(&pair.path("", "configmaps")).await;
    pair.eu.apply(pair.namespace.config_map("a", "1")).await;
    let last = version(&open.expect(&["ADDED a@eu"]).await[0]);
    for_people.expect(&["ADDED a"]).await;
    let mut resumed = front.watch(&format!("{path}?watch=1&resourceVersion={last}")).await;

    relay.refuse();
    relay.pass();
    open.expect(&["ADDED b@us"]).await;
    resumed.expect(&["ADDED b@us"]).await;
    for_people.expect(&["ADDED b"]).await;

    relay.refuse();
    front.until(&path, |list| !list.warnings().is_empty()).await;
    pair.us.apply(pair.namespace.config_map("c", "1")).await;
    pair.eu.apply(pair.namespace.config_map("a", "2")).await;
    open.expect(&["MODIFIED a@eu"]).await;
    relay.pass();
    open.expect(&["ADDED c@us"]).await;

    fleet.registry.remove("us");
    for _ in 0..2 {
        let event = open.next().await;
        assert_eq!(event["type"], "DELETED");
        assert_eq!(annotation(&event["object"], "delete-cause"), "Unwatched");
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_or_a_leave_of_any_size_expires_no_watch() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway().max_log_bytes(4096)).await;
    let start = front.get(MAPS).await.version();
    let us = Fake::default();
    for number in 0..300 {
        us.put(&format!("map-{number}"), "1").await;
    }
    fleet.registry.insert(us.0.member("us"));
    front.until(MAPS, |list| list.names().len() == 300).await;
    fleet.registry.remove("us");
    idle().await;
    eu.put("last", "1").await;
    idle().await;

    let from = |version: u64| format!("{MAPS}?watch=1&resourceVersion={version}");
    let (mut watch, mut versions) = (front.watch(&from(start)).await, Vec::new());
    for r#type in [["ADDED"; 300], ["DELETED"; 300]].concat() {
        let event = watch.next().await;
        assert_eq!(event["type"], r#type);
        versions.push(version(&event["object"]));
    }
    watch.expect(&["ADDED last@eu"]).await;
    assert!(versions.is_sorted_by(|a, b| a < b));
    let from_within = front.watch(&from(versions[450])).await.next().await;
    assert_eq!(version(&from_within["object"]), versions[451]);

    tokio::time::sleep(Duration::from_secs(70)).await;
    assert!(front.gateway.stats().log_bytes <= 4096);
    front.watch(&from(start)).await.expect_expiry().await;
    eu.delete("last").await;
    watch.expect(&["DELETED last@eu"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_outlives_the_last_member() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow(MAPS).await;
    fleet.registry.remove("eu");
    watch.expect(&["DELETED a@eu"]).await;
    tokio::time::sleep(Duration::from_secs(1200)).await;
    fleet.registry.insert(eu.0.member("again"));
    watch.expect(&["ADDED a@again"]).await;
}

#[tokio::test(start_paused = true)]
async fn replacing_a_cache_expires_watches_instead_of_deleting() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    eu.put("a", "1").await;
    us.put("b", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    for replacement in [maps().drop_field("/data").unwrap(), maps().namespace("default"), maps()] {
        let mut watch = front.follow(MAPS).await;
        fleet.cache([replacement]);
        watch.expect_expiry().await;
        let relist = front.until(MAPS, |list| list.code != 503).await;
        assert_eq!(relist.names(), ["a@eu", "b@us"]);
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_one_cache_spares_the_watches_on_others() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    fleet.cache([maps().namespaces(["default", "kube-system"])]);
    let front = Front::ready(fleet.gateway()).await;
    let system = "/api/v1/namespaces/kube-system/configmaps";
    let mut lost = front.follow(&format!("/clusters/eu{system}")).await;
    let mut other_member = front.follow(&format!("/clusters/us{system}")).await;
    let mut other_namespace = front.follow(MAPS).await;

    fleet.registry.insert(eu.0.member("eu").namespaces(["default"]));
    lost.expect_expiry().await;
    eu.put("a", "1").await;
    other_namespace.expect(&["ADDED a@eu"]).await;
    us.put("kube-system/b", "1").await;
    other_member.expect(&["ADDED b"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_deselected_member_leaves_but_a_resource_that_is_given_up_deletes_nothing() {
    let (fleet, fakes) = Fleet::of_fakes(["ap", "eu", "us"]);
    for fake in &fakes {
        fake.put("a", "1").await;
    }
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow(MAPS).await;
    fleet.watches.declare((), [maps()], ClusterSelector::names(["eu", "us"])).unwrap();
    watch.expect(&["DELETED a@ap"]).await;
    front.get(&format!("{MAPS}/a@ap")).await.assert_refused(400, "ap does not cache");

    fleet.watches.withdraw(&());
    watch.expect_expiry().await;
    front.get(MAPS).await.assert_refused(404, "does not cache");
}

#[tokio::test(start_paused = true)]
async fn another_cluster_under_the_same_name_expires_watches() {
    let (fleet, [old]) = Fleet::of_fakes(["eu"]);
    old.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let (mut watch, new) = (front.follow(MAPS).await, Fake::default());
    new.put("b", "1").await;
    fleet.registry.insert(new.0.member("eu"));
    watch.expect_expiry().await;
    assert_eq!(front.until(MAPS, |list| list.code != 503).await.names(), ["b@eu"]);
}

#[tokio::test(start_paused = true)]
async fn stopping_the_registry_ends_watches_without_deletes() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow(MAPS).await;
    fleet.registry.stop().await;
    watch.expect_end().await;
    front.get(MAPS).await.assert_refused(503, "stopped");
    assert!(!front.gateway.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_strict_watch_never_gets_metadata_as_a_whole_object() {
    let (fleet, [_, us]) = Fleet::of_fakes(["eu", "us"]);
    us.put("b", "1").await;
    let watches = WatchSet::new(Federation::new(fleet.registry.clone()));
    watches.declare(1, [maps()], ClusterSelector::names(["eu"])).unwrap();
    let builder = Gateway::builder(&fleet.registry, watches.all());
    let front = Front::ready(builder).await;
    let mut watch = front.follow(MAPS).await;
    watches.declare(2, [maps().metadata_only()], ClusterSelector::names(["us"])).unwrap();
    watch.expect_expiry().await;
    front.get(MAPS).await.assert_refused(400, "only metadata");
}

#[tokio::test(start_paused = true)]
async fn a_watch_expires_when_a_member_joins_without_the_field_that_it_selects_by() {
    let (fleet, [_, us]) = Fleet::of_fakes(["eu", "us"]);
    us.add_namespace("shop").await;
    let (watches, namespaces) =
        (WatchSet::new(Federation::new(fleet.registry.clone())), "ns".parse::<Watch>().unwrap());
    watches.declare(1, [namespaces.clone()], ClusterSelector::names(["eu"])).unwrap();
    let front = Front::ready(Gateway::builder(&fleet.registry, watches.all())).await;
    let path = "/api/v1/namespaces?fieldSelector=status.phase!%3DActive";
    let mut watch = front.follow(path).await;
    let without_status = namespaces.drop_field("/status").unwrap();
    watches.declare(2, [without_status], ClusterSelector::names(["us"])).unwrap();
    watch.expect_expiry().await;
    front.get(path).await.assert_refused(400, "a field that is not cached");
}

#[tokio::test(start_paused = true)]
async fn a_watch_outlasts_a_second_cache_without_the_field_that_it_selects_by() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fleet.cache([Watch::of::<Node>().metadata_only(), Watch::of::<Node>()]);
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow("/api/v1/nodes?fieldSelector=spec.unschedulable%3Dtrue").await;
    let nodes = Api::<Node>::all(eu.0.client());
    let node = json!({"metadata": {"name": "a"}, "spec": {"unschedulable": true}});
    // Whichever cache hears first, the reduced copy is for a moment the only one.
    nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    watch.expect(&["ADDED a"]).await;
    nodes.delete("a", &Default::default()).await.unwrap();
    watch.expect(&["DELETED a"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_in_two_caches_shows_once_and_until_both_lose_it() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fleet.cache([maps(), maps().labels("app").unwrap().metadata_only()]);
    let front = Front::ready(fleet.gateway()).await;
    eu.merge("a", json!({"metadata": {"labels": {"app": "web"}}, "data": {"value": "1"}})).await;
    idle().await;
    let list = front.get(MAPS).await;
    assert!(list.names() == ["a@eu"] && list.json["items"][0]["data"]["value"] == "1");

    let mut watch = front.follow(MAPS).await;
    eu.merge("a", json!({"metadata": {"labels": null}})).await;
    watch.expect(&["MODIFIED a@eu"]).await;
    eu.delete("a").await;
    eu.put("b", "1").await;
    watch.expect(&["DELETED a@eu", "ADDED b@eu"]).await;
}

/// The gateway would otherwise serve a moment in which the member has no cache, and looks empty.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_batch_never_ends_between_a_cache_and_its_replacement() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.0.set_reachable(false);
    let mut events = fleet.watches.all().events();
    let reader = tokio::spawn(async move {
        let mut caches = 0;
        while let Some(batch) = events.next_batch().await {
            for event in batch {
                match event {
                    Event::State(cache) if cache.namespace() == Some("last") => return,
                    Event::State(_) => caches = 1,
                    Event::Detached(_) => caches = 0,
                    _ => {}
                }
            }
            assert_eq!(caches, 1);
        }
    });
    for number in 0..3000 {
        fleet.cache([maps().namespace(format!("n{number}"))]);
    }
    fleet.cache([maps().namespace("last")]);
    within("the reader", reader).await.unwrap();
}
