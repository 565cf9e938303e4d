//! What subscribers hear: late ones, slow ones, duplicated ones and broken ones.

use std::{sync::Arc, time::Duration};

use fleetwatch::{
    ClusterRegistry, ClusterSelector, Event, Federation, Handler, Informer, InformerManager,
    Object, Watch, k8s_openapi::api::core::v1::ConfigMap,
};
use fleetwatch_tests::{Mirror, Recorder, describe, manager, member, quick, synced};
use futures::{FutureExt, StreamExt};
use testkit::{Cluster, Namespace, PAGED, eventually, eventually_eq, within};
use tokio::sync::Semaphore;

async fn setup() -> (Cluster, Namespace, Watch) {
    let cluster = testkit::shared(PAGED).await;
    let namespace = cluster.namespace().await;
    // A cluster with controllers publishes its CA in every namespace.
    let watch = Watch::of::<ConfigMap>().fields("metadata.name!=kube-root-ca.crt").unwrap();
    let watch = watch.namespace(namespace.name());
    (cluster, namespace, watch)
}

fn value(object: &Object) -> String {
    object.field("/data/value").unwrap().unwrap()
}

/// Two members, `a` and `b`, that are both this cluster.
fn twins(cluster: &Cluster) -> Federation {
    let registry = ClusterRegistry::new(quick());
    ["a", "b"].into_iter().for_each(|name| registry.insert(member(name, cluster.kubeconfig())));
    Federation::new(registry)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn subscribers_that_come_during_writes_see_no_gap_and_no_repeat() {
    let (cluster, namespace, watch) = setup().await;
    let maps = manager(cluster.kubeconfig()).informer(watch);
    cluster.apply(namespace.config_map("counter", "0")).await;
    synced(&maps).await;
    let mut subscribers = Vec::new();
    for count in 1..=20 {
        let write = cluster.apply(namespace.config_map("counter", &count.to_string()));
        tokio::join!(write, async {
            subscribers.push((maps.subscribe(), Recorder::of(maps.events())))
        });
    }
    for ((snapshot, mut events), recorder) in subscribers {
        let mut last: u32 = value(&snapshot.objects()[0]).parse().unwrap();
        while last < 20 {
            let event = within("the next count", events.next()).await.unwrap();
            assert_eq!(value(event.object().unwrap()), (last + 1).to_string());
            last += 1;
        }
        recorder.heard("one Synced").await;
        assert_eq!(recorder.lines()[..2], ["Added one/counter", "one Synced"]);
    }
}

#[tokio::test]
async fn a_stalled_reader_holds_up_no_one_and_gets_merged_events() {
    let (cluster, namespace, watch) = setup().await;
    let manager =
        InformerManager::new(member("one", cluster.kubeconfig()), quick().max_queued_events(2));
    let maps = manager.informer(watch);
    synced(&maps).await;
    let (mut stalled, prompt) = (maps.events(), Recorder::of(maps.events()));
    for count in 0..15 {
        cluster.apply(namespace.config_map("busy", &count.to_string())).await;
        cluster.delete(&cluster.apply(namespace.config_map("brief", "")).await).await;
    }
    cluster.apply(namespace.config_map("last", "")).await;
    prompt.heard("Added one/last").await;
    assert_eq!(manager.stats().queued_events, 3);
    assert!(manager.stats().merged_events > 0);

    let batch = stalled.next_batch().await.unwrap();
    let lines: Vec<_> = batch.iter().map(describe).collect();
    assert_eq!(lines, ["one Synced", "Added one/busy", "Added one/last"]);
    assert_eq!(value(batch[1].object().unwrap()), "14");
    assert_eq!(manager.stats().queued_events, 0);
}

#[tokio::test]
async fn a_handler_that_panics_is_counted_and_gets_the_next_event() {
    let (cluster, namespace, watch) = setup().await;
    let (manager, heard) = (manager(cluster.kubeconfig()), Recorder::default());
    let own = heard.clone();
    let handler = Handler::new(move |event: Event| {
        let (own, name) = (own.clone(), event.object().map(|object| object.name().to_owned()));
        assert_ne!(name.as_deref(), Some("early"), "before the future");
        async move {
            assert_ne!(name.as_deref(), Some("late"), "within the future");
            own.record(event);
        }
    });
    let _registration = manager.informer(watch).register(&handler);
    heard.heard("one Synced").await;
    for name in ["early", "late", "fine"] {
        cluster.apply(namespace.config_map(name, "")).await;
    }
    heard.heard("Added one/fine").await;
    assert_eq!(manager.stats().handler_panics, 2);
}

#[tokio::test]
async fn calls_are_serial_for_one_cluster_and_concurrent_across_clusters() {
    let (cluster, namespace, watch) = setup().await;
    let (heard, gate) = (Recorder::default(), Arc::new(Semaphore::new(0)));
    let (own, own_gate) = (heard.clone(), Arc::clone(&gate));
    let handler = Handler::new(move |event: Event| {
        let (blocks, gate) = (describe(&event) == "Added a/first", Arc::clone(&own_gate));
        own.record(event);
        async move {
            if blocks {
                drop(gate.acquire().await);
            }
        }
    });
    let maps = twins(&cluster).informer(watch);
    synced(&maps).await;
    let (_registration, prompt) = (maps.register(&handler), Recorder::of(maps.events()));
    cluster.apply(namespace.config_map("first", "")).await;
    cluster.apply(namespace.config_map("second", "")).await;
    prompt.heard("Added a/second").await;
    heard.heard("Added a/first").await;
    heard.heard("Added b/second").await;
    assert!(!heard.lines().contains(&"Added a/second".into()));

    gate.add_permits(1);
    heard.heard("Added a/second").await;
}

#[tokio::test]
async fn a_handler_registered_many_times_hears_once_until_its_last_guard_goes() {
    let (cluster, namespace, watch) = setup().await;
    let (fleet, heard) = (twins(&cluster), Recorder::default());
    let (handler, a) = (heard.handler(), fleet.registry().get("a").unwrap());
    let everywhere = fleet.informer(watch.clone());
    let prompt = Recorder::of(everywhere.events());
    assert!(!a.is_registered(&watch, &handler));
    let wide = everywhere.register(&handler);
    let narrow = fleet
        .select(ClusterSelector::names(["a"]))
        .informer(watch.clone())
        .register(&handler.clone());
    let direct = a.informer(watch.clone()).register(&handler);
    assert!(a.is_registered(&watch, &handler) && !a.is_registered(&watch, &heard.handler()));
    cluster.apply(namespace.config_map("x", "1")).await;
    heard.heard("Added a/x").await;
    heard.heard("Added b/x").await;

    heard.clear();
    drop((wide, narrow));
    cluster.apply(namespace.config_map("x", "2")).await;
    heard.heard("Updated a/x").await;
    assert_eq!(heard.changes(), ["Unwatched b/x", "Updated a/x"]);

    heard.clear();
    drop(direct);
    assert!(!a.is_registered(&watch, &handler));
    cluster.apply(namespace.config_map("y", "")).await;
    prompt.heard("Added a/y").await;
    assert_eq!(heard.lines(), [""; 0]);
}

#[tokio::test]
async fn a_detached_handler_lasts_until_it_has_heard_of_the_stop() {
    let (cluster, namespace, watch) = setup().await;
    let (manager, heard, alive) =
        (manager(cluster.kubeconfig()), Recorder::default(), Arc::new(()));
    let held = Arc::clone(&alive);
    let handler = heard.handler().matching(move |_| Arc::strong_count(&held) > 0);
    manager.informer(watch).register(&handler).detach();
    drop(handler);
    cluster.apply(namespace.config_map("x", "")).await;
    heard.heard("Added one/x").await;

    manager.stop().await;
    eventually_eq("the handler to be dropped", 1, async || Arc::strong_count(&alive)).await;
    assert_eq!(heard.changes(), ["Added one/x", "Unwatched one/x"]);
}

#[tokio::test(start_paused = true)]
async fn a_detached_handler_that_hangs_is_dropped_a_minute_after_the_stop() {
    let member = fleetwatch::FakeCluster::new().member("one");
    let manager = fleetwatch::InformerManager::new(member, Default::default());
    let (alive, mut dropped) = tokio::sync::mpsc::channel::<()>(1);
    let handler = Handler::new(move |_| {
        let _held = &alive;
        std::future::pending()
    });
    manager.informer(Watch::of::<ConfigMap>()).register(&handler).detach();
    drop(handler);
    manager.stop().await;
    let stopped = tokio::time::Instant::now();
    dropped.recv().await;
    assert_eq!(stopped.elapsed().as_secs(), 60);
}

#[tokio::test]
async fn detaching_a_handler_again_keeps_nothing_more() {
    let (cluster, namespace, watch) = setup().await;
    let (manager, heard) = (manager(cluster.kubeconfig()), Recorder::default());
    let handler = heard.handler();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for _ in 0..1000 {
        manager.informer(watch.clone()).register(&handler).detach();
    }
    assert!(tasks() < before + 100, "{before} tasks became {}", tasks());

    let other = cluster.namespace().await;
    manager.informer(Watch::of::<ConfigMap>().namespace(other.name())).register(&handler).detach();
    for (namespace, name) in [(&namespace, "x"), (&other, "y")] {
        cluster.apply(namespace.config_map(name, "")).await;
        heard.heard(&format!("Added one/{name}")).await;
    }
}

#[tokio::test]
async fn entering_a_filter_is_an_add_and_leaving_it_a_delete() {
    let (cluster, namespace, watch) = setup().await;
    let maps = manager(cluster.kubeconfig()).informer(watch);
    let is_on = |object: &Object| value(object).starts_with("on");
    let (stream, handler) = (Recorder::of(maps.events().matching(is_on)), Recorder::default());
    let _registration = maps.register(&handler.handler().matching(is_on));
    synced(&maps).await;
    cluster.delete(&cluster.apply(namespace.config_map("never", "off")).await).await;
    for state in ["off", "on", "on again", "off", "off again"] {
        cluster.apply(namespace.config_map("x", state)).await;
    }
    cluster.delete(&cluster.apply(namespace.config_map("x", "on")).await).await;
    for heard in [stream, handler] {
        heard.heard("Deleted one/x").await;
        let expected = ["Added", "Updated", "Unmatched", "Added", "Deleted"];
        assert_eq!(heard.changes(), expected.map(|kind| format!("{kind} one/x")));
    }
}

#[tokio::test]
async fn a_resync_reaches_only_the_subscriber_that_asked() {
    let (cluster, namespace, watch) = setup().await;
    cluster.apply(namespace.config_map("x", "")).await;
    let maps: Informer = manager(cluster.kubeconfig()).informer(watch);
    let period = Duration::from_millis(20);
    let (stream, handler) = (Recorder::of(maps.events().resync(period)), Recorder::default());
    let _registration = maps.register(&handler.handler().resync(period));
    let mut other = maps.events();
    for heard in [stream, handler] {
        eventually("three resyncs", async || heard.changes(), |lines| lines.len() > 3).await;
        assert!(heard.changes()[1..].iter().all(|line| line == "Resync one/x"));
    }
    let (batch, mut mirror) =
        (other.next_batch().now_or_never().flatten().unwrap(), Mirror::default());
    assert!(batch.iter().all(|event| !event.is_resync() && mirror.apply(event).is_ok()));
    assert_eq!(mirror.objects().len(), 1);
}

#[tokio::test]
async fn a_lingering_cache_is_taken_up_again_and_ends_by_itself() {
    let (cluster, _namespace, watch) = setup().await;
    let with_linger =
        |linger| InformerManager::new(member("one", cluster.kubeconfig()), quick().linger(linger));
    let (patient, brief) =
        (with_linger(Duration::from_hours(1)), with_linger(Duration::from_millis(50)));
    synced(&patient.informer(watch.clone())).await;
    assert!(patient.informer(watch.clone()).report().is_synced());

    synced(&brief.informer(watch.clone())).await;
    eventually_eq("the cache to stop", false, async || brief.is_synced(&watch)).await;
}

#[tokio::test(start_paused = true)]
async fn batches_name_their_caches_and_no_event_spans_two() {
    let (fake, registry) = (fleetwatch::FakeCluster::new(), ClusterRegistry::default());
    registry.insert(fake.member("one"));
    let set = fleetwatch::WatchSet::new(Federation::new(registry.clone()));
    let whole =
        Watch::of::<k8s_openapi::api::core::v1::Namespace>().fields("metadata.name=default");
    let (whole, informer) = (whole.unwrap(), set.all());
    let reduced = whole.clone().metadata_only();
    set.declare((), [whole], ClusterSelector::all()).unwrap();
    let warm = Federation::new(registry).informer(reduced.clone());
    synced(&informer).await;
    synced(&warm).await;
    let [old, new] = [&informer, &warm].map(|own| own.report().caches()[0].id().clone());

    let mut batches = informer.batches();
    set.declare((), [reduced], ClusterSelector::all()).unwrap();
    let item = batches.next().await.unwrap();
    let heard = item.iter().map(|batch| {
        (batch.cache().clone(), batch.events().iter().map(describe).collect::<Vec<_>>().join(", "))
    });
    let expected = [
        (old, "Added one/default, one Synced, Unwatched one/default, one Detached".to_owned()),
        (new, "Added one/default, one Synced".to_owned()),
    ];
    assert_eq!(heard.collect::<Vec<_>>(), expected);
}
