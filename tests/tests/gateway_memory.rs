//! What the gateway adds to the heap: for each object, and while it writes a list.
//!
//! The allocator counts the whole process, so this binary has one test. `--nocapture` shows the figures.

#![allow(clippy::unwrap_used)]

use std::{alloc::System, time::Duration};

use fleetwatch::{ClusterRegistry, Connection, Federation, Member, Options, Wait, Watch};
use fleetwatch_gateway::Gateway;
use http::Request;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use testkit::{
    corpus::{self, Corpus},
    scripted::Server,
};
use tower::ServiceExt;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PODS: usize = 4000;

fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// Reads an answer up to its end or to `marker`. Returns its size, and the most that the heap grew
/// while the gateway was as far ahead of its reader as it gets.
async fn read(gateway: &Gateway, query: &str, marker: &str) -> (usize, usize) {
    let request = Request::get(format!("/qualified/api/v1/pods?{query}"));
    let request = request.header("authorization", "Bearer token").body(String::new()).unwrap();
    let (before, mut size, mut peak) = (heap(), 0, 0);
    let mut body = gateway.clone().oneshot(request).await.unwrap().into_body();
    while let Some(frame) = body.frame().await {
        // Paused time moves only once every task is waiting.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let chunk = frame.unwrap().into_data().unwrap();
        (size, peak) = (size + chunk.len(), peak.max(heap().saturating_sub(before)));
        if str::from_utf8(&chunk).unwrap().contains(marker) {
            break;
        }
    }
    (size, peak)
}

#[tokio::test(start_paused = true)]
async fn an_object_costs_under_150_bytes_and_a_list_the_same_at_any_size() {
    let (client, mut server) = Server::start();
    let registry = ClusterRegistry::new(Options::default().streaming_lists(false));
    registry.insert(Member::new("eu-1", Connection::from_client(client)));
    let informer = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    server.next().await.stream().send(corpus::page(&Corpus::new(1).pods(PODS), 1 << 30, None));
    let _watch = server.next().await.stream();
    assert!(informer.wait_synced(Wait::synced()).await.is_synced());
    tokio::time::sleep(Duration::from_secs(1)).await;

    let before = heap();
    let gateway = Gateway::builder(&registry, informer).token("token").start();
    gateway.wait_ready().await;
    assert_eq!(gateway.stats().objects, PODS);
    let each = (heap() - before) / PODS;

    let end = "initial-events-end";
    let streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let (small, small_peak) = read(&gateway, &format!("limit={}", PODS / 10), end).await;
    let (large, large_peak) = read(&gateway, "", end).await;
    let (streamed, streamed_peak) =
        read(&gateway, &format!("{streaming}&allowWatchBookmarks=true"), end).await;
    println!(
        "{each} bytes an object; {small_peak} bytes for a list of {small}, {large_peak} for one of \
         {large}, {streamed_peak} for a streaming list of {streamed}"
    );
    assert!((16..150).contains(&each), "an object costs {each} bytes");
    assert!(large > 5 * small && streamed > large);
    assert!(large_peak.max(streamed_peak) < (2 * small_peak).min(1 << 20));
}
