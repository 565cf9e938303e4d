//! How a watch ends, and where the next one begins.

use std::time::Duration;

use fleetwatch::{Lookup, Reason};
use serde_json::json;
use testkit::scripted::status;
use tokio::time::{Instant, sleep};

use super::script::{
    MINUTE, SECOND, SYNCED, Script, bookmark, close_list, idle, pod, stale, stream, unavailable,
    unchecked,
};

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_its_last_event_or_bookmark_and_no_one_notices() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("MODIFIED", pod("a", 11));
    watch.end();
    let request = script.expect("watch from 11").await;
    assert_eq!(request.query("allowWatchBookmarks").as_deref(), Some("true"));
    request.stream().event("BOOKMARK", bookmark(50));
    script.expect("watch from 50").await.stream().event("DELETED", pod("b", 51));
    script.expect("watch from 51").await;
    assert_eq!(script.heard.lines(), ["Updated one/a", "Deleted one/b"]);
}

/// kube 1844.
#[tokio::test(start_paused = true)]
async fn initial_events_never_advance_the_version_and_are_not_replayed() {
    let mut script = Script::start(unchecked());
    let broken = script.expect("stream").await.stream();
    broken.event("ADDED", pod("a", 7));
    broken.abort();

    let watch = stream(script.expect("stream").await, 10, &[pod("a", 7), pod("b", 2)]);
    script.reaches(SYNCED).await;
    watch.abort();
    let _watch = script.expect("watch from 10").await.stream();
    script.reaches(SYNCED).await;
    assert_eq!(script.changes(), ["Added one/a", "Added one/b"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_or_future_version_leads_to_a_list_in_either_form() {
    let mut too_large = status(504, "Timeout");
    too_large["details"] = json!({"causes": [{"reason": "ResourceVersionTooLarge"}]});
    let mut too_large_in_words = status(504, "Timeout");
    too_large_in_words["message"] = json!("Timeout: Too large resource version: 10, current: 4");
    for refusal in [status(410, "Expired"), status(410, "Gone"), too_large, too_large_in_words] {
        for as_event in [false, true] {
            let (mut script, watch) = Script::synced(unchecked()).await;
            watch.abort();
            let request = script.expect("watch from 10").await;
            match as_event {
                true => request.stream().event("ERROR", refusal.clone()),
                false => request.json(refusal["code"].as_u64().unwrap() as u16, refusal.clone()),
            }
            let list = script.expect("stream").await;
            assert_eq!(script.state(), stale(Reason::Expired), "{refusal}");
            assert!(matches!(script.find("c"), Lookup::Unknown(_)));
            assert!(!script.heard.lines().contains(&"one Synced".into()));
            let _watch = stream(list, 4, &[pod("a", 1)]);
            script.reaches(SYNCED).await;
            assert_eq!(script.changes(), ["Missing one/b"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_waits_as_long_as_it_is_asked_to_and_resumes() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.abort();
    let mut request = script.expect("watch from 10").await;
    for round in 0..6 {
        let mut refusal = status(429, "TooManyRequests");
        match round % 2 {
            0 => request.with_header("retry-after", "90").json(429, refusal),
            _ => {
                refusal["details"] = json!({"retryAfterSeconds": 90});
                request.stream().event("ERROR", refusal);
            }
        }
        let refused = Instant::now();
        request = script.expect("watch from 10").await;
        assert!((90..=105).contains(&refused.elapsed().as_secs()), "{:?}", refused.elapsed());
        assert_eq!(script.state(), stale(Reason::Throttled));
    }
    let _watch = request.stream();
    script.reaches(SYNCED).await;
    assert_eq!((script.status().relists(), script.changes().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn pauses_grow_with_jitter_and_shrink_again_after_a_healthy_watch() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.abort();
    let mut pauses = Vec::new();
    for _ in 0..20 {
        let failed = Instant::now();
        let request = script.expect("watch from 10").await;
        pauses.push(failed.elapsed());
        request.fail(403, "Forbidden");
    }
    let longest = &pauses[8..];
    assert!(pauses[0] < SECOND, "{pauses:?}");
    assert!(longest.iter().all(|pause| (15..=30).contains(&pause.as_secs())), "{pauses:?}");
    assert!(longest.iter().any(|pause| pause.abs_diff(longest[0]) > SECOND), "{pauses:?}");

    let watch = script.expect("watch from 10").await.stream();
    sleep(MINUTE).await;
    watch.abort();
    let failed = Instant::now();
    script.expect("watch from 10").await;
    assert!(failed.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_at_once_are_a_failure_and_do_not_spin() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.end();
    let began = Instant::now();
    for _ in 0..20 {
        script.expect("watch from 10").await.stream().end();
    }
    assert!(began.elapsed() > 40 * SECOND, "{:?}", began.elapsed());
    assert_eq!(script.heard.lines(), ["one Stale Unreachable"]);
}

#[tokio::test(start_paused = true)]
async fn short_watches_that_bring_events_are_synced_and_paced() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.abort();
    let began = Instant::now();
    for version in 10..20 {
        let watch = script.expect(&format!("watch from {version}")).await.stream();
        watch.event("MODIFIED", pod("a", version + 1));
    }
    assert_eq!(script.contents().await, ["a@20", "b@2"]);
    assert_eq!(script.state(), SYNCED);
    assert!(began.elapsed() >= 9 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_expires_every_list_is_not_listed_in_a_loop() {
    let (mut script, mut watch) = Script::synced(unchecked()).await;
    let began = Instant::now();
    for _ in 0..20 {
        watch.event("ERROR", status(410, "Expired"));
        watch = stream(script.expect("stream").await, 10, &[]);
    }
    assert!(began.elapsed() > 3 * MINUTE, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_at_one_event_is_given_up_for_a_list() {
    let (mut script, mut watch) = Script::synced(unchecked()).await;
    for attempt in 1..=3 {
        // Neither time nor a frame is progress while the version stands still.
        watch.event("BOOKMARK", bookmark(10));
        sleep(30 * SECOND).await;
        watch.event("ERROR", status(500, "InternalError"));
        watch = script.expect(if attempt < 3 { "watch from 10" } else { "stream" }).await.stream();
    }
    watch.event("ADDED", pod("a", 11));
    close_list(&watch, 12);
    assert_eq!(script.contents().await, ["a@11"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_the_server_never_ends_is_replaced() {
    let mut script = Script::start(unchecked());
    let request = script.expect("stream").await;
    let time = Duration::from_secs(request.query("timeoutSeconds").unwrap().parse().unwrap());
    assert!((5 * MINUTE..=10 * MINUTE).contains(&time));
    let (watch, opened) = (stream(request, 10, &[]), Instant::now());
    script.expect("watch from 10").await;
    assert!((time..time + MINUTE).contains(&opened.elapsed()));
    assert!(watch.is_abandoned());
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_next_watch_hangs_does_not_pass_for_synced() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    sleep(MINUTE).await;
    watch.end();
    let (request, asked) = (script.expect("watch from 10").await, Instant::now());
    script.reaches(stale(Reason::Unreachable)).await;
    assert!(asked.elapsed() < 10 * SECOND);
    assert!(script.manager.health().is_ready());

    let _watch = request.stream();
    script.reaches(SYNCED).await;
}

#[tokio::test(start_paused = true)]
async fn a_name_with_a_new_uid_is_a_delete_and_an_add() {
    let reborn = |name, version| {
        let mut pod = pod(name, version);
        pod["metadata"]["uid"] = json!("another");
        pod
    };
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("MODIFIED", reborn("a", 11));
    watch.event("ERROR", status(410, "Expired"));
    let _watch = stream(script.expect("stream").await, 20, &[reborn("a", 11), reborn("b", 12)]);
    idle().await;
    let expected = ["Missing one/a", "Added one/a", "Missing one/b", "Added one/b"];
    assert_eq!(script.heard.changes(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_404_and_absence_from_discovery_empty_a_cache_only_once_the_server_has_started() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    script.server.always("/readyz", json!("[-]poststarthook/crd-informer-synced failed"));
    script.server.always("/api", json!({"kind": "APIGroupDiscoveryList", "items": []}));
    watch.abort();
    script.expect("watch from 10").await.fail(404, "NotFound");
    for _ in 0..5 {
        script.expect("stream").await.fail(404, "NotFound");
    }
    assert_eq!(script.contents().await, ["a@1", "b@2"]);

    script.server.always("/readyz", json!("ok"));
    script.reaches(unavailable(Reason::NotServed)).await;
    assert_eq!(script.changes(), ["Missing one/a", "Missing one/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_404_does_not_empty_a_resource_that_discovery_still_lists() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.abort();
    script.expect("watch from 10").await.respond(404).send("404 page not found");
    script.expect("stream").await;
    assert_eq!(script.state(), stale(Reason::ServerError));
    assert_eq!(script.contents().await, ["a@1", "b@2"]);
}
