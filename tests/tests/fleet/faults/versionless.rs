//! A resource whose lists have no resourceVersion, and whose watches have no history, as
//! OpenShift's projects.

use fleetwatch::Reason;
use serde_json::{Value, json};
use testkit::scripted::{Reply, status};

use super::script::{SYNCED, Script, pod, stale, unavailable, unchecked};

fn list(kind: &str, items: &[Value]) -> Value {
    json!({"kind": kind, "apiVersion": "v1", "metadata": {}, "items": items})
}

/// Answers a watch from now, and the list that has to follow it.
async fn renew(script: &mut Script, items: &[Value]) -> Reply {
    let watch = script.expect("watch from now").await.stream();
    script.expect("page").await.json(200, list("PodList", items));
    watch
}

async fn synced() -> (Script, Reply) {
    let mut script = Script::start(unchecked());
    let _never_answered = script.expect("stream").await.stream();
    script.expect("page").await.json(200, list("PodList", &[pod("a", 1), pod("gap", 2)]));
    let watch = renew(&mut script, &[pod("a", 5), pod("b", 3)]).await;
    assert_eq!(script.contents().await, ["a@5", "b@3"]);
    assert_eq!(script.state(), SYNCED);
    script.heard.clear();
    (script, watch)
}

#[tokio::test(start_paused = true)]
async fn it_is_cached_and_followed_and_never_goes_back() {
    let (script, watch) = synced().await;
    // These came about between the start of the watch and the list.
    watch.event("MODIFIED", pod("a", 4));
    watch.event("MODIFIED", pod("a", 5));

    watch.event("ADDED", pod("c", 6));
    let hidden = json!({"kind": "Pod", "metadata": {"namespace": "default", "name": "b"}});
    watch.event("DELETED", hidden);
    assert_eq!(script.contents().await, ["a@5", "c@6"]);
    assert_eq!(script.heard.lines(), ["Added one/c", "Missing one/b"]);
}

#[tokio::test(start_paused = true)]
async fn each_new_watch_comes_with_a_list_so_that_nothing_is_missed_between_two() {
    let (mut script, watch) = synced().await;
    watch.event("ADDED", pod("c", 6));
    watch.end();
    let watch = renew(&mut script, &[pod("a", 5), pod("c", 6)]).await;
    assert_eq!(script.contents().await, ["a@5", "c@6"]);
    assert_eq!(script.heard.lines(), ["Added one/c", "Missing one/b"]);

    watch.abort();
    script.reaches(stale(Reason::Unreachable)).await;
    let _watch = renew(&mut script, &[]).await;
    script.reaches(SYNCED).await;
    assert_eq!(script.contents().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn it_does_not_cost_the_members_other_resources_their_streaming_lists() {
    let (mut script, _watch) = synced().await;
    let _maps = script.manager.informer("configmaps".parse().unwrap());
    assert!(script.server.next().await.query("sendInitialEvents").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_list_without_a_version_is_refused_if_it_is_of_no_such_kind_or_there_was_one_before() {
    let mut script = Script::start(unchecked());
    script.expect("stream").await.fail(422, "Invalid");
    script.expect("page").await.json(200, list("List", &[]));
    script.reaches(unavailable(Reason::InvalidResponse)).await;

    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("ERROR", status(410, "Expired"));
    script.expect("stream").await.fail(422, "Invalid");
    script.expect("page").await.json(200, list("PodList", &[]));
    script.reaches(stale(Reason::InvalidResponse)).await;
    assert_eq!(script.contents().await, ["a@1", "b@2"]);
}
