//! Streaming lists, pages, and the relist that swaps a cache's objects.

use fleetwatch::{CacheState, InformerManager, Lookup, Reason, Wait, Watch};
use fleetwatch_tests::{Recorder, synced};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use testkit::scripted::status;
use tokio::time::{Instant, sleep};

use super::script::{
    MINUTE, SECOND, SYNCED, Script, close_list, heavy_pod, idle, page, pod, scripted_member,
    stream, unavailable, unchecked,
};

#[tokio::test(start_paused = true)]
async fn a_refused_streaming_list_falls_back_to_pages_without_showing_and_is_remembered() {
    for code in [400, 422, 500] {
        let mut script = Script::start(unchecked());
        let request = script.expect("stream").await;
        match code {
            // An old etcd fails only once the answer has begun.
            500 => request.stream().event("ERROR", status(500, "InternalError")),
            _ => request.fail(code, "Invalid"),
        }
        script.expect("page").await.json(200, page(10, &[pod("a", 1)], "two"));
        script.expect("page two").await.list("10", [pod("b", 2)]);
        let request = script.expect("watch from 10").await;
        assert_eq!(script.contents().await, ["a@1", "b@2"]);
        assert_eq!(script.status().errors(), 0);

        request.fail(410, "Expired");
        script.expect("page").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_the_streaming_list_is_paged_whatever_else_it_sends() {
    for chatter in [None, Some("ADDED"), Some("MODIFIED")] {
        let mut script = Script::start(unchecked());
        let (watch, began) = (script.expect("stream").await.stream(), Instant::now());
        watch.event("ADDED", pod("a", 1));
        let chat = async {
            for version in 2..100 {
                sleep(SECOND).await;
                chatter.inspect(|kind| watch.event(kind, pod(&format!("p{version}"), version)));
            }
        };
        tokio::select! {
            request = script.expect("page") => request.list("200", [pod("b", 2)]),
            () = chat => panic!("it still waits for the bookmark, amid {chatter:?}"),
        }
        assert!(began.elapsed() <= 11 * SECOND && watch.is_abandoned());
        assert_eq!(script.contents().await, ["b@2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_streaming_list_is_not_mistaken_for_an_ignored_one() {
    let mut script = Script::start(unchecked());
    let watch = script.expect("stream").await.stream();
    for version in 1..=6 {
        watch.event("ADDED", heavy_pod(&format!("p{version}"), version, 70_000));
        script.expect_nothing(8 * SECOND).await;
    }
    close_list(&watch, 10);
    assert_eq!(script.contents().await.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_or_forbidden_streaming_list_is_not_retried_in_pages() {
    let throttled = (CacheState::Syncing, None);
    for (code, state) in [(429, throttled), (403, unavailable(Reason::Forbidden))] {
        let mut script = Script::start(unchecked());
        script.expect("stream").await.fail(code, "Refused");
        script.expect("stream").await;
        assert_eq!(script.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_continue_token_discards_the_pages_so_far_for_one_whole_list() {
    let mut script = Script::start(unchecked().streaming_lists(false));
    script.expect("page").await.json(200, page(10, &[pod("gone", 1)], "two"));
    script.expect("page two").await.fail(410, "Expired");
    script.expect("whole list").await.list("20", [pod("b", 2)]);
    script.expect("watch from 20").await;
    idle().await;
    assert_eq!(script.heard.changes(), ["Added one/b"]);
}

/// kube 1524.
#[tokio::test(start_paused = true)]
async fn no_one_sees_or_is_told_of_half_a_list() {
    let mut script = Script::start(unchecked().streaming_lists(false));
    script.expect("page").await.json(200, page(10, &[pod("a", 1)], "two"));
    let request = script.expect("page two").await;
    let report = script.pods.wait_synced(Wait::settled().timeout(30 * SECOND)).await;
    assert!(!report.is_settled(), "{report}");
    assert_eq!(script.state(), (CacheState::Syncing, None));
    assert!(matches!(script.find("a"), Lookup::Unknown(_)));

    drop(request);
    script.reaches(unavailable(Reason::Unreachable)).await;
    assert!(script.contents().await.is_empty());
    script.expect("page").await;
}

/// kubernetes 115658 and argo-cd 9226.
#[tokio::test(start_paused = true)]
async fn a_relist_shows_at_once_reports_only_differences_and_keeps_unchanged_objects() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("ADDED", pod("c", 11));
    watch.event("ERROR", status(410, "Expired"));
    let relist = script.expect("stream").await.stream();
    let unchanged = script.find("a").found().unwrap();
    script.heard.clear();

    for pod in [pod("d", 13), pod("a", 1), pod("b", 12)] {
        relist.event("ADDED", pod);
    }
    assert_eq!(script.contents().await, ["a@1", "b@2", "c@11"]);
    close_list(&relist, 20);
    assert_eq!(script.contents().await, ["a@1", "b@12", "d@13"]);
    assert_eq!(script.changes(), ["Added one/d", "Missing one/c", "Updated one/b"]);
    assert_eq!(script.heard.lines().last().unwrap(), "one Synced");
    assert!(script.find("a").found().unwrap().ptr_eq(&unchanged));
    assert_eq!(script.status().relists(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_relist_notices_other_content_at_the_same_version() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("ERROR", status(410, "Expired"));
    let mut other = pod("a", 1);
    other["spec"] = json!({"nodeName": "elsewhere"});
    let _watch = stream(script.expect("stream").await, 10, &[other, pod("b", 2)]);
    script.reaches(SYNCED).await;
    assert_eq!(script.changes(), ["Updated one/a"]);
}

#[tokio::test(start_paused = true)]
async fn pages_that_repeat_or_never_end_are_given_up() {
    let mut script = Script::start(unchecked().streaming_lists(false).list_timeout(MINUTE));
    script.expect("page").await.json(200, page(10, &[pod("a", 1)], "same"));
    script.expect("page same").await.json(200, page(10, &[pod("a", 1)], "same"));
    let mut request = script.expect("page").await;
    assert!(script.message().contains("the same page"), "{}", script.message());

    for number in 0..8 {
        sleep(7 * SECOND).await;
        request.json(200, page(10, &[], &number.to_string()));
        request = script.expect(&format!("page {number}")).await;
    }
    script.expect("page").await;
    assert!(request.is_abandoned());
    assert_eq!(script.state(), unavailable(Reason::InvalidResponse));
    assert!(script.message().contains("did not end within 60s"), "{}", script.message());
}

#[tokio::test(start_paused = true)]
async fn a_fallback_namespace_gives_way_once_all_namespaces_may_be_listed() {
    let (member, mut server) = scripted_member("one");
    let options = unchecked().discovery_interval(SECOND);
    let manager = InformerManager::new(member.fallback_namespace("default"), options);
    let pods = manager.informer(Watch::of::<Pod>());
    let mut next = async |path: &str| {
        let request = server.next().await;
        assert_eq!(request.path(), path);
        request
    };
    next("/api/v1/pods").await.fail(403, "Forbidden");
    let narrow = stream(next("/api/v1/namespaces/default/pods").await, 10, &[pod("a", 1)]);
    synced(&pods).await;
    let heard = Recorder::of(pods.events());

    next("/api/v1/pods").await.fail(403, "Forbidden");
    let request = next("/api/v1/pods").await;
    assert_eq!(heard.lines(), ["Added one/a", "one Synced"]);
    let _wide = stream(request, 20, &[pod("a", 1), pod("b", 2)]);
    heard.heard("Added one/b").await;
    idle().await;
    assert_eq!(pods.report().caches()[0].notice(), None);
    assert!(narrow.is_abandoned());
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_list_confines_no_watch_with_other_selectors() {
    let (member, mut server) = scripted_member("one");
    let manager = InformerManager::new(member.fallback_namespace("default"), unchecked());
    let named = manager.informer(Watch::of::<Pod>().fields("metadata.name=a").unwrap());
    let wide = stream(server.next().await, 10, &[pod("a", 1)]);
    synced(&named).await;

    let all = manager.informer(Watch::of::<Pod>());
    server.next().await.fail(403, "Forbidden");
    let request = server.next().await;
    assert_eq!(request.query("fieldSelector"), None);
    let _narrow = stream(request, 10, &[pod("a", 1)]);
    synced(&all).await;
    tokio::select! {
        request = server.next() => panic!("{} was asked for", request.path()),
        () = idle() => assert!(!wide.is_abandoned()),
    }
}
