//! Versions, bookmarks, filters and the cost of many watches.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    fleets::{Fleet, maps},
    front::{Front, METADATA, STREAMING_LIST, TABLE, annotation, idle, version},
};

const MAPS: &str = "/api/v1/configmaps";

#[tokio::test(start_paused = true)]
async fn entering_a_selector_is_an_add_and_leaving_it_a_delete_of_the_old_body() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let mut all = front.follow(MAPS).await;
    let mut web = front.follow(&format!("{MAPS}?labelSelector=app%3Dweb")).await;
    for app in ["web", "db"] {
        eu.merge("a", json!({"metadata": {"labels": {"app": app}}})).await;
    }
    eu.delete("a").await;

    let all = all.expect(&["MODIFIED a", "MODIFIED a", "DELETED a"]).await;
    let left = web.expect(&["ADDED a", "DELETED a"]).await.remove(1);
    assert_eq!(left["metadata"]["labels"]["app"], "web");
    assert_eq!(all[1]["metadata"]["labels"]["app"], "db");
    assert_eq!(version(&left), version(&all[1]));
    assert_eq!(annotation(&left, "delete-cause"), "Unmatched");
    assert_eq!(annotation(&all[2], "delete-cause"), "Deleted");
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_ends_in_a_bookmark_that_can_be_resumed_from() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    eu.put("a", "1").await;
    us.put("b", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let listed = front.get(MAPS).await.version();
    for (accept, kind) in [("*/*", "ConfigMap"), (METADATA, "PartialObjectMetadata")] {
        for from in [String::new(), "0".into(), listed.to_string()] {
            let path = format!("{MAPS}?{STREAMING_LIST}&resourceVersion={from}");
            let mut watch = front.with("accept", accept).watch(&path).await;
            let objects = watch.expect(&["ADDED a", "ADDED b", "BOOKMARK"]).await;
            assert!(objects.iter().all(|object| object["kind"] == kind));
            assert_eq!(objects[2]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
            assert_eq!(version(&objects[2]), listed);
        }
    }
    let from_now = STREAMING_LIST.replace("Events=true", "Events=false");
    let mut from_now = front.watch(&format!("{MAPS}?{from_now}")).await;
    eu.put("c", "1").await;
    from_now.expect(&["ADDED c"]).await;
    front
        .watch(&format!("{MAPS}?watch=1&resourceVersion={listed}"))
        .await
        .expect(&["ADDED c"])
        .await;
}

#[tokio::test(start_paused = true)]
async fn bookmarks_carry_a_quiet_watch_along_until_its_timeout() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    let path = format!("{MAPS}?labelSelector=none&timeoutSeconds=90");
    let mut with = front.follow(&format!("{path}&allowWatchBookmarks=true")).await;
    let (mut without, began) = (front.follow(&path).await, Instant::now());
    for (name, seconds) in [("a", 60), ("b", 90)] {
        eu.put(name, "1").await;
        let bookmark = with.expect(&["BOOKMARK"]).await.remove(0);
        assert_eq!(version(&bookmark), front.get(MAPS).await.version());
        assert_eq!(began.elapsed().as_secs(), seconds);
    }
    with.expect_end().await;
    without.expect_end().await;
}

#[tokio::test(start_paused = true)]
async fn the_versions_of_another_replica_are_expired() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let (one, other) = tokio::join!(Front::ready(fleet.gateway()), Front::ready(fleet.gateway()));
    eu.put("a", "1").await;
    let foreign = other.until_listed(MAPS, &["a"]).await.version();
    for number in 0..200 {
        eu.put("a", &number.to_string()).await;
    }
    for foreign in [foreign, 1, u64::MAX] {
        let query = format!("resourceVersion={foreign}");
        one.watch(&format!("{MAPS}?watch=1&{query}")).await.expect_expiry().await;
        one.watch(&format!("{MAPS}?{STREAMING_LIST}&{query}")).await.expect_expiry().await;
        one.get(&format!("{MAPS}?{query}")).await.assert_refused(410, "list again");
    }
    one.get(&format!("{MAPS}?resourceVersion=new")).await.assert_refused(400, "integer");
}

#[tokio::test(start_paused = true)]
async fn an_exact_version_is_listed_only_while_nothing_has_changed() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    let listed = front.get(MAPS).await.version();
    let at = |matching| format!("{MAPS}?resourceVersion={listed}&resourceVersionMatch={matching}");
    assert_eq!(front.get(&at("Exact")).await.version(), listed);
    eu.put("a", "1").await;
    front.until_listed(&at("NotOlderThan"), &["a"]).await;
    front.get(&at("Exact")).await.assert_refused(410, "too old");
}

#[tokio::test(start_paused = true)]
async fn a_table_watch_sends_its_columns_once() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await.with("accept", TABLE);
    let mut early = front.follow(MAPS).await;
    eu.put("a", "1").await;
    assert_eq!(early.next().await["object"]["columnDefinitions"][1]["name"], "Cluster");
    let mut late = front.follow(MAPS).await;
    eu.put("b", "1").await;
    let (early, late) = (early.next().await, late.next().await);
    assert!(early["object"]["columnDefinitions"].is_null());
    assert!(late["object"]["columnDefinitions"].is_array());
    assert_eq!(early["object"]["rows"], late["object"]["rows"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_is_encoded_once_for_each_view() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    let mut watches = Vec::new();
    for (view, event) in
        [("", "ADDED a"), ("/qualified", "ADDED a@eu"), ("/clusters/eu", "ADDED a")]
    {
        for _ in 0..20 {
            watches.push((front.follow(&format!("{view}{MAPS}")).await, event));
        }
    }
    eu.put("a", "1").await;
    for (watch, event) in &mut watches {
        watch.expect(&[event]).await;
    }
    let stats = front.gateway.stats();
    assert_eq!((stats.events_sent, stats.objects_unpacked), (60, 3));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_unpacked_once_for_all_the_watches_with_field_selectors() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fleet.cache(["pods".parse().unwrap()]);
    let front = Front::ready(fleet.gateway()).await;
    let selectors = (0..200).map(|node| format!("spec.nodeName%3Dn{node}"));
    let mut watches = Vec::new();
    for selector in selectors.chain(["status.phase%3DFailed".into()]) {
        watches.push(front.follow(&format!("/api/v1/pods?fieldSelector={selector}")).await);
    }
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(eu.0.client());
    let on =
        |node| json!({"metadata": {"name": "p"}, "spec": {"nodeName": node, "containers": []}});
    pods.create(&Default::default(), &serde_json::from_value(on("n7")).unwrap()).await.unwrap();
    watches[7].expect(&["ADDED p"]).await;
    pods.patch("p", &Default::default(), &kube::api::Patch::Merge(on("n8"))).await.unwrap();
    watches[7].expect(&["DELETED p"]).await;
    watches[8].expect(&["ADDED p"]).await;
    idle().await;
    // The add has one side and the update two. Each side is unpacked to be matched, and to be sent.
    let stats = front.gateway.stats();
    assert_eq!((stats.events_sent, stats.objects_unpacked), (3, 6));
}

#[tokio::test(start_paused = true)]
async fn filters_do_not_unpack_what_they_reject() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    let front = Front::ready(fleet.gateway()).await;
    let paths = [
        format!("{MAPS}?labelSelector=app%3Dweb"),
        format!("{MAPS}?labelSelector=fleetwatch.dev/cluster!%3Dus"),
        format!("{MAPS}?fieldSelector=metadata.name%3Done"),
        "/api/v1/namespaces/kube-system/configmaps".to_owned(),
    ];
    let mut watches = futures::future::join_all(paths.iter().map(|path| front.follow(path))).await;
    for number in 0..20 {
        us.put(&format!("map-{number}"), "1").await;
    }
    eu.merge("kube-system/one", json!({"metadata": {"labels": {"app": "web"}}})).await;
    idle().await;
    for (path, watch) in paths.iter().zip(&mut watches) {
        watch.expect(&["ADDED one"]).await;
        assert_eq!(front.get(path).await.names(), ["one"]);
    }
    assert_eq!(front.gateway.stats().objects_unpacked, 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn replays_are_not_changes() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow(MAPS).await;
    fleet.cache([maps(), "secrets".parse().unwrap()]);
    sleep(Duration::from_secs(1)).await;
    eu.put("b", "1").await;
    watch.expect(&["ADDED b"]).await;
}

#[tokio::test(start_paused = true)]
async fn draining_ends_watches_cleanly_and_goes_on_with_lists() {
    let (fleet, _) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    let mut watch = front.follow(&format!("{MAPS}?allowWatchBookmarks=true")).await;
    front.gateway.drain();
    watch.expect(&["BOOKMARK"]).await;
    watch.expect_end().await;
    front.get(&format!("{MAPS}?watch=1")).await.assert_refused(503, "shutting down");
    assert!(front.code(MAPS).await == 200 && !front.gateway.wait_ready().await);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_gateway_ends_its_watches_and_tasks() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (fleet, _) = Fleet::of_fakes(["eu"]);
    let _ = fleet.watches.all().wait_synced(fleetwatch::Wait::synced()).await;
    idle().await;
    let (before, front) = (tasks(), Front::ready(fleet.gateway()).await);
    let mut watch = front.follow(MAPS).await;
    drop(front);
    watch.expect_end().await;
    assert_eq!(tasks(), before);
}
