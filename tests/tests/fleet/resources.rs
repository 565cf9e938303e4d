//! Resources that come, go and change.

use std::time::Duration;

use fleetwatch::{
    CacheState, ClusterRegistry, Federation, GroupResource, Informer, InformerManager, Lookup,
    Query, Reason, Wait, Watch,
    kube::core::{GroupVersionKind, GroupVersionResource},
};
use fleetwatch_tests::{Recorder, manager, member, quick, state_of, synced};
use futures::StreamExt;
use serde_json::{Value, json};
use testkit::{ControlPlane, Crd, PAGED, PATIENCE, Rule, STREAMING, eventually_eq, within};

const NOT_SERVED: [(CacheState, Option<Reason>); 1] =
    [(CacheState::Unavailable, Some(Reason::NotServed))];

fn widgets(group: &str) -> Watch {
    Watch::new(GroupResource::new(group, "widgets"))
}

/// The first version is the stored one.
fn with_versions(group: &str, versions: &[(&str, bool)]) -> Value {
    let mut definition = Crd::widgets(group);
    let template = definition["spec"]["versions"][0].clone();
    let version = |(at, (name, served)): (usize, &(&str, bool))| {
        let mut version = template.clone();
        (version["name"], version["served"], version["storage"]) =
            (json!(name), json!(served), json!(at == 0));
        version
    };
    definition["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
    definition
}

/// One that learns of a new CRD by watching, or not at all.
fn without_polling(kubeconfig: &testkit::Kubeconfig) -> InformerManager {
    InformerManager::new(
        member("one", kubeconfig),
        quick().discovery_interval(Duration::from_hours(1)),
    )
}

fn api_versions(informer: &Informer) -> Vec<String> {
    let version = |object: fleetwatch::Object| object.field("/apiVersion").unwrap().unwrap();
    informer.snapshot(&Query::all()).into_iter().map(version).collect()
}

#[tokio::test]
async fn a_watch_waits_for_its_definition_and_ends_with_it() {
    for index in [PAGED, STREAMING] {
        let cluster = testkit::local(index).await;
        let (namespace, group) = (cluster.namespace().await, Crd::unique_group());
        let informer = without_polling(cluster.kubeconfig()).informer(widgets(&group));
        let heard = Recorder::of(informer.events());
        assert!(informer.wait_synced(Wait::settled().timeout(PATIENCE)).await.is_settled());
        assert_eq!(state_of(&informer, "one"), NOT_SERVED);

        for _ in 0..2 {
            let crd = cluster.install_crd(Crd::widgets(&group)).await;
            cluster.apply(crd.object(namespace.name(), "w", json!({}))).await;
            heard.heard("Added one/w").await;
            crd.remove().await;
            eventually_eq("the watch to be pending", NOT_SERVED, async || {
                state_of(&informer, "one")
            })
            .await;
            assert!(informer.report().caches()[0].resource().is_none());
            eventually_eq("no objects", 0, async || heard.mirror().objects().len()).await;
            heard.clear();
        }
    }
}

#[tokio::test]
async fn a_new_definition_is_found_without_the_right_to_watch_definitions() {
    let cluster = testkit::shared(PAGED).await;
    let (user, group) = (cluster.user().await, Crd::unique_group());
    let _grant = user.grant(Rule::read(&group, "widgets")).await;
    let informer = manager(user.kubeconfig()).informer(widgets(&group));
    eventually_eq("the watch to be pending", NOT_SERVED, async || state_of(&informer, "one")).await;
    let _crd = cluster.install_crd(Crd::widgets(&group)).await;
    synced(&informer).await;
}

#[tokio::test]
async fn a_watch_without_a_version_follows_the_preferred_one_without_a_gap() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, group) = (cluster.namespace().await, Crd::unique_group());
    let crd = cluster.install_crd(with_versions(&group, &[("v1", true)])).await;
    cluster.apply(crd.object(namespace.name(), "w", json!({}))).await;
    let manager = without_polling(cluster.kubeconfig());
    let any = manager.informer(widgets(&group));
    let pinned = manager.informer(Watch::new(GroupVersionResource::gvr(&group, "v1", "widgets")));
    tokio::join!(synced(&any), synced(&pinned));
    assert_eq!(manager.report().caches().len(), 1);
    let (heard, heard_pinned) = (Recorder::of(any.events()), Recorder::of(pinned.events()));

    cluster.apply(with_versions(&group, &[("v1", true), ("v2", true)])).await;
    heard.heard("one Detached").await;
    assert_eq!(heard.changes(), ["Added one/w", "Updated one/w"]);
    assert_eq!(
        (api_versions(&any), api_versions(&pinned)),
        (vec![format!("{group}/v2")], vec![format!("{group}/v1")])
    );

    cluster.apply(with_versions(&group, &[("v1", false), ("v2", true)])).await;
    heard_pinned.heard("Unwatched one/w").await;
    eventually_eq("the pinned watch to be pending", NOT_SERVED, async || state_of(&pinned, "one"))
        .await;
    let message = pinned.report().caches()[0].error().unwrap().to_string();
    assert!(message.ends_with(&format!("did you mean widgets.v2.{group}?")), "{message}");
    assert!(matches!(pinned.find("one", Some(namespace.name()), "w"), Lookup::Unknown(_)));

    cluster.apply(with_versions(&group, &[("v1", true), ("v2", false)])).await;
    eventually_eq("the older version", [format!("{group}/v1")], async || api_versions(&any)).await;
    assert!(heard.changes()[1..].iter().all(|line| line == "Updated one/w"), "{:?}", heard.lines());
}

#[tokio::test]
async fn a_definition_that_returns_with_another_kind_is_followed() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, crd) = (cluster.namespace().await, cluster.crd().await);
    let informer = without_polling(cluster.kubeconfig()).informer(widgets(crd.group()));
    synced(&informer).await;
    let mut definition = crd.definition().clone();
    definition["spec"]["names"]["kind"] = json!("Gadget");
    crd.remove().await;
    let crd = cluster.install_crd(definition).await;
    cluster.apply(crd.object(namespace.name(), "w", json!({}))).await;
    let kind = async || {
        let found = informer.find("one", Some(namespace.name()), "w").found();
        found.map(|object| object.resource().kind().to_owned())
    };
    eventually_eq("the new kind", Some("Gadget".to_owned()), kind).await;
}

#[tokio::test]
async fn members_may_serve_different_versions() {
    let (first, second) = tokio::join!(testkit::shared(PAGED), testkit::shared(STREAMING));
    let group = Crd::unique_group();
    let _crds = tokio::join!(
        first.install_crd(with_versions(&group, &[("v1", true)])),
        second.install_crd(with_versions(&group, &[("v2", true)])),
    );
    let registry = ClusterRegistry::new(quick());
    registry.insert(member("a", first.kubeconfig()));
    registry.insert(member("b", second.kubeconfig()));
    let informer =
        Federation::new(registry).informer(Watch::new(GroupVersionKind::gvk(&group, "", "Widget")));
    synced(&informer).await;
    let report = informer.report();
    let versions: Vec<_> =
        report.caches().iter().map(|c| c.resource().unwrap().version()).collect();
    assert_eq!(versions, ["v1", "v2"]);
}

#[tokio::test]
async fn discovery_maps_both_ways_and_announces_changes() {
    let cluster = testkit::shared(PAGED).await;
    let manager = without_polling(cluster.kubeconfig());
    let mut changes = manager.discovery_changes();
    let discovery = within("discovery", changes.next()).await.unwrap();
    assert!(discovery.kubernetes_version().unwrap().starts_with("v1."));
    let (gvk, gvr) = (
        GroupVersionKind::gvk("networking.k8s.io", "v1", "Ingress"),
        GroupVersionResource::gvr("networking.k8s.io", "v1", "ingresses"),
    );
    assert_eq!(discovery.resolve(&gvk.clone().into()).unwrap().gvr(), gvr);
    assert_eq!(discovery.resolve(&gvr.into()).unwrap().gvk(), gvk);

    let crd = cluster.crd().await;
    let name = crd.name().parse().unwrap();
    within(
        "the new resource",
        changes.any(|discovery| std::future::ready(discovery.resolve(&name).is_ok())),
    )
    .await;

    let reviews = manager.informer("tokenreviews".parse().unwrap());
    let report = reviews.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    assert!(report.to_string().ends_with("cannot be listed and watched"), "{report}");
}

#[tokio::test]
async fn more_informers_cost_only_their_own_lists() {
    let cluster = testkit::local(STREAMING).await;
    let user = cluster.user().await;
    let _grant = user.grant(Rule::everything()).await;
    let hour = Duration::from_hours(1);
    let options = quick().discovery_interval(hour).ping_interval(hour);
    let manager = InformerManager::new(member("one", user.kubeconfig()), options);
    manager.discover().await.unwrap();
    let requests = cluster.requests().user(user.name());
    let before = requests.count();
    let informers =
        ["svc", "deploy", "sts", "ds", "job"].map(|name| manager.informer(name.parse().unwrap()));
    assert!(manager.wait_synced(Wait::synced().timeout(PATIENCE)).await.is_synced());
    assert_eq!(requests.count() - before, informers.len());
}

#[tokio::test]
async fn a_broken_webhook_or_api_service_affects_only_its_own_resources() {
    let (cluster, nobody) = (ControlPlane::start().await, testkit::Port::reserve().unwrap());
    let (namespace, group) = (cluster.namespace().await, Crd::unique_group());
    let broken = cluster.install_crd(with_versions(&group, &[("v1", true)])).await;
    cluster.apply(broken.object(namespace.name(), "w", json!({}))).await;
    let mut definition = with_versions(&group, &[("v1", true), ("v2", true)]);
    let config = json!({"url": format!("https://{}/convert", nobody.address())});
    definition["spec"]["conversion"] = json!({
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config},
    });
    cluster.apply(definition).await;
    let service = json!({"namespace": namespace.name(), "name": "absent"});
    cluster
        .apply(json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1.absent.example.com"},
            "spec": {
                "group": "absent.example.com", "version": "v1", "service": service,
                "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
            },
        }))
        .await;
    let healthy = cluster.crd().await;

    let manager = manager(cluster.kubeconfig());
    let converted =
        manager.informer(Watch::new(GroupVersionResource::gvr(&group, "v2", "widgets")));
    let aggregated = manager.informer(widgets("absent.example.com"));
    synced(&manager.informer(widgets(healthy.group()))).await;
    synced(&manager.informer("pods".parse().unwrap())).await;
    let failing = [(CacheState::Unavailable, Some(Reason::ServerError))];
    eventually_eq("the API service's failure", failing, async || state_of(&aggregated, "one"))
        .await;
    let has_failed =
        async || converted.report().caches().iter().any(|c| c.resource().and(c.error()).is_some());
    eventually_eq("the webhook's failure", true, has_failed).await;
    assert!(manager.health().is_ready());
}
