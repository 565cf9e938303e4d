//! Watches that are declared and withdrawn at run time.

use fleetwatch::{
    ClusterRegistry, ClusterSelector, Declaration, Federation, GroupResource, Key, Lookup, Reason,
    Wait, Watch, WatchSet, k8s_openapi::api::core::v1::Pod,
};
use fleetwatch_tests::{Recorder, member, quick, synced};
use futures::StreamExt;
use serde_json::json;
use testkit::{Cluster, Namespace, PAGED, PATIENCE, within};

/// The members `a` and `b` are one cluster, with the pod `p`.
struct Scene {
    cluster: Cluster,
    namespace: Namespace,
    fleet: Federation,
}

impl Scene {
    async fn new() -> Self {
        let cluster = testkit::shared(PAGED).await;
        let (namespace, registry) = (cluster.namespace().await, ClusterRegistry::new(quick()));
        cluster.apply(namespace.pod("p", json!({"app": "web"}))).await;
        ["a", "b"].into_iter().for_each(|name| registry.insert(member(name, cluster.kubeconfig())));
        Self { cluster, namespace, fleet: Federation::new(registry) }
    }

    fn watch(&self, resource: &str) -> Watch {
        resource.parse::<Watch>().unwrap().namespace(self.namespace.name())
    }

    fn key(&self, cluster: &str) -> Key {
        Key::new(cluster, GroupResource::of::<Pod>(), "p").within(self.namespace.name())
    }
}

fn only(cluster: &str) -> ClusterSelector {
    ClusterSelector::names([cluster])
}

#[tokio::test]
async fn a_watch_runs_while_any_key_declares_it_and_replays_at_each_change() {
    let scene = Scene::new().await;
    let (set, pods, heard) =
        (WatchSet::new(scene.fleet.clone()), scene.watch("pods"), Recorder::default());
    let _registration = set.all().register(&heard.handler());
    set.declare("first", [pods.clone()], only("a")).unwrap();
    synced(&set.all()).await;
    let own = set.informer(&pods).unwrap();
    let cache = own.report().caches()[0].id().clone();

    set.declare("first", [pods.clone()], only("a")).unwrap();
    set.declare("second", [pods.clone()], only("a")).unwrap();
    set.declare("first", [pods.clone(), scene.watch("services")], only("a")).unwrap();
    assert_eq!((set.len(), set.keys(&pods)), (2, vec!["first", "second"]));
    assert!(set.withdraw(&"first") && !set.withdraw(&"first"));
    assert_eq!(own.report().caches()[0].id(), &cache);
    assert_eq!(set.watches(), std::slice::from_ref(&pods));

    let events = own.events();
    set.withdraw(&"second");
    heard.heard("Unwatched a/p").await;
    assert_eq!(
        heard.changes(),
        ["Added a/p", "Resync a/p", "Resync a/p", "Resync a/p", "Unwatched a/p"]
    );
    assert!(set.is_empty() && !set.contains(&pods) && set.informer(&pods).is_none());
    assert!(matches!(set.all().get(&scene.key("a")), Lookup::NotWatched));
    assert!(!scene.fleet.registry().get("a").unwrap().is_synced(&pods));
    within("the watch's own stream to end", events.count()).await;
}

#[tokio::test]
async fn two_spellings_are_heard_once() {
    let scene = Scene::new().await;
    let set = WatchSet::new(scene.fleet.clone());
    set.declare(1, [scene.watch("pods"), scene.watch("po")], only("a")).unwrap();
    let heard = Recorder::of(set.all().events());
    synced(&set.all()).await;
    scene.cluster.apply(scene.namespace.pod("q", json!({}))).await;
    heard.heard("Added a/q").await;
    assert_eq!(heard.changes(), ["Added a/p", "Added a/q"]);
    assert_eq!(set.resolved(&scene.watch("po"), "a").unwrap().gvk().kind, "Pod");
}

#[tokio::test]
async fn a_changed_selector_never_leaves_a_cached_object_deleted() {
    let scene = Scene::new().await;
    let narrow = scene.watch("pods").labels("app=web").unwrap();
    let (set, elsewhere) =
        (WatchSet::new(scene.fleet.clone()), scene.fleet.informer(narrow.clone()));
    set.declare((), [scene.watch("pods")], only("a")).unwrap();
    tokio::join!(synced(&elsewhere), async { synced(&set.all()).await });
    let heard = Recorder::of(set.all().events());

    set.declare((), [narrow], only("a")).unwrap();
    heard.heard("a Detached").await;
    assert_eq!(heard.changes(), ["Added a/p", "Updated a/p"]);
}

#[tokio::test]
async fn replace_reports_what_started_stopped_and_failed() {
    let scene = Scene::new().await;
    let set = WatchSet::with_groups(scene.fleet.clone(), ["", "apps"]);
    let [pods, services, deployments, jobs] =
        ["pods", "svc", "deploy.apps", "jobs.batch"].map(|r| scene.watch(r));
    let want = |watches: &[&Watch]| Declaration::new(watches.iter().copied().cloned(), only("a"));
    let first = set.replace([("old", want(&[&pods, &services])), ("kept", want(&[&deployments]))]);
    assert_eq!(first.started().len(), 3);
    synced(&set.all()).await;

    let done = set.replace([("new", want(&[&pods])), ("kept", want(&[&services, &jobs]))]);
    assert_eq!((done.started(), done.stopped()), (&[][..], std::slice::from_ref(&services)));
    assert!(matches!(done.failed(), [("kept", error)] if error.reason() == Reason::NotAllowed));
    assert_eq!(
        (set.len(), set.keys(&deployments), set.keys(&pods)),
        (2, vec!["kept"], vec!["new"])
    );
    assert!(set.all().report().is_synced(), "nothing was restarted");

    assert!(set.declare("new", [services.clone(), jobs], only("a")).is_err());
    assert!(set.contains(&pods) && !set.contains(&services));
    assert_eq!(set.replace([("new", want(&[&services]))]).started(), [services]);
}

#[tokio::test]
async fn a_bare_name_cannot_slip_past_the_group_policy() {
    let scene = Scene::new().await;
    let (set, jobs) = (WatchSet::with_groups(scene.fleet.clone(), [""]), scene.watch("jobs"));
    set.declare((), [jobs.clone(), scene.watch("pods")], only("a")).unwrap();
    assert!(set.all().wait_synced(Wait::settled().timeout(PATIENCE)).await.is_settled());
    assert!(
        matches!(&set.failing()[..], [(watch, status)] if *watch == jobs && status.is_not_served())
    );
    assert_eq!(set.resolved(&jobs, "a"), None);
    assert!(matches!(set.all().get(&scene.key("a")), Lookup::Found(_)));
}

#[tokio::test]
async fn an_object_leads_to_the_keys_that_want_it() {
    let scene = Scene::new().await;
    let set = WatchSet::new(scene.fleet.clone());
    set.declare("a only", [scene.watch("pods")], only("a")).unwrap();
    set.declare("both", [scene.watch("po")], ClusterSelector::all()).unwrap();
    set.declare("other", [scene.watch("services")], ClusterSelector::all()).unwrap();
    synced(&set.all()).await;
    assert_eq!(set.keys_for(&scene.key("a")), ["a only", "both"]);
    assert_eq!(set.keys_for(&scene.key("b")), ["both"]);
    assert!(set.keys_for(&scene.key("a").within("default")).is_empty());

    scene.fleet.registry().insert(member("c", scene.cluster.kubeconfig()));
    synced(&set.all()).await;
    assert!(matches!(set.all().get(&scene.key("c")), Lookup::Found(_)));
    drop(set);
    assert!(scene.fleet.members().iter().all(|member| member.report().caches().is_empty()));
}
