//! Servers that ask for a moment, as they do after their start and after that of a CRD.

use fleetwatch::{CacheState, Options, Reason, Wait};
use serde_json::json;
use testkit::scripted::{Request, status};
use tokio::time::Instant;

use super::script::{IDENTITY, SECOND, SYNCED, Script, pod, stale, stream, unavailable, unchecked};

fn put_off(request: Request, code: u16, seconds: u32) {
    let mut refusal = status(code, "Later");
    refusal["details"] = json!({"retryAfterSeconds": seconds});
    request.json(code, refusal);
}

fn has_heard_of_a_failure(script: &Script) -> bool {
    script.heard.lines().iter().any(|line| line.contains("Unavailable") || line.contains("Stale"))
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_is_put_off_does_not_end_a_settled_wait() {
    for code in [429, 503] {
        let mut script = Script::start(unchecked().streaming_lists(false));
        let pods = script.pods.clone();
        let serve = async {
            for _ in 0..3 {
                put_off(script.expect("page").await, code, 1);
            }
            script.expect("page").await.list("10", [pod("a", 1)]);
        };
        let (report, ()) = tokio::join!(pods.wait_synced(Wait::settled()), serve);
        assert!(report.is_synced(), "{report}");
        assert!(!has_heard_of_a_failure(&script));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_stays_throttled_says_so_after_ten_seconds() {
    let mut script = Script::start(unchecked());
    let (pods, began) = (script.pods.clone(), Instant::now());
    let refuse = async {
        for _ in 0..20 {
            put_off(script.expect("stream").await, 429, 1);
        }
    };
    tokio::select! {
        report = pods.wait_synced(Wait::settled()) => assert!(!report.is_synced()),
        () = refuse => panic!("it is still syncing"),
    }
    assert!((9 * SECOND..11 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert_eq!(script.state(), unavailable(Reason::Throttled));
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_is_put_off_for_long_says_so_at_once() {
    let mut script = Script::start(unchecked());
    put_off(script.expect("stream").await, 429, 30);
    script.expect_nothing(SECOND).await;
    assert_eq!(script.state(), unavailable(Reason::Throttled));
}

/// A server whose watch cache is not ready serves pages from etcd, and refuses only the watch.
#[tokio::test(start_paused = true)]
async fn only_the_first_watch_may_be_put_off_and_it_is_checked() {
    let mut script = Script::start(Options::default().streaming_lists(false));
    script.expect("page").await.list("10", [pod("a", 1)]);
    put_off(script.expect("watch from 10").await, 429, 1);
    let watch = script.expect("watch from 10").await.stream();
    script.expect("check").await.list("10", [pod("a", 1)]);
    script.expect_nothing(SECOND).await;
    assert!(!has_heard_of_a_failure(&script));

    watch.end();
    put_off(script.expect("watch from 10").await, 429, 1);
    script.expect("watch from 10").await;
    assert_eq!(script.state(), stale(Reason::Throttled));
}

#[tokio::test(start_paused = true)]
async fn a_first_probe_or_discovery_that_is_put_off_shows_no_failure() {
    for path in [IDENTITY, "/apis"] {
        let mut script = Script::start(unchecked());
        let answer = script.server.intercept(path).unwrap();
        let request = script.server.next().await;
        assert_eq!((request.path(), script.state()), (path, (CacheState::Syncing, None)));
        script.server.always(path, answer);
        put_off(request, 429, 1);
        let _watch = stream(script.expect("stream").await, 10, &[]);
        script.reaches(SYNCED).await;
        assert!(!has_heard_of_a_failure(&script), "{path}");
    }
}
