//! The work queue over real informers. Most members are `FakeCluster`s, so that time can be paused.

mod triggers;

use std::{collections::BTreeMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use fleetwatch::{
    Action, ClusterRegistry, FakeCluster, Federation, GroupResource, Informer, Key, Lookup,
    Reconciler, ReconcilerBuilder, Watch,
    k8s_openapi::api::core::v1::{ConfigMap, Node, Secret},
};
use fleetwatch_tests::{manager, synced};
use futures::{FutureExt, channel::mpsc};
use kube::{Api, api::Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use testkit::within;
use tokio::time::{Instant, sleep};

use crate::fake::{create_map, maps};

const SECOND: Duration = Duration::from_secs(1);
const DONE: Result<Action, Infallible> = Ok(Action::done());

struct Fleet {
    registry: ClusterRegistry,
    maps: Informer,
    log: Log,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    /// Lets a minute pass, and takes what has been noted, sorted.
    async fn take(&self) -> Vec<String> {
        sleep(SECOND * 60).await;
        let mut lines = std::mem::take(&mut *self.0.lock());
        lines.sort();
        lines
    }
}

impl Fleet {
    fn new() -> Self {
        let registry = ClusterRegistry::default();
        let maps = Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>());
        Self { registry, maps, log: Log::default() }
    }

    async fn join(&self, name: &str, maps: &[&str]) -> FakeCluster {
        let cluster = FakeCluster::new();
        for map in maps {
            create_map(&cluster, map).await;
        }
        self.registry.insert(cluster.member(name));
        cluster
    }

    fn informer(&self, watch: Watch) -> Informer {
        Federation::new(self.registry.clone()).informer(watch)
    }

    fn builder(&self) -> ReconcilerBuilder {
        Reconciler::builder(&self.maps)
    }

    /// Notes each run, with what it finds.
    fn start(&self, builder: ReconcilerBuilder) -> Reconciler {
        let (maps, log) = (self.maps.clone(), self.log.clone());
        builder.start(move |key| {
            let found = match maps.get(&key) {
                Lookup::Found(_) => "found",
                Lookup::Absent => "absent",
                _ => "unknown",
            };
            log.note(format!("{}/{} {found}", key.cluster(), key.name()));
            async { DONE }
        })
    }
}

fn key(cluster: &str, name: &str) -> Key {
    Key::new(cluster, GroupResource::of::<ConfigMap>(), name).within("default")
}

fn secrets(cluster: &FakeCluster) -> Api<Secret> {
    Api::default_namespaced(cluster.client())
}

async fn create_secret(cluster: &FakeCluster, metadata: Value) {
    let secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    secrets(cluster).create(&Default::default(), &secret).await.unwrap();
}

async fn patch_secret(cluster: &FakeCluster, name: &str, metadata: Value) {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    secrets(cluster).patch(name, &Default::default(), &patch).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn events_streams_and_enqueue_all_trigger_runs() {
    let (fleet, (sender, keys)) = (Fleet::new(), mpsc::unbounded());
    let one = fleet.join("one", &["a", "b"]).await;
    let reconciler = fleet.start(fleet.builder().keys(keys));
    assert_eq!(fleet.log.take().await, ["one/a found", "one/b found"]);

    maps(&one).delete("a", &Default::default()).await.unwrap();
    sender.unbounded_send(key("one", "b")).unwrap();
    drop(sender);
    for key in [key("one", "c"), key("one", "c"), key("elsewhere", "a")] {
        reconciler.enqueue(key);
    }
    assert_eq!(fleet.log.take().await, ["one/a absent", "one/b found", "one/c absent"]);
}

#[tokio::test(start_paused = true)]
async fn a_resync_triggers_every_object() {
    let fleet = Fleet::new();
    fleet.join("one", &["a"]).await;
    let _reconciler = fleet.start(fleet.builder().resync(SECOND * 25));
    assert_eq!(fleet.log.take().await, ["one/a found"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_key_waits_for_its_source_and_for_its_first_sync() {
    let (fleet, one) = (Fleet::new(), FakeCluster::new());
    let source = fleet.registry.source("inventory");
    let reconciler = fleet.start(fleet.builder());
    reconciler.enqueue(key("one", "a"));
    reconciler.enqueue(key("never", "a"));
    assert_eq!(fleet.log.take().await, [""; 0]);

    one.set_reachable(false);
    source.insert(one.member("one"));
    source.mark_loaded();
    fleet.join("two", &["b"]).await;
    assert_eq!(fleet.log.take().await, ["two/b found"]);

    one.set_reachable(true);
    assert_eq!(fleet.log.take().await, ["one/a absent"]);
    assert_eq!(reconciler.stats().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_ran_during_an_outage_runs_again_after_it() {
    let fleet = Fleet::new();
    let one = fleet.join("one", &["a"]).await;
    let reconciler = fleet.start(fleet.builder());
    fleet.log.take().await;
    one.set_reachable(false);
    fleet.log.take().await;

    reconciler.enqueue(key("one", "a"));
    reconciler.enqueue(key("one", "b"));
    assert_eq!(fleet.log.take().await, ["one/a found", "one/b unknown"]);
    assert_eq!(fleet.log.take().await, [""; 0]);
    one.set_reachable(true);
    sleep(SECOND * 10).await;
    assert_eq!(*fleet.log.0.lock(), ["one/b absent"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_and_a_panic_back_off_and_a_run_can_ask_for_another() {
    let fleet = Fleet::new();
    fleet.join("one", &["a"]).await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let own = Arc::clone(&times);
    let reconciler = fleet.builder().backoff(SECOND * 4, SECOND * 100).start(move |_| {
        own.lock().push(Instant::now());
        let run = own.lock().len();
        assert_ne!(run, 2, "a panic before the future is made");
        async move {
            match run {
                1 => Err("an error"),
                3 => panic!("a panic in the future"),
                4 => Ok(Action::requeue(SECOND * 50)),
                _ => Ok(Action::done()),
            }
        }
    });
    sleep(SECOND * 1000).await;
    let pauses: Vec<_> = times.lock().windows(2).map(|at| (at[1] - at[0]).as_secs()).collect();
    assert!(matches!(pauses[..], [3..=4, 6..=8, 12..=16, 50]), "{pauses:?}");
    assert_eq!((reconciler.stats().runs, reconciler.stats().failures), (5, 3));
}

#[tokio::test(start_paused = true)]
async fn a_departed_clusters_keys_are_dropped_without_a_run() {
    let fleet = Fleet::new();
    fleet.join("one", &["a", "b", "c"]).await;
    fleet.join("two", &["a"]).await;
    let log = fleet.log.clone();
    let reconciler = fleet.builder().backoff(SECOND * 40, SECOND * 40).start(move |key| {
        log.note(key.cluster());
        async { Err::<Action, _>("always") }
    });
    assert!(fleet.log.take().await.contains(&"one".into()));
    fleet.registry.remove("one");
    sleep(SECOND / 100).await;
    assert_eq!(reconciler.stats().waiting, 1);
    let mut after = fleet.log.take().await;
    after.dedup();
    assert_eq!(after, ["two"]);
}

#[tokio::test]
async fn objects_that_go_with_their_definition_are_reconciled() {
    let cluster = testkit::local(testkit::STREAMING).await;
    let (namespace, crd) = (cluster.namespace().await, cluster.crd().await);
    for name in ["a", "b"] {
        cluster.apply(crd.object(&namespace, name, json!({}))).await;
    }
    let widgets = manager(cluster.kubeconfig()).informer(crd.name().parse().unwrap());
    let found = Arc::new(Mutex::new(BTreeMap::new()));
    let own = Arc::clone(&found);
    let _reconciler = Reconciler::builder(&widgets).start(move |key| {
        own.lock().insert(key.name().to_owned(), widgets.get(&key).found().is_some());
        async { DONE }
    });
    let last_runs = async || found.lock().values().copied().collect::<Vec<_>>();
    testkit::eventually_eq("the first runs", [true; 2], last_runs).await;
    crd.remove().await;
    testkit::eventually_eq("the last runs", [false; 2], last_runs).await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_clusters_objects_are_not_taken_for_deleted() {
    let fleet = Fleet::new();
    fleet.join("one", &["a", "b"]).await;
    let _reconciler = fleet.start(fleet.builder());
    fleet.log.take().await;
    fleet.join("one", &["b", "c"]).await;
    assert_eq!(fleet.log.take().await, ["one/b found", "one/c found"]);
}

#[tokio::test(start_paused = true)]
async fn owner_references_trigger_old_and_new_owners() {
    let fleet = Fleet::new();
    let one = fleet.join("one", &["a", "b", "c"]).await;
    let owned = fleet.informer(Watch::of::<Secret>().metadata_only());
    let _reconciler = fleet.start(fleet.builder().owns(&owned));
    fleet.log.take().await;

    let owner =
        |api, kind, name| json!({"apiVersion": api, "kind": kind, "name": name, "uid": "1"});
    let owners = [
        owner("v1", "ConfigMap", "a"),
        owner("v1", "Pod", "c"),
        owner("example.com/v1", "ConfigMap", "c"),
    ];
    create_secret(&one, json!({"name": "s", "ownerReferences": owners})).await;
    assert_eq!(fleet.log.take().await, ["one/a found"]);
    patch_secret(&one, "s", json!({"ownerReferences": [owner("v1", "ConfigMap", "b")]})).await;
    assert_eq!(fleet.log.take().await, ["one/a found", "one/b found"]);
    secrets(&one).delete("s", &Default::default()).await.unwrap();
    assert_eq!(fleet.log.take().await, ["one/b found"]);

    one.set_reachable(false);
    fleet.log.take().await;
    one.set_reachable(true);
    assert_eq!(fleet.log.take().await, ["one/a found", "one/b found", "one/c found"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_owner_has_a_key_without_a_namespace() {
    let fleet = Fleet::new();
    let one = fleet.join("one", &[]).await;
    let (nodes, log) = (fleet.informer(Watch::of::<Node>()), fleet.log.clone());
    let owned = fleet.informer(Watch::of::<Secret>());
    let _reconciler = Reconciler::builder(&nodes).owns(&owned).start(move |key| {
        log.note(key.to_string());
        async { DONE }
    });
    fleet.log.take().await;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"});
    create_secret(&one, json!({"name": "s", "ownerReferences": [owner]})).await;
    assert_eq!(fleet.log.take().await, ["one/nodes/n"]);
}

#[tokio::test(start_paused = true)]
async fn a_members_objects_and_states_trigger_a_hubs_keys() {
    let (hub, members) = (Fleet::new(), Fleet::new());
    hub.join("hub", &["a", "b", "one"]).await;
    let one = members.join("one", &[]).await;
    let secrets = members.informer(Watch::of::<Secret>());
    let builder = hub
        .builder()
        .related(&secrets, |secret| [key("hub", secret.label("for").expect("a label"))])
        .related_states(&secrets, |cache| [key("hub", cache.cluster())]);
    let _reconciler = hub.start(builder);
    hub.log.take().await;

    create_secret(&one, json!({"name": "panics"})).await;
    create_secret(&one, json!({"name": "s", "labels": {"for": "a"}})).await;
    assert_eq!(hub.log.take().await, ["hub/a found"]);
    patch_secret(&one, "s", json!({"labels": {"for": "b"}})).await;
    assert_eq!(hub.log.take().await, ["hub/a found", "hub/b found"]);
    one.set_reachable(false);
    assert!(hub.log.take().await.contains(&"hub/one found".into()));

    // The hub's keys do not leave with the member that triggered them.
    members.registry.remove("one");
    assert_eq!(hub.log.take().await, ["hub/b found", "hub/one found"]);
}

/// How long 100 keys of a healthy cluster take, each 10 ms, when they come after `delay` and the
/// sick clusters have 1,000 keys each.
async fn time_beside(sick: usize, sick_run: Duration, delay: Duration) -> Duration {
    let fleet = Fleet::new();
    let names: Vec<_> = (0..sick).map(|n| format!("sick-{n}")).collect();
    for name in names.iter().map(String::as_str).chain(["well"]) {
        fleet.join(name, &[]).await;
    }
    synced(&fleet.maps).await;
    let (sender, mut finished) = tokio::sync::mpsc::unbounded_channel();
    let reconciler = fleet.builder().concurrency(8, 4).start(move |key| {
        let sender = sender.clone();
        async move {
            if key.cluster() != "well" {
                sleep(sick_run).await;
                return Ok::<_, Infallible>(Action::requeue(Duration::ZERO));
            }
            sleep(SECOND / 100).await;
            sender.send(()).unwrap();
            DONE
        }
    });
    for name in &names {
        (0..1000).for_each(|n| reconciler.enqueue(key(name, &n.to_string())));
    }
    sleep(delay).await;
    let start = Instant::now();
    (0..100).for_each(|n| reconciler.enqueue(key("well", &n.to_string())));
    for _ in 0..100 {
        within("the healthy cluster's runs", finished.recv()).await;
        let stats = reconciler.stats();
        assert!(stats.running - stats.stalled <= 8 && stats.running <= 4 * (sick + 1), "{stats:?}");
    }
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn one_hanging_cluster_delays_no_other() {
    assert!(time_beside(1, Duration::MAX, SECOND).await < SECOND / 2);
}

#[tokio::test(start_paused = true)]
async fn more_hanging_clusters_than_slots_starve_no_other() {
    assert!(time_beside(12, Duration::MAX, SECOND).await < SECOND * 20);
    assert!(time_beside(12, Duration::MAX, SECOND * 21).await < SECOND / 2);
}

#[tokio::test(start_paused = true)]
async fn a_run_stalls_after_the_time_that_is_set() {
    for (time, stalled) in [(SECOND, 1), (Duration::MAX, 0)] {
        let fleet = Fleet::new();
        fleet.join("one", &["a"]).await;
        let reconciler =
            fleet.builder().stall_after(time).start(|_| pending::<()>().map(|()| DONE));
        synced(&fleet.maps).await;
        sleep(SECOND * if stalled == 1 { 2 } else { 60 }).await;
        let stats = reconciler.stats();
        assert_eq!((stats.running, stats.stalled), (1, stalled));
    }
}

#[tokio::test(start_paused = true)]
async fn flooding_clusters_starve_no_other() {
    assert!(time_beside(1, SECOND / 100, SECOND).await < SECOND / 2);
    assert!(time_beside(12, SECOND / 100, SECOND).await < SECOND * 2);
}

#[tokio::test]
async fn a_stream_that_is_always_ready_starves_nothing() {
    let fleet = Fleet::new();
    fleet.join("one", &[]).await;
    let flood = futures::stream::repeat(key("one", "again"));
    let _reconciler = fleet.start(fleet.builder().keys(flood));
    fleet.join("two", &["a"]).await;
    let has = |line: &str| fleet.log.0.lock().iter().any(|own| own == line);
    let both = async || has("one/again absent") && has("two/a found");
    testkit::eventually_eq("runs in both clusters", true, both).await;
}

/// One run at a time, of 100 s each.
fn start_slow(fleet: &Fleet) -> Reconciler {
    let log = fleet.log.clone();
    fleet.builder().concurrency(1, 1).start(move |_| {
        log.note("began");
        let log = log.clone();
        sleep(SECOND * 100).map(move |()| log.note("ended")).map(|()| DONE)
    })
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_runs_in_progress_and_starts_no_more() {
    let fleet = Fleet::new();
    fleet.join("one", &["a", "b"]).await;
    let reconciler = start_slow(&fleet);
    assert_eq!(fleet.log.take().await, ["began"]);
    reconciler.stop().await;
    assert_eq!(*fleet.log.0.lock(), ["ended"]);
    reconciler.enqueue(key("one", "a"));
    assert_eq!(fleet.log.take().await, ["ended"]);
    assert_eq!(reconciler.stats().queued, 0);

    let member = fleet.registry.get("one").unwrap();
    drop(fleet.maps);
    assert!(member.report().caches().is_empty(), "the cache outlives its last user");
}

#[tokio::test(start_paused = true)]
async fn stopping_the_registry_is_a_shutdown() {
    let fleet = Fleet::new();
    fleet.join("one", &["a", "b"]).await;
    let reconciler = start_slow(&fleet);
    fleet.log.take().await;
    fleet.registry.stop().await;
    within("the end", reconciler.stopped()).await;
    assert_eq!(fleet.log.take().await, ["ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_drop_cancels_the_runs() {
    let (fleet, held) = (Fleet::new(), Arc::new(()));
    fleet.join("one", &["a"]).await;
    let own = Arc::clone(&held);
    let reconciler = fleet.builder().start(move |_| {
        let own = Arc::clone(&own);
        pending::<()>().map(move |()| drop(own)).map(|()| DONE)
    });
    sleep(SECOND).await;
    assert_eq!(Arc::strong_count(&held), 3);
    let stopped = reconciler.stopped();
    drop(reconciler);
    within("the end", stopped).await;
    sleep(SECOND).await;
    assert_eq!(Arc::strong_count(&held), 1);
}
