//! A proxy that answers in its cluster's place, or that drops one connection without a word.

use std::time::Duration;

use fleetwatch::{InformerManager, Options, Reason, ResourceName};
use fleetwatch_tests::{Recorder, member};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};
use testkit::scripted::{Server, status};
use tokio::time::{Instant, sleep, timeout};

use super::observer;
use super::script::{
    IDENTITY, MINUTE, SECOND, SYNCED, Script, bookmark, idle, pod, stale, unchecked,
};
use crate::transport::front::Front;

const STANDING: [&str; 5] = [IDENTITY, "/api", "/apis", "/version", "/readyz"];

/// Gives every request this answer, until it is dropped.
async fn answer_all(server: &mut Server, code: u16, body: &Value) -> ! {
    loop {
        server.next().await.json(code, body.clone());
    }
}

fn naming(code: u16, reason: &str, kind: &str, name: &str) -> Value {
    let mut status = status(code, reason);
    status["details"] = json!({"kind": kind, "name": name});
    status
}

/// What proxies say when they have lost their cluster, and the reason that it should come to.
fn losses() -> [(u16, Value, Reason); 6] {
    let other_object = json!({"kind": "Cluster", "metadata": {"name": "c-1", "uid": "u"}});
    [
        (404, status(404, "NotFound"), Reason::Unreachable),
        (404, naming(404, "NotFound", "clusters", "c-1"), Reason::Unreachable),
        (403, status(403, "Forbidden"), Reason::Forbidden),
        (400, status(400, "BadRequest"), Reason::Rejected),
        (200, json!({}), Reason::InvalidResponse),
        (200, other_object, Reason::InvalidResponse),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_has_lost_its_cluster_leaves_the_cache_stale_and_the_member_not_ready() {
    for (code, body, reason) in losses() {
        let (mut script, watch) = Script::synced(unchecked()).await;
        let standing = STANDING.map(|path| (path, script.server.intercept(path).unwrap()));
        watch.abort();
        let _ = timeout(10 * MINUTE, answer_all(&mut script.server, code, &body)).await;
        assert_eq!(script.contents().await, ["a@1", "b@2"], "{body}");
        assert_eq!(script.state(), stale(reason), "{body}");
        assert_eq!(script.manager.health().error().map(|e| e.reason()), Some(reason), "{body}");
        assert!(
            code == 200 || script.message().contains("scripted failure"),
            "{}",
            script.message()
        );

        standing.into_iter().for_each(|(path, answer)| script.server.always(path, answer));
        let _watch = script.expect("watch from 10").await.stream();
        script.reaches(SYNCED).await;
        assert_eq!(script.changes(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_404_that_names_kube_system_is_another_cluster() {
    let missing = naming(404, "NotFound", "namespaces", "kube-system");
    for (answer, objects) in [(status(404, "NotFound"), 2), (missing, 0)] {
        let (mut script, _watch) = Script::synced(unchecked()).await;
        script.server.intercept(IDENTITY);
        script.server.next().await.json(404, answer);
        sleep(SECOND).await;
        assert_eq!(script.contents().await.len(), objects);
        assert!(script.manager.health().is_ready());
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxys_answer_is_no_absence_to_a_fetcher_or_a_client() {
    for (code, body, _) in losses().into_iter().filter(|(code, ..)| *code == 404) {
        for is_fetcher in [true, false] {
            let (mut script, _watch) = Script::synced(unchecked()).await;
            let pods = Api::<Pod>::default_namespaced(script.manager.client());
            let fetcher =
                script.manager.fetcher(ResourceName::of::<Pod>(), Some("default"), "a", SECOND);
            let is_absent = async {
                match is_fetcher {
                    true => fetcher.get().await.is_ok_and(|got| got.object().is_none()),
                    false => matches!(pods.get_opt("a").await, Ok(None)),
                }
            };
            STANDING.iter().for_each(|path| drop(script.server.intercept(path)));
            tokio::select! {
                is_absent = is_absent => assert!(!is_absent, "{body}"),
                never = answer_all(&mut script.server, code, &body) => match never {},
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_to_discovery_does_not_mean_that_nothing_is_served() {
    let names_a_version = json!({"kind": "APIVersions", "versions": ["v1"]});
    for answer in [json!({}), status(200, "Success"), names_a_version] {
        let (mut script, watch) = Script::synced(unchecked()).await;
        ["/api", "/apis"].iter().for_each(|path| drop(script.server.intercept(path)));
        watch.abort();
        let proxy = async {
            loop {
                let request = script.server.next().await;
                match request.path() {
                    "/api/v1/pods" => request.fail(404, "NotFound"),
                    _ => request.json(200, answer.clone()),
                }
            }
        };
        let _ = timeout(10 * MINUTE, proxy).await;
        assert_eq!(script.contents().await, ["a@1", "b@2"], "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_a_proxy_has_dropped_is_replaced_within_80_seconds_of_its_last_sign() {
    let (mut script, dropped) = Script::synced(Options::default()).await;
    for version in 11..14 {
        sleep(MINUTE + Duration::from_millis(1500)).await;
        dropped.event("BOOKMARK", bookmark(version));
    }
    let last = Instant::now();
    let watch = script.expect("watch from 13").await.stream();
    assert!(last.elapsed() <= 80 * SECOND, "{:?}", last.elapsed());
    watch.event("DELETED", pod("b", 14));
    idle().await;
    assert!(dropped.is_abandoned());
    assert_eq!(script.heard.lines(), ["Deleted one/b"]);
}

/// Over HTTP/1.1 a watch can die before its first bookmark, and some resources never have one.
#[tokio::test]
async fn over_http1_a_silent_watch_is_replaced_without_a_list_or_a_change_of_state() {
    let cluster = testkit::local(testkit::STREAMING).await;
    let namespace = cluster.namespace().await;
    let (_front, kubeconfig) = Front::gateway(cluster.kubeconfig(), &["http/1.1"], "").await;
    let options = observer::unchecked().ping_interval(Duration::from_millis(200));
    let manager = InformerManager::new(member("one", &kubeconfig), options);
    let maps = manager.informer(observer::config_maps(&namespace));
    let heard = Recorder::of(maps.events());
    heard.heard("one Synced").await;
    heard.clear();

    let watches = cluster.requests().namespace(&namespace).resource("configmaps").verb("watch");
    testkit::eventually("two renewals", async || watches.count(), |count| *count >= 3).await;
    cluster.apply(namespace.config_map("a", "1")).await;
    heard.heard("Added one/a").await;
    assert_eq!(heard.lines(), ["Added one/a"]);
    assert_eq!(maps.report().caches()[0].relists(), 0);
}
