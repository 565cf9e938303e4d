//! One member's caches on real servers: listing, following, sharing and stopping.

use fleetwatch::{
    CacheState, DeleteCause, Event, InformerManager, Lookup, Query, Reason, Wait, Watch,
    k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap},
    kube::core::GroupVersionKind,
};
use fleetwatch_tests::{Recorder, manager, member, quick, state_of, synced};
use futures::StreamExt;
use serde_json::json;
use testkit::{PAGED, PATIENCE, Rule, STREAMING, eventually_eq, within};

async fn follows_changes(index: usize) -> (usize, usize) {
    let cluster = testkit::local(index).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let _grant = user.grant(Rule::read("", "configmaps").within(namespace.name())).await;
    for name in ["a", "b", "c"] {
        cluster.apply(namespace.config_map(name, "1")).await;
    }
    let manager = InformerManager::new(member("one", user.kubeconfig()), quick().page_size(2));
    let maps = manager.informer(Watch::of::<ConfigMap>().namespace(namespace.name()));
    synced(&maps).await;
    let heard = Recorder::of(maps.events());
    heard.heard("one Synced").await;
    let mut initial = heard.lines();
    initial[..3].sort();
    assert_eq!(initial, ["Added one/a", "Added one/b", "Added one/c", "one Synced"]);

    heard.clear();
    let d = cluster.apply(namespace.config_map("d", "1")).await;
    cluster.apply(namespace.config_map("d", "2")).await;
    cluster.delete(&d).await;
    heard.heard("Deleted one/d").await;
    assert_eq!(heard.lines(), ["Added one/d", "Updated one/d", "Deleted one/d"]);
    assert!(matches!(maps.find("one", Some(namespace.name()), "d"), Lookup::Absent));
    assert!(matches!(maps.find("one", Some("other"), "d"), Lookup::NotWatched));
    let a = maps.find("one", Some(namespace.name()), "a").found().unwrap();
    assert_eq!(a.decode::<ConfigMap>().unwrap().data.unwrap()["value"], "1");

    let requests = cluster.requests().user(user.name()).resource("configmaps");
    (requests.clone().verb("list").count(), requests.verb("watch").open())
}

#[tokio::test]
async fn a_streaming_list_becomes_the_watch() {
    assert_eq!(follows_changes(STREAMING).await, (0, 1));
}

#[tokio::test]
async fn pages_are_read_where_streaming_is_refused() {
    assert_eq!(follows_changes(PAGED).await, (2, 1));
}

#[tokio::test]
async fn ten_handlers_and_three_spellings_make_one_watch() {
    let cluster = testkit::local(STREAMING).await;
    let user = cluster.user().await;
    let _grant = user.grant(Rule::read("apps", "deployments")).await;
    let manager = manager(user.kubeconfig());
    let spellings = [
        Watch::of::<Deployment>(),
        "deploy".parse().unwrap(),
        Watch::new(GroupVersionKind::gvk("apps", "v1", "Deployment")),
    ];
    let informers = spellings.clone().map(|watch| manager.informer(watch));
    let recorders: Vec<_> = (0..10).map(|_| Recorder::default()).collect();
    let registrations: Vec<_> = recorders
        .iter()
        .zip(informers.iter().cycle())
        .map(|(r, i)| i.register(&r.handler()))
        .collect();
    for recorder in &recorders {
        recorder.heard("one Synced").await;
    }
    assert!(spellings.iter().all(|watch| manager.is_synced(watch)));
    let requests = cluster.requests().user(user.name()).resource("deployments");
    assert_eq!((requests.count(), requests.open()), (1, 1));

    drop((informers, registrations));
    eventually_eq("the watch to end", 0, async || requests.open()).await;
    assert!(!manager.is_synced(&spellings[0]));
}

#[tokio::test]
async fn leaving_a_selector_is_not_called_a_deletion() {
    let cluster = testkit::shared(PAGED).await;
    let namespace = cluster.namespace().await;
    let pod = cluster.apply(namespace.pod("web", json!({"app": "web"}))).await;
    let watch = "pods".parse::<Watch>().unwrap().namespace(namespace.name());
    let pods = manager(cluster.kubeconfig()).informer(watch.labels("app=web").unwrap());
    let heard = Recorder::of(pods.events());
    heard.heard("one Synced").await;
    cluster.patch(&pod, json!({"metadata": {"labels": {"app": "other"}}})).await;
    heard.heard("Unmatched one/web").await;
}

#[tokio::test]
async fn a_forbidden_cache_says_so_and_knows_nothing() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let maps =
        manager(user.kubeconfig()).informer(Watch::of::<ConfigMap>().namespace(namespace.name()));
    let report = maps.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    assert!(report.is_settled() && !report.is_synced(), "{report}");
    assert_eq!(state_of(&maps, "one"), [(CacheState::Unavailable, Some(Reason::Forbidden))]);
    assert!(matches!(maps.find("one", Some(namespace.name()), "a"), Lookup::Unknown(_)));

    let _grant = user.grant(Rule::read("", "configmaps").within(namespace.name())).await;
    synced(&maps).await;
}

#[tokio::test]
async fn a_misspelled_resource_gets_a_suggestion() {
    let cluster = testkit::shared(PAGED).await;
    let informer = manager(cluster.kubeconfig()).informer("deploymnets".parse().unwrap());
    let report = informer.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    let error = report.caches()[0].error().unwrap();
    assert!(error.message().ends_with("did you mean deployments.apps?"), "{error}");
}

#[tokio::test]
async fn a_resource_of_a_missing_group_is_not_taken_for_a_misspelling() {
    let cluster = testkit::shared(PAGED).await;
    let discovery = manager(cluster.kubeconfig()).discover().await.unwrap();
    let fault = |name: &str| discovery.resolve(&name.parse().unwrap()).unwrap_err().to_string();
    assert!(!fault("clusters.absent.example.com").contains("did you mean"));
    assert!(fault("deployments.extensions").ends_with("did you mean deployments.apps?"));
}

#[tokio::test]
async fn stopping_unwatches_everything_and_ends_the_stream() {
    let cluster = testkit::shared(PAGED).await;
    let namespace = cluster.namespace().await;
    cluster.apply(namespace.pod("a", json!({}))).await;
    let manager = manager(cluster.kubeconfig());
    let pods = manager.informer("po".parse::<Watch>().unwrap().namespace(namespace.name()));
    synced(&pods).await;
    let (snapshot, events) = pods.subscribe();
    assert_eq!(snapshot.objects().len(), 1);

    manager.stop().await;
    let rest: Vec<_> = within("the stream to end", events.collect()).await;
    assert!(
        matches!(
            rest[..],
            [Event::Deleted { cause: DeleteCause::Unwatched, .. }, Event::Detached(_)]
        ),
        "{rest:?}"
    );
    assert!(pods.snapshot(&Query::all()).objects().is_empty());
    assert!(!pods.wait_synced(Wait::synced()).await.is_synced());
    assert!(manager.client().apiserver_version().await.is_err());
}

#[tokio::test]
async fn a_served_resource_is_never_unavailable_on_its_way_to_synced() {
    let cluster = testkit::shared(PAGED).await;
    let namespace = cluster.namespace().await;
    let manager = manager(cluster.kubeconfig());
    let maps = manager.informer("cm".parse::<Watch>().unwrap().namespace(namespace.name()));
    let heard = Recorder::of(maps.events());
    heard.heard("one Synced").await;
    let lines = heard.lines();
    assert!(!lines.iter().any(|line| line.contains("Unavailable")), "{lines:?}");
}
