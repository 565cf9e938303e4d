//! `Fetcher`: on a real server, and on a `FakeCluster` where time has to pass.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use fleetwatch::{
    Change, ClusterRegistry, Connection, FakeCluster, Fetched, Fetcher, GroupResource,
    InformerManager, Member, Options, Reason, ResourceName, k8s_openapi::api::core::v1::ConfigMap,
};
use fleetwatch_tests::manager;
use futures::{FutureExt, future::join_all};
use kube::{api::Patch, client::Body};
use serde_json::json;
use testkit::{Rule, STREAMING, eventually, eventually_eq, within};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::{sleep, timeout},
};

use crate::fake::{create_map, maps};

const TTL: Duration = Duration::from_mins(10);
const LATENCY: Duration = Duration::from_secs(1);

/// The ConfigMap `a` of a fake cluster, where each GET of it is counted and takes a second.
struct Slow {
    cluster: FakeCluster,
    manager: InformerManager,
    fetcher: Fetcher,
    gets: Arc<AtomicUsize>,
}

impl Slow {
    async fn new(ttl: Duration) -> Self {
        let (cluster, gets) = (FakeCluster::new(), Arc::new(AtomicUsize::new(0)));
        create_map(&cluster, "a").await;
        let (client, counter) = (cluster.connection().client(), Arc::clone(&gets));
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (client, counter) = (client.clone(), Arc::clone(&counter));
            async move {
                if request.uri().path().ends_with("/configmaps/a") {
                    counter.fetch_add(1, Relaxed);
                    sleep(LATENCY).await;
                }
                client.send(request).await
            }
        });
        let connection = Connection::from_client(kube::Client::new(service, "default"));
        let manager = InformerManager::new(Member::new("one", connection), Options::default());
        let fetcher = manager.fetcher(ResourceName::of::<ConfigMap>(), Some("default"), "a", ttl);
        Self { cluster, manager, fetcher, gets }
    }

    async fn set(&self, value: &str) {
        let patch = Patch::Merge(json!({"data": {"value": value}}));
        maps(&self.cluster).patch("a", &Default::default(), &patch).await.unwrap();
    }

    fn gets(&self) -> usize {
        self.gets.load(Relaxed)
    }
}

fn value(fetched: &Fetched) -> String {
    fetched.object().unwrap().field("/data/value").unwrap().unwrap_or_default()
}

/// Registers a notifier of each kind.
fn listen(fetcher: &Fetcher) -> [UnboundedReceiver<Change>; 2] {
    let ((spec, specs), (status, statuses)) = (unbounded_channel(), unbounded_channel());
    let forward = |to: tokio::sync::mpsc::UnboundedSender<Change>| {
        move |change| std::future::ready(to.send(change)).map(drop)
    };
    fetcher.on_spec_change("spec", forward(spec)).unwrap();
    fetcher.on_status_change("status", forward(status)).unwrap();
    [specs, statuses]
}

#[tokio::test]
async fn each_notifier_hears_of_its_own_part_and_only_if_that_changed() {
    let cluster = testkit::local(STREAMING).await;
    let (namespace, crd) = (cluster.namespace().await, cluster.crd().await);
    let widget = cluster.apply(crd.object(&namespace, "a", json!({"size": 1}))).await;
    let resource = GroupResource::new(crd.group(), "widgets");
    let fetcher =
        manager(cluster.kubeconfig()).fetcher(resource, Some(&namespace), "a", Duration::ZERO);
    let [mut specs, mut statuses] = listen(&fetcher);
    let version = |object: Option<&fleetwatch::Object>| object.map(|o| o.resource_version().into());
    // A call that should not have been made would come first, and have another version.
    let refresh = async |told: &mut UnboundedReceiver<Change>| {
        let now: Option<String> = version(fetcher.get().await.unwrap().object());
        let change = within("a notifier", told.recv()).await.unwrap();
        assert_eq!(version(change.new.as_ref()), now);
        fetcher.get().await.unwrap();
        change
    };

    assert!(refresh(&mut specs).await.old.is_none());
    cluster.patch_status(&widget, json!({"ready": true})).await;
    let change = refresh(&mut statuses).await;
    assert_eq!(change.old.unwrap().field::<bool>("/status/ready").unwrap(), None);
    cluster.patch(&widget, json!({"spec": {"size": 2}})).await;
    refresh(&mut specs).await;
    cluster.patch(&widget, json!({"metadata": {"labels": {"app": "web"}}})).await;
    refresh(&mut specs).await;
    cluster.delete(&widget).await;
    assert!(refresh(&mut specs).await.new.is_none());
    assert!(within("a notifier", statuses.recv()).await.unwrap().new.is_none());

    drop(fetcher);
    assert!(within("the end", specs.recv()).await.is_none());
    assert!(within("the end", statuses.recv()).await.is_none());
}

#[tokio::test]
async fn a_generation_that_the_status_moved_is_no_change_of_the_spec() {
    let cluster = testkit::local(STREAMING).await;
    let mut definition = testkit::Crd::widgets(&testkit::Crd::unique_group());
    definition["spec"]["versions"][0]["subresources"] = json!({});
    let (namespace, crd) = (cluster.namespace().await, cluster.install_crd(definition).await);
    let widget = cluster.apply(crd.object(&namespace, "a", json!({}))).await;
    let resource = GroupResource::new(crd.group(), "widgets");
    let fetcher =
        manager(cluster.kubeconfig()).fetcher(resource, Some(&namespace), "a", Duration::ZERO);
    fetcher.get().await.unwrap();
    let [mut specs, mut statuses] = listen(&fetcher);

    for (part, told, generation) in [("status", &mut statuses, 2), ("spec", &mut specs, 3)] {
        cluster.patch(&widget, json!({part: {"size": 1}})).await;
        fetcher.get().await.unwrap();
        let new = within("a notifier", told.recv()).await.unwrap().new.unwrap();
        assert_eq!(new.field("/metadata/generation").unwrap(), Some(generation));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_good_value_does_not_outlive_its_cluster() {
    let (registry, old, new) = (ClusterRegistry::default(), FakeCluster::new(), FakeCluster::new());
    create_map(&old, "a").await;
    registry.insert(old.member("one"));
    let maps = ResourceName::of::<ConfigMap>();
    let fetcher = registry.get("one").unwrap().fetcher(maps, Some("default"), "a", TTL);
    assert!(fetcher.get().await.unwrap().object().is_some());

    registry.insert(new.member("one"));
    sleep(TTL).await;
    new.set_reachable(false);
    assert_eq!(fetcher.get().await.unwrap_err().reason(), Reason::Unreachable);
}

#[tokio::test(start_paused = true)]
async fn another_cluster_ends_the_ttl() {
    let (registry, old) = (ClusterRegistry::default(), FakeCluster::new());
    create_map(&old, "a").await;
    registry.insert(old.member("one"));
    let maps = ResourceName::of::<ConfigMap>();
    let fetcher = registry.get("one").unwrap().fetcher(maps, Some("default"), "a", Duration::MAX);
    assert!(fetcher.get().await.unwrap().object().is_some());

    registry.insert(FakeCluster::new().member("one"));
    eventually_eq("absence", true, async || fetcher.get().await.unwrap().object().is_none()).await;
}

#[tokio::test]
async fn it_needs_only_the_right_to_get_and_goes_stale_without_it() {
    let cluster = testkit::local(STREAMING).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    cluster.apply(namespace.config_map("a", "1")).await;
    let (manager, maps) = (manager(user.kubeconfig()), ResourceName::of::<ConfigMap>());
    let fetcher = manager.fetcher(maps, Some(&namespace), "a", Duration::ZERO);
    assert_eq!(fetcher.get().await.unwrap_err().reason(), Reason::Forbidden);

    let grant =
        user.grant(Rule::new(&["get"], "", "configmaps").within(&namespace).named("a")).await;
    assert_eq!(value(&fetcher.get().await.unwrap()), "1");
    grant.revoke().await;
    let stale = eventually("staleness", async || fetcher.get().await.unwrap(), Fetched::is_stale);
    let stale = stale.await;
    assert_eq!((value(&stale), stale.error().unwrap().reason()), ("1".into(), Reason::Forbidden));
}

#[tokio::test]
async fn an_object_goes_with_its_resource() {
    let cluster = testkit::local(STREAMING).await;
    let (namespace, crd) = (cluster.namespace().await, cluster.crd().await);
    cluster.apply(crd.object(&namespace, "a", json!({}))).await;
    let resource = GroupResource::new(crd.group(), "widgets");
    let fetcher =
        manager(cluster.kubeconfig()).fetcher(resource, Some(&namespace), "a", Duration::ZERO);
    assert!(fetcher.get().await.unwrap().object().is_some());
    crd.remove().await;
    let view = |fetched: Fetched| (fetched.object().is_some(), fetched.is_stale());
    eventually_eq("absence", (false, false), async || view(fetcher.get().await.unwrap())).await;
}

#[tokio::test(start_paused = true)]
async fn callers_share_one_request_for_the_ttl() {
    let slow = Slow::new(TTL).await;
    assert!(join_all((0..20).map(|_| slow.fetcher.get())).await.iter().all(Result::is_ok));
    slow.set("2").await;
    sleep(TTL - LATENCY).await;
    assert_eq!((value(&slow.fetcher.get().await.unwrap()), slow.gets()), ("".into(), 1));
    sleep(LATENCY).await;
    assert_eq!((value(&slow.fetcher.get().await.unwrap()), slow.gets()), ("2".into(), 2));

    maps(&slow.cluster).delete("a", &Default::default()).await.unwrap();
    sleep(TTL).await;
    for _ in 0..2 {
        let fetched = slow.fetcher.get().await.unwrap();
        assert!(fetched.object().is_none() && !fetched.is_stale());
    }
    assert_eq!(slow.gets(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_ttl_throttles_failures_too() {
    let slow = Slow::new(TTL).await;
    let outcome = async || {
        let stale = slow.fetcher.get().await.map(|fetched| fetched.is_stale());
        stale.map_err(|error| error.reason())
    };
    for during in [Err(Reason::Unreachable), Ok(true)] {
        slow.cluster.set_reachable(false);
        sleep(TTL).await;
        assert_eq!(outcome().await, during);
        slow.cluster.set_reachable(true);
        sleep(TTL / 2).await;
        assert_eq!(outcome().await, during);
        sleep(TTL / 2).await;
        assert_eq!(outcome().await, Ok(false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_harms_no_other() {
    let slow = Slow::new(TTL).await;
    let [mut specs, _] = listen(&slow.fetcher);
    let (first, second) =
        tokio::join!(timeout(LATENCY / 2, slow.fetcher.get()), slow.fetcher.get());
    assert!(first.is_err() && second.is_ok());
    specs.recv().await;

    slow.set("2").await;
    sleep(TTL).await;
    assert!(slow.fetcher.get().now_or_never().is_none());
    within("the abandoned refresh", specs.recv()).await;
    assert_eq!((value(&slow.fetcher.get().await.unwrap()), slow.gets()), ("2".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_notifier_may_call_back_into_the_fetcher() {
    let (slow, (sender, mut told)) = (Slow::new(Duration::ZERO).await, unbounded_channel());
    let fetcher = slow.fetcher.clone();
    let once = move |_| {
        let (fetcher, sender) = (fetcher.clone(), sender.clone());
        async move {
            fetcher.remove_notifier("once").unwrap();
            fetcher.on_status_change("once", async |_| {}).unwrap();
            sender.send(fetcher.get().await).unwrap();
        }
    };
    slow.fetcher.on_spec_change("once", once).unwrap();
    slow.fetcher.get().await.unwrap();
    assert!(within("the call", told.recv()).await.unwrap().is_ok());
    assert!(within("its removal", told.recv()).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_notifier_that_hangs_or_panics_holds_up_nothing() {
    let slow = Slow::new(Duration::ZERO).await;
    slow.fetcher.on_spec_change("hangs", |_| std::future::pending()).unwrap();
    slow.fetcher.on_spec_change("panics", async |_| panic!("on purpose")).unwrap();
    let [mut specs, _] = listen(&slow.fetcher);
    for value in ["1", "2"] {
        slow.set(value).await;
        slow.fetcher.get().await.unwrap();
        within("the sound notifier", specs.recv()).await.unwrap();
    }
    eventually_eq("the panics", 2, async || slow.manager.stats().handler_panics).await;

    within("the stop", slow.manager.stop()).await;
    assert!(specs.recv().await.is_none());
    assert_eq!(slow.fetcher.get().await.unwrap_err().reason(), Reason::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_name_is_registered_once_and_removed_once() {
    let fetcher = Slow::new(TTL).await.fetcher;
    fetcher.on_spec_change("a", async |_| {}).unwrap();
    assert_eq!(fetcher.on_status_change("a", async |_| {}).unwrap_err().reason(), Reason::Conflict);
    fetcher.remove_notifier("a").unwrap();
    assert_eq!(fetcher.remove_notifier("a").unwrap_err().reason(), Reason::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_address_is_an_error_and_not_an_absence() {
    let manager = Slow::new(TTL).await.manager;
    for (resource, namespace, name, reason) in [
        ("configmap", None, "a", Reason::InvalidInput),
        ("configmap", Some("default"), "", Reason::InvalidInput),
        ("configmap", Some("default"), "a/status", Reason::InvalidInput),
        ("configmap", Some(".."), "a", Reason::InvalidInput),
        ("confgmap", Some("default"), "a", Reason::NotServed),
    ] {
        let fetcher =
            manager.fetcher(resource.parse::<ResourceName>().unwrap(), namespace, name, TTL);
        assert_eq!(fetcher.get().await.unwrap_err().reason(), reason, "{namespace:?} {name}");
    }
}
