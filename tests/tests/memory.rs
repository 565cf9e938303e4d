//! What a cache takes of the heap: objects, store, dictionaries, samples and zstd's contexts.
//!
//! The allocator counts the whole process, so this binary has one test. `--nocapture` shows the figures.

use std::{alloc::System, time::Duration};

use fleetwatch::{
    ClusterRegistry, Connection, Federation, Index, Informer, Member, Options, Query, Wait, Watch,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use testkit::{
    corpus::{self, Corpus, Item},
    scripted::{self, Reply, Request, Server},
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PODS: usize = 20_000;
const PAGE: usize = 500;
const LIST_VERSION: u64 = 1_000_000_000;

/// The heap's growth since this was made.
struct Meter(usize);

impl Meter {
    fn start() -> Self {
        Self(Self(0).bytes())
    }

    fn bytes(&self) -> usize {
        let stats = ALLOCATOR.stats();
        (stats.bytes_allocated - stats.bytes_deallocated).saturating_sub(self.0)
    }
}

/// Paused time moves only once every task is waiting and no dictionary is being trained.
async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

async fn next_for_pods(server: &mut Server) -> Request {
    loop {
        match server.next().await {
            request if request.path() == "/api/v1/pods" => return request,
            other => other.fail(403, "Forbidden"),
        }
    }
}

/// Serves a list in the form that is asked for. Returns the watch that follows it, and the most
/// that the meter showed between two pages.
async fn serve_list(server: &mut Server, pods: &[Item], meter: &Meter) -> (Reply, usize) {
    let (mut request, mut peak) = (next_for_pods(server).await, 0);
    let watch = if request.is_watch() {
        assert_eq!(request.query("sendInitialEvents").as_deref(), Some("true"));
        let watch = request.stream();
        for page in pods.chunks(PAGE) {
            watch.send(String::from_iter(page.iter().map(|pod| pod.event("ADDED"))));
            idle().await;
            peak = peak.max(meter.bytes());
        }
        let annotations = json!({"k8s.io/initial-events-end": "true"});
        let metadata =
            json!({"resourceVersion": LIST_VERSION.to_string(), "annotations": annotations});
        watch.event("BOOKMARK", json!({"kind": "Pod", "metadata": metadata}));
        watch
    } else {
        for (page, number) in pods.chunks(PAGE).zip(1..) {
            let token = (number * PAGE < pods.len()).then(|| number.to_string());
            request.stream().send(corpus::page(page, LIST_VERSION, token.as_deref()));
            request = next_for_pods(server).await;
            peak = peak.max(meter.bytes());
        }
        request.stream()
    };
    idle().await;
    (watch, peak)
}

async fn assert_holds(informer: &Informer, pods: &[Item]) {
    let report = informer.wait_synced(Wait::synced().timeout(Duration::from_secs(60))).await;
    assert!(report.is_synced(), "{report:?}");
    assert_eq!(informer.snapshot(&Query::all()).objects().len(), pods.len());
    for pod in pods.iter().step_by(97) {
        let mut expected = pod.value();
        expected["metadata"].as_object_mut().expect("it has metadata").remove("managedFields");
        let cached = informer.find("eu-1", pod.namespace(), pod.name()).found();
        assert_eq!(cached.map(|object| object.decode()), Some(Ok(expected)));
    }
}

/// Lists, relists, updates and drops a cache. Returns the bytes that are left behind.
async fn life_of_a_cache(streaming: bool, pods: &[Item], updated: &[Item]) -> usize {
    let (client, mut server) = Server::start();
    let meter = Meter::start();
    let registry = ClusterRegistry::new(Options::default().streaming_lists(streaming));
    registry.insert(Member::new("eu-1", Connection::from_client(client)));
    let informer = Federation::new(registry).informer(Watch::of::<Pod>());

    let (watch, first_peak) = serve_list(&mut server, pods, &meter).await;
    assert_holds(&informer, pods).await;
    let synced = meter.bytes();

    watch.event("ERROR", scripted::status(410, "Expired"));
    let (watch, relist_peak) = serve_list(&mut server, pods, &meter).await;
    assert_holds(&informer, pods).await;
    let relisted = meter.bytes();

    for page in updated.chunks(PAGE) {
        watch.send(String::from_iter(page.iter().map(|pod| pod.event("MODIFIED"))));
        idle().await;
    }
    assert_holds(&informer, updated).await;
    let after_updates = meter.bytes();

    drop(informer);
    idle().await;
    assert!(watch.is_abandoned());
    drop(watch);
    let left = meter.bytes();

    let [first_peak, synced, relist_peak, relisted, after_updates] =
        [first_peak, synced, relist_peak, relisted, after_updates].map(|bytes| bytes / PODS);
    println!(
        "streaming {streaming}: bytes a pod: {first_peak} while listing, {synced} synced, \
         {relist_peak} while relisting, {relisted} relisted, {after_updates} updated; {left} left in all"
    );
    assert!(synced < 2000, "a pod takes {synced} bytes");
    assert!(relist_peak.max(relisted) < synced * 11 / 10, "a relist copied unchanged pods");
    assert!(after_updates < synced * 12 / 10, "updates made the cache grow");
    left
}

/// Fills a cache and an index with pods that are all unrelated, and deletes them. Returns the bytes
/// that the empty cache still takes.
async fn emptied_cache() -> usize {
    let (client, mut server) = Server::start();
    let meter = Meter::start();
    let registry = ClusterRegistry::new(Options::default());
    registry.insert(Member::new("eu-1", Connection::from_client(client)));
    let informer = Federation::new(registry).informer(Watch::of::<Pod>());
    informer.add_index(&Index::new(|pod| [pod.name().to_owned()]));
    let (watch, _) = serve_list(&mut server, &[], &meter).await;
    for (change, left) in [("ADDED", PODS), ("DELETED", 0)] {
        for number in 0..PODS {
            let name = format!("pod{number}");
            let metadata =
                json!({"namespace": "a", "name": name, "uid": name, "resourceVersion": "1"});
            watch.event(change, json!({"kind": "Pod", "metadata": metadata}));
            if number % PAGE == 0 {
                idle().await;
            }
        }
        idle().await;
        assert_eq!(informer.report().caches()[0].objects(), left);
    }
    meter.bytes()
}

#[tokio::test(start_paused = true)]
async fn a_pod_takes_under_2_kb_through_relists_and_updates_and_all_is_given_back() {
    let pods = Corpus::new(1).pods(PODS);
    let mut updated = pods.clone();
    // Changes do not come in the order of a list.
    fastrand::Rng::with_seed(1).shuffle(&mut updated);
    for (pod, version) in updated.iter_mut().zip(LIST_VERSION + 1..) {
        *pod = pod.next_version(version);
    }

    // A thread keeps its zstd contexts, so the second cache shows whether anything else stays.
    let left = life_of_a_cache(false, &pods, &updated).await;
    assert!(left < 1 << 20, "{left} bytes outlived the first cache");
    let left = life_of_a_cache(true, &pods, &updated).await;
    assert!(left < 32 << 10, "{left} bytes outlived the second cache");

    let left = emptied_cache().await;
    println!("an emptied cache takes {left} bytes");
    assert!(left < 512 << 10, "an emptied cache takes {left} bytes");
}
