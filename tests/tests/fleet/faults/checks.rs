//! The check of a resumed cache against a metadata-only list.

use fleetwatch::{ClusterRegistry, Federation, Options, Reason, Watch};
use fleetwatch_tests::synced;
use k8s_openapi::api::core::v1::Pod;
use testkit::scripted::{Reply, Request};
use tokio::time::{Instant, sleep};

use super::script::{
    MINUTE, SECOND, SYNCED, Script, bookmark, describe, idle, pod, same_cluster, scripted_member,
    stale, stream,
};

/// A cache that has lost contact and resumed, its watch, and its check.
async fn resumed() -> (Script, Reply, Request) {
    let (mut script, watch) = Script::synced(Options::default()).await;
    watch.abort();
    let watch = script.expect("watch from 10").await.stream();
    let check = script.expect("check").await;
    script.reaches(SYNCED).await;
    (script, watch, check)
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_agrees_is_left_alone_and_a_clean_renewal_needs_no_check() {
    let (mut script, watch, check) = resumed().await;
    check.list("10", [pod("a", 1), pod("b", 2)]);
    script.expect_nothing(4 * MINUTE).await;
    watch.end();
    let _watch = script.expect("watch from 10").await.stream();
    script.expect_nothing(4 * MINUTE).await;
    assert_eq!(script.heard.lines(), ["one Stale Unreachable", "one Synced"]);
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_difference_leads_to_a_relist() {
    let mut reborn = pod("b", 2);
    reborn["metadata"]["uid"] = "another".into();
    let differences = [
        ("20", vec![pod("a", 1)]),
        ("20", vec![pod("a", 1), pod("b", 3)]),
        ("20", vec![pod("a", 1), reborn]),
        ("20", vec![pod("a", 1), pod("b", 2), pod("c", 3)]),
        // The objects agree, but the watch would miss whatever happens up to version 10.
        ("5", vec![pod("a", 1), pod("b", 2)]),
    ];
    for (version, pods) in differences {
        let (mut script, watch, check) = resumed().await;
        check.list(version, pods.clone());
        watch.event("BOOKMARK", bookmark(20));
        let relist = script.expect("stream").await;
        assert!(watch.is_abandoned());
        assert_eq!(script.state(), stale(Reason::Expired));
        let _watch = stream(relist, 20, &pods);
        script.expect_nothing(4 * MINUTE).await;
        assert_eq!(script.state(), SYNCED);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_that_race_with_the_check_are_no_difference() {
    let (mut script, watch, check) = resumed().await;
    watch.event("MODIFIED", pod("a", 11));
    watch.event("MODIFIED", pod("a", 14));
    idle().await;
    check.list("13", [pod("a", 11), pod("c", 13)]);
    sleep(SECOND).await;
    watch.event("DELETED", pod("b", 15));
    watch.event("ADDED", pod("c", 16));
    script.expect_nothing(4 * MINUTE).await;
    assert_eq!(script.contents().await, ["a@14", "c@16"]);
}

#[tokio::test(start_paused = true)]
async fn a_check_outlives_watches_that_a_proxy_keeps_short() {
    let (mut script, mut watch, check) = resumed().await;
    for _ in 0..3 {
        sleep(5 * SECOND).await;
        watch.end();
        watch = script.expect("watch from 10").await.stream();
    }
    check.list("20", [pod("a", 1)]);
    watch.event("BOOKMARK", bookmark(20));
    script.expect("stream").await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_was_dropped_silently_is_replaced_and_not_taken_for_a_restore() {
    let (mut script, dropped, check) = resumed().await;
    script.heard.clear();
    check.list("20", [pod("a", 11)]);
    let request = script.expect("watch from 10").await;
    assert!(dropped.is_abandoned());
    sleep(5 * SECOND).await;
    let watch = request.stream();
    watch.event("MODIFIED", pod("a", 11));
    watch.event("DELETED", pod("b", 12));
    script.expect_nothing(4 * MINUTE).await;
    assert_eq!(script.heard.lines(), ["Updated one/a", "Deleted one/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_difference_that_a_new_watch_does_not_explain_leads_to_a_relist() {
    let (mut script, _silent, check) = resumed().await;
    check.list("20", [pod("a", 1)]);
    let _watch = script.expect("watch from 10").await.stream();
    script.expect("stream").await;
    assert!(script.message().contains("restore"), "{}", script.message());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_catching_up_is_waited_for() {
    let (mut script, watch, check) = resumed().await;
    check.list("30", [pod("a", 29), pod("b", 30)]);
    for version in 11..30 {
        watch.event("MODIFIED", pod("a", version));
        script.expect_nothing(SECOND).await;
    }
    watch.event("MODIFIED", pod("b", 30));
    script.expect_nothing(4 * MINUTE).await;
    assert_eq!(script.state(), SYNCED);
}

#[tokio::test(start_paused = true)]
async fn a_check_whose_list_expires_is_not_taken_for_a_restore() {
    let (mut script, _watch, check) = resumed().await;
    check.fail(410, "Expired");
    script.expect("stream").await;
    assert!(script.message().starts_with("cannot check the cache"), "{}", script.message());
}

#[tokio::test(start_paused = true)]
async fn a_flapping_link_is_checked_at_most_once_an_interval() {
    let (mut script, mut watch, _unfinished) = resumed().await;
    let (began, mut checks) = (Instant::now(), 0);
    while began.elapsed() < 5 * MINUTE {
        watch.abort();
        watch = script.expect("watch from 10").await.stream();
        if let Some(request) = script.server.next_within(20 * SECOND).await {
            assert_eq!(describe(&request), "check");
            checks += 1;
        }
    }
    assert!((2..=5).contains(&checks), "{checks}");
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_may_not_be_checked_is_listed_instead() {
    let (mut script, _watch, check) = resumed().await;
    check.fail(403, "Forbidden");
    for _ in 0..2 {
        script.expect("check").await.fail(403, "Forbidden");
    }
    script.expect("stream").await;
}

#[tokio::test(start_paused = true)]
async fn a_new_address_is_checked_since_it_may_hold_a_restored_copy() {
    let (old, mut first) = scripted_member("one");
    let (new, mut second) = same_cluster("one", &first);
    let registry = ClusterRegistry::new(Options::default());
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    registry.insert(old);
    let _old_watch = stream(first.next().await, 10, &[]);
    synced(&pods).await;

    registry.insert(new);
    let resume = second.next().await;
    assert_eq!(describe(&resume), "watch from 10");
    let _watch = resume.stream();
    assert_eq!(describe(&second.next().await), "check");
    assert_eq!(pods.report().caches()[0].errors(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_check_is_only_put_off() {
    let (mut script, _watch, mut check) = resumed().await;
    for _ in 0..3 {
        check.fail(429, "TooManyRequests");
        check = script.expect("check").await;
    }
    assert_eq!(script.state(), SYNCED);
}
