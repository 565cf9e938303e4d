//! Answers that no API server should give, and the limits on those that it may.

use bytes::Bytes;
use fleetwatch::{Lookup, Reason, Watch};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use testkit::scripted::status;

use super::script::{
    IDENTITY, SYNCED, Script, close_list, heavy_pod, idle, pod, stale, stream, unavailable,
    unchecked,
};

const HTML: &str =
    "<html><body><h1>Oops</h1><pre>Authorization: Bearer hunter2</pre></body></html>";

fn too_deep(name: &str, version: u64) -> String {
    let pod = pod(name, version).to_string();
    format!(r#"{{"spec":{}{},{}"#, "[".repeat(600), "]".repeat(600), &pod[1..])
}

fn too_long(name: &str, version: u64) -> String {
    format!(r#"{{"spec":"{}",{}"#, "x".repeat(16 << 20), &pod(name, version).to_string()[1..])
}

fn event(kind: &str, object: &str) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

#[tokio::test(start_paused = true)]
async fn a_broken_list_is_never_taken_for_a_short_one() {
    let whole = json!({"metadata": {"resourceVersion": "20"}, "items": [pod("a", 1), pod("b", 2)]});
    let whole = whole.to_string();
    let others = [
        HTML.into(),
        "[]".into(),
        "null".into(),
        json!({"items": []}).to_string(),
        json!({"metadata": {"resourceVersion": "20"}, "items": 7}).to_string(),
        status(500, "InternalError").to_string(),
        pod("a", 1).to_string(),
        format!("{whole}{whole}"),
    ];
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("ERROR", status(410, "Expired"));
    let truncated = (0..whole.len()).map(|length| whole[..length].to_owned());
    for body in truncated.chain(others) {
        script.expect("stream").await.fail(422, "Invalid");
        script.expect("page").await.stream().send(body.clone());
        assert_eq!(script.contents().await, ["a@1", "b@2"], "{body}");
        assert_eq!(script.state(), stale(Reason::InvalidResponse), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_event_keeps_those_before_it_and_is_asked_for_again() {
    let whole = event("DELETED", &pod("b", 12).to_string());
    let broken = [&whole[..whole.len() - 3], &whole[..9], HTML, "{\"type\":\"DELETED\"}", "\0\0"];
    for body in broken {
        let (mut script, watch) = Script::synced(unchecked()).await;
        watch.send(event("MODIFIED", &pod("a", 11).to_string()) + body);
        watch.end();
        let request = script.expect("watch from 11").await;
        assert_eq!(script.state(), stale(Reason::InvalidResponse), "{body}");
        assert_eq!(script.contents().await, ["a@11", "b@2"]);
        request.stream().send(whole.clone());
        assert_eq!(script.contents().await, ["a@11"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxys_page_gives_a_reason_and_is_not_quoted() {
    use Reason::{InvalidResponse, ServerError, Unreachable};
    let pages = [(200, InvalidResponse), (302, InvalidResponse), (500, ServerError)];
    for (code, reason) in pages.into_iter().chain([502, 503, 504].map(|code| (code, Unreachable))) {
        let (mut script, watch) = Script::synced(unchecked()).await;
        watch.abort();
        let request = script.expect("watch from 10").await;
        request.with_header("content-type", "text/html").respond(code).send(HTML);
        assert_eq!(script.contents().await, ["a@1", "b@2"]);
        assert_eq!(script.state(), stale(reason), "{code}");
        assert!(!script.message().contains("hunter2"), "{}", script.message());
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_no_api_server_says_so() {
    for code in [200, 404] {
        let mut script = Script::start(unchecked());
        script.server.intercept(IDENTITY);
        script.server.next().await.respond(code).send(HTML);
        script.reaches(unavailable(Reason::InvalidResponse)).await;
        assert!(script.message().contains("not that of a Kubernetes API server"));
    }
}

/// kube 1986.
#[tokio::test(start_paused = true)]
async fn an_error_of_several_lines_is_one_error() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.abort();
    let body = format!("{:#}", status(403, "Forbidden"));
    let reply = script.expect("watch from 10").await.respond(403);
    body.split_inclusive('\n').for_each(|line| reply.send(line.to_owned()));
    reply.end();
    script.reaches(stale(Reason::Forbidden)).await;
    assert!(script.message().contains("scripted failure: Forbidden"), "{}", script.message());
    assert_eq!(script.status().errors(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_body_hangs_or_floods_still_counts() {
    for flood in [false, true] {
        let mut script = Script::start(unchecked());
        let reply = script.expect("stream").await.respond(403);
        reply.send(if flood { vec![b' '; 1 << 20] } else { vec![b'{'] });
        script.reaches(unavailable(Reason::Forbidden)).await;
        assert!(reply.is_abandoned());
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_object_is_cut_off() {
    let (script, watch) = Script::synced(unchecked()).await;
    watch.send(r#"{"type":"ADDED","object":{"spec":""#);
    let megabyte = Bytes::from(vec![b'x'; 1 << 20]);
    (0..300).for_each(|_| watch.send(megabyte.clone()));
    script.reaches(stale(Reason::InvalidResponse)).await;
    assert!(script.message().contains("256 MiB") && watch.is_abandoned(), "{}", script.message());
}

/// kube 774.
#[tokio::test(start_paused = true)]
async fn objects_past_a_limit_are_skipped_and_shown_while_the_rest_syncs() {
    let mut script = Script::start(unchecked());
    let watch = script.expect("stream").await.stream();
    for object in [too_deep("deep", 1), pod("a", 2).to_string(), too_long("long", 3)] {
        watch.send(event("ADDED", &object));
    }
    close_list(&watch, 10);
    script.reaches(SYNCED).await;
    assert_eq!(script.contents().await, ["a@2"]);
    let status = script.status();
    assert_eq!(status.skipped(), 2);
    assert!(["default/long", "16 MiB"].iter().all(|text| status.notice().unwrap().contains(text)));
    assert!(matches!(script.find("deep"), Lookup::Unknown(_)));
    assert!(matches!(script.find("other"), Lookup::Absent));

    watch.event("MODIFIED", pod("long", 11));
    watch.send(event("DELETED", &too_deep("deep", 12)));
    assert_eq!(script.contents().await, ["a@2", "long@11"]);
    assert_eq!((script.status().skipped(), script.status().notice()), (0, None));
    watch.end();
    script.expect("watch from 12").await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_outgrows_a_limit_is_not_reported_deleted() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.send(event("MODIFIED", &too_deep("a", 11)));
    watch.event("ERROR", status(410, "Expired"));
    let relist = script.expect("stream").await.stream();
    relist.send(event("ADDED", &too_deep("a", 11)));
    close_list(&relist, 20);
    assert_eq!(script.contents().await, ["a@1"]);
    assert_eq!(script.status().skipped(), 1);
}

#[tokio::test(start_paused = true)]
async fn however_many_objects_outgrow_a_limit_none_is_reported_deleted() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    watch.event("ERROR", status(410, "Expired"));
    let relist = script.expect("stream").await.stream();
    for name in (0..1000).map(|number| format!("deep-{number}")).chain(["a".to_owned()]) {
        relist.send(event("ADDED", &too_deep(&name, 11)));
    }
    close_list(&relist, 20);
    assert_eq!(script.contents().await, ["a@1"]);
    assert_eq!(script.status().skipped(), 1001);
}

fn heavy_pods(count: u64) -> Vec<Value> {
    (1..=count).map(|version| heavy_pod(&format!("p{version}"), version, 10_000)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_list_past_the_members_limit_is_dropped_and_leaves_room_for_others() {
    let mut script = Script::start(unchecked().max_member_bytes(50_000));
    let list = stream(script.expect("stream").await, 20, &heavy_pods(10));
    script.reaches(unavailable(Reason::TooLarge)).await;
    assert!(script.message().contains("50000") && list.is_abandoned(), "{}", script.message());

    let nodes = script.manager.informer(Watch::of::<Node>());
    let _watch = stream(script.server.next().await, 20, &heavy_pods(5));
    fleetwatch_tests::synced(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_stops_short_of_the_members_limit_and_recovers_when_there_is_room() {
    let mut script = Script::start(unchecked().max_member_bytes(50_000));
    let watch = stream(script.expect("stream").await, 0, &[]);
    heavy_pods(10).into_iter().for_each(|pod| watch.event("ADDED", pod));
    script.reaches(stale(Reason::TooLarge)).await;
    assert!((40_000..=50_000).contains(&script.status().packed_bytes()));

    // A relist that replaces the cache needs no room for both.
    let _watch = stream(script.expect("stream").await, 30, &heavy_pods(10)[5..]);
    idle().await;
    assert_eq!((script.state(), script.contents().await.len()), (SYNCED, 5));
}
