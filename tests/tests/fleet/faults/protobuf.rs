//! Servers whose protobuf cannot be converted, as that of a newer Kubernetes may not be.

use fleetwatch::{Options, Reason};
use serde_json::json;
use testkit::scripted::{Reply, Request};
use tokio::time::sleep;

use super::script::{MINUTE, SYNCED, Script, close_list, idle, pod, stale, stream, unchecked};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// For fewer than 128 bytes, and a number below 16.
fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[number << 3 | 2, u8::try_from(bytes.as_ref().len()).unwrap()], bytes.as_ref()].concat()
}

/// The event of a [`pod`]. A pod has no field 15.
fn added(name: &str, version: u64, has_new_field: bool) -> Vec<u8> {
    let metadata =
        [field(1, name), field(3, "default"), field(5, name), field(6, version.to_string())];
    let new = if has_new_field { field(15, "new") } else { Vec::new() };
    let kind = field(1, [field(1, "v1"), field(2, "Pod")].concat());
    let object = [b"k8s\0".to_vec(), kind, field(2, [field(1, metadata.concat()), new].concat())];
    let event = [field(1, "ADDED"), field(2, field(1, object.concat()))].concat();
    [&u32::try_from(event.len()).unwrap().to_be_bytes()[..], &event].concat()
}

fn asks_for_protobuf(request: &Request) -> bool {
    request.header("accept").unwrap().contains(PROTOBUF)
}

fn answer_in_protobuf(request: Request) -> Reply {
    assert!(asks_for_protobuf(&request));
    request.with_header("content-type", &format!("{PROTOBUF};stream=watch")).stream()
}

/// A synced cache whose watch is in protobuf.
async fn watching() -> (Script, Reply) {
    let (mut script, watch) = Script::synced(unchecked()).await;
    sleep(MINUTE).await;
    watch.end();
    let watch = answer_in_protobuf(script.expect("watch from 10").await);
    (script, watch)
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_in_a_watch_loses_nothing_and_shows_no_failure() {
    let (mut script, watch) = watching().await;
    watch.send([added("c", 11, false), added("d", 12, true), added("e", 13, false)].concat());

    let again = script.expect("watch from 11").await;
    assert!(!asks_for_protobuf(&again));
    let (watch, mut newer) = (again.stream(), pod("d", 12));
    newer["future"] = json!("new");
    watch.event("ADDED", newer);
    watch.event("ADDED", pod("e", 13));
    script.expect_nothing(MINUTE).await;

    assert_eq!(script.heard.lines(), ["c", "d", "e"].map(|name| format!("Added one/{name}")));
    let future = script.find("d").found().unwrap().field::<String>("/future").unwrap();
    assert_eq!(future.as_deref(), Some("new"));
    assert_eq!(script.manager.stats().protobuf_fallbacks, 1);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_in_a_list_has_it_streamed_again_as_json() {
    let mut script = Script::start(unchecked());
    let first = answer_in_protobuf(script.expect("stream").await);
    first.send([added("a", 1, false), added("b", 2, true)].concat());

    let again = script.expect("stream").await;
    assert!(!asks_for_protobuf(&again));
    let watch = again.stream();
    watch.event("ADDED", pod("b", 2));
    close_list(&watch, 10);
    script.reaches(SYNCED).await;
    assert_eq!(script.contents().await, ["b@2"]);
    assert!(!script.heard.lines().concat().contains("InvalidResponse"));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_within_a_message_fails_and_stays_with_protobuf() {
    let (mut script, watch) = watching().await;
    watch.send(added("c", 11, false)[..20].to_vec());
    watch.end();
    script.reaches(stale(Reason::InvalidResponse)).await;
    assert!(asks_for_protobuf(&script.expect("watch from 10").await));
}

#[tokio::test(start_paused = true)]
async fn only_json_is_asked_for_if_protobuf_is_off_or_the_version_is_unknown() {
    for (protobuf, version) in [(false, "v1.34.3"), (true, "v1.29.0"), (true, "custom")] {
        let mut script = Script::start(Options::default().protobuf(protobuf));
        script.server.always("/version", json!({"gitVersion": version}));
        let request = script.expect("stream").await;
        assert_eq!(request.header("accept"), Some("application/json"));
        let _watch = stream(request, 10, &[pod("a", 1)]);
        idle().await;
        assert_eq!(script.state(), SYNCED);
    }
}
