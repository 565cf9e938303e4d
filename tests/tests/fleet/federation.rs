//! Members that join, leave, change and clash, and waits that span them.

use std::time::{Duration, SystemTime};

use fleetwatch::{
    CacheState, ClusterRegistry, Connection, Error, Federation, GroupResource, Key, Kubeconfigs,
    Lookup, Member, Query, Reason, Wait, Watch,
    k8s_openapi::api::core::v1::Pod,
    kube::api::{Patch, PatchParams},
};
use fleetwatch_tests::{Recorder, member, quick, state_of, synced};
use futures::{FutureExt, StreamExt};
use serde_json::json;
use testkit::{PAGED, PATIENCE, Rule, STREAMING, eventually, eventually_eq, within};

fn broken(name: &str) -> Member {
    Member::new(name, Connection::unusable(Error::new(Reason::Unreachable, "switched off")))
}

fn messages(registry: &ClusterRegistry) -> Vec<String> {
    registry.problems().iter().map(Error::to_string).collect()
}

#[tokio::test]
async fn joining_relabelling_and_leaving_attach_and_detach() {
    let (first, second) = tokio::join!(testkit::shared(PAGED), testkit::shared(STREAMING));
    let here = first.namespace().await;
    let there = second.namespace_named(here.name()).await;
    first.apply(here.pod("p", json!({}))).await;
    second.apply(there.pod("q", json!({}))).await;
    let registry = ClusterRegistry::new(quick());
    let europe = Federation::new(registry.clone()).select("region=eu".parse().unwrap());
    let pods = europe.informer(Watch::of::<Pod>().namespace(here.name()));
    let heard = Recorder::of(pods.events());
    let in_region = |name, cluster: &testkit::Cluster, region| {
        registry.insert(member(name, cluster.kubeconfig()).labels([("region", region)]));
    };

    in_region("a", &first, "eu");
    in_region("b", &second, "us");
    heard.heard("a Synced").await;
    assert_eq!(europe.members().len(), 1);
    assert!(matches!(pods.find("b", Some(here.name()), "q"), Lookup::NotWatched));
    in_region("a", &first, "eu");
    in_region("b", &second, "eu");
    heard.heard("b Synced").await;
    in_region("a", &first, "us");
    heard.heard("Unwatched a/p").await;
    let b = registry.get("b").unwrap();
    registry.remove("b");
    within("the manager to stop", b.stopped()).await;
    heard.heard("Unwatched b/q").await;
    assert_eq!(heard.changes(), ["Added a/p", "Added b/q", "Unwatched a/p", "Unwatched b/q"]);
    assert!(pods.report().caches().is_empty());
}

#[tokio::test]
async fn a_wait_reports_a_dead_member_and_its_timeout_stops_nothing() {
    let cluster = testkit::shared(PAGED).await;
    let namespace = cluster.namespace().await;
    let registry = ClusterRegistry::new(quick());
    registry.insert(member("live", cluster.kubeconfig()));
    registry.insert(broken("dead"));
    let pods = Federation::new(registry).informer(Watch::of::<Pod>().namespace(namespace.name()));
    assert!(!pods.wait_synced(Wait::synced().timeout(Duration::ZERO)).await.is_settled());

    let report = pods.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    let expected = format!(
        "1 of 2 caches synced\ndead: pods in {namespace}: Unavailable (Unreachable): switched off"
    );
    assert_eq!(report.to_string(), expected);
    assert!(!pods.wait_synced(Wait::synced().timeout(Duration::from_millis(10))).await.is_synced());
    assert!(matches!(pods.find("dead", Some(namespace.name()), "p"), Lookup::Unknown(_)));
    let heard = Recorder::of(pods.events());
    cluster.apply(namespace.pod("p", json!({}))).await;
    heard.heard("Added live/p").await;
}

#[tokio::test]
async fn a_registry_whose_source_is_loading_is_not_synced() {
    let registry = ClusterRegistry::new(quick());
    let source = registry.source("slow");
    let pods = Federation::new(registry).informer(Watch::of::<Pod>());
    let mut wait = Box::pin(pods.wait_synced(Wait::settled()));
    assert!((&mut wait).now_or_never().is_none());
    assert!(matches!(pods.find("a", Some("shop"), "p"), Lookup::Unknown(_)));

    source.insert(broken("a"));
    source.mark_loaded();
    let report = within("the wait", wait).await;
    assert_eq!(report.caches()[0].state(), CacheState::Unavailable);
    assert!(matches!(pods.find("b", Some("shop"), "p"), Lookup::NotWatched));
}

#[tokio::test]
async fn a_source_that_panics_does_not_count_as_loaded() {
    let registry = ClusterRegistry::new(quick());
    registry.feed("faulty", async |_source| panic!("on purpose"));
    eventually_eq("the report", ["a source of members has panicked"], async || messages(&registry))
        .await;
    assert!(!registry.is_loaded());
}

#[tokio::test]
async fn the_earlier_source_and_then_the_older_claim_win_a_name() {
    let registry = ClusterRegistry::new(quick());
    let (first, second) = (registry.source("first"), registry.source("second"));
    let claim = |origin: &str, age| {
        broken("eu").origin(origin).created(SystemTime::now() - Duration::from_hours(age))
    };
    second.replace([claim("young", 1), claim("old", 2)]);
    let manager = registry.get("eu").unwrap();
    assert_eq!(manager.origin(), "old");
    assert_eq!(
        messages(&registry),
        [r#"the member name "eu" is taken by old, so young is ignored; rename one of them"#]
    );

    first.insert(claim("newest", 0));
    assert_eq!((manager.origin(), registry.problems().len()), ("newest".into(), 2));
    first.remove("eu");
    second.replace([claim("young", 1)]);
    assert_eq!((manager.origin(), registry.problems().len()), ("young".into(), 0));
    second.replace([]);
    assert!(manager.is_stopped() && registry.members().is_empty());
}

#[tokio::test]
async fn of_two_equal_claims_the_first_keeps_the_name_however_they_are_listed_later() {
    let registry = ClusterRegistry::new(quick());
    let source = registry.source("files");
    for origins in [["b", "a"], ["a", "b"]] {
        source.replace(origins.map(|origin| broken("eu").origin(origin)));
        assert_eq!(registry.get("eu").unwrap().origin(), "b");
    }
}

#[tokio::test]
async fn inserting_a_name_again_updates_it_whatever_its_origin() {
    let registry = ClusterRegistry::new(quick());
    registry.insert(broken("eu").origin("old.yaml"));
    registry.insert(broken("eu").origin("new.yaml"));
    assert_eq!(registry.get("eu").unwrap().origin(), "new.yaml");
    assert_eq!(registry.problems(), []);
}

#[tokio::test]
async fn two_names_for_one_cluster_are_reported() {
    let (cluster, registry) = (testkit::shared(PAGED).await, ClusterRegistry::new(quick()));
    ["a", "b"].into_iter().for_each(|name| registry.insert(member(name, cluster.kubeconfig())));
    let is_reported = |problems: &Vec<String>| matches!(&problems[..], [only] if only.contains(r#""a" and "b" are the same cluster"#));
    eventually("the report", async || messages(&registry), is_reported).await;
    let uid = cluster.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"].clone();
    assert_eq!(registry.get("a").unwrap().health().cluster_id(), uid.as_str());

    registry.get("b").unwrap().stop().await;
    assert_eq!(registry.problems(), []);
}

#[tokio::test]
async fn an_api_for_a_key_outlasts_a_swap_of_credentials() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, reader, writer) =
        tokio::join!(cluster.namespace(), cluster.user(), cluster.user());
    let _grants = (
        reader.grant(Rule::read("", "pods").within(namespace.name())).await,
        writer.grant(Rule::everything().within(namespace.name())).await,
    );
    cluster.apply(namespace.pod("p", json!({}))).await;
    let registry = ClusterRegistry::new(quick());
    registry.insert(member("a", reader.kubeconfig()));
    let pods =
        Federation::new(registry.clone()).informer(Watch::of::<Pod>().namespace(namespace.name()));
    synced(&pods).await;
    let heard = Recorder::of(pods.events());
    let key = Key::new("a", GroupResource::of::<Pod>(), "p").within(namespace.name());
    let api = registry.api(&key).await.unwrap();
    let (params, patch) =
        (PatchParams::default(), Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}})));
    assert!(api.patch("p", &params, &patch).await.is_err());

    registry.insert(member("a", writer.kubeconfig()));
    api.patch("p", &params, &patch).await.unwrap();
    heard.heard("Updated a/p").await;
    assert_eq!(heard.lines(), ["Added a/p", "a Synced", "Updated a/p"]);

    registry.remove("a");
    assert!(api.get("p").await.is_err());
    assert_eq!(registry.api(&key).await.unwrap_err().reason(), Reason::Stopped);
}

#[tokio::test]
async fn each_namespace_of_a_confined_member_has_its_own_state() {
    let cluster = testkit::shared(PAGED).await;
    let name = testkit::unique("confined");
    let (open, shut) = (format!("{name}-a"), format!("{name}-b"));
    let (open, shut, user) = tokio::join!(
        cluster.namespace_named(&open),
        cluster.namespace_named(&shut),
        cluster.user()
    );
    let _grant = user.grant(Rule::read("", "pods").within(open.name())).await;
    cluster.apply(open.pod("p", json!({}))).await;
    let registry = ClusterRegistry::new(quick());
    registry.insert(member("a", user.kubeconfig()).namespaces([open.name(), shut.name()]));
    let fleet = Federation::new(registry.clone());
    let (pods, nodes) =
        (fleet.informer(Watch::of::<Pod>()), fleet.informer("nodes".parse().unwrap()));
    let forbidden = (CacheState::Unavailable, Some(Reason::Forbidden));
    eventually_eq("both states", [(CacheState::Synced, None), forbidden], async || {
        state_of(&pods, "a")
    })
    .await;
    assert!(matches!(pods.find("a", Some(open.name()), "p"), Lookup::Found(_)));
    assert!(matches!(pods.find("a", Some(shut.name()), "p"), Lookup::Unknown(_)));
    assert!(matches!(pods.find("a", Some("default"), "p"), Lookup::NotWatched));
    assert!(nodes.report().caches().is_empty());

    let heard = Recorder::of(pods.events());
    registry.insert(member("a", user.kubeconfig()).namespaces([shut.name()]));
    heard.heard("Unwatched a/p").await;
    assert_eq!(state_of(&pods, "a"), [forbidden]);
}

#[tokio::test]
async fn a_forbidden_list_of_all_namespaces_falls_back_and_says_so() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, user) = tokio::join!(cluster.namespace(), cluster.user());
    let _grant = user.grant(Rule::read("", "pods").within(namespace.name())).await;
    let registry = ClusterRegistry::new(quick());
    registry.insert(member("a", user.kubeconfig()).fallback_namespace(namespace.name()));
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    let report = pods.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    assert!(report.is_synced(), "{report}");
    assert!(report.caches()[0].notice().unwrap().contains(namespace.name()));

    cluster.apply(namespace.pod("p", json!({}))).await;
    let heard = Recorder::of(pods.events().matching({
        let own = namespace.name().to_owned();
        move |pod| pod.namespace() == Some(&own)
    }));
    heard.heard("Added a/p").await;
    registry.insert(member("a", cluster.kubeconfig()).fallback_namespace(namespace.name()));
    heard.heard("a Detached").await;
    assert_eq!(heard.changes(), ["Added a/p", "Updated a/p"]);
    assert_eq!(pods.report().caches()[0].namespace(), None);
}

#[tokio::test]
async fn the_members_are_known_only_while_every_source_is_read_and_the_registry_runs() {
    let registry = ClusterRegistry::new(quick());
    let reason = || registry.membership_error().map(|error| error.reason());
    assert_eq!(reason(), None);
    let source = registry.source("inventory");
    assert_eq!(reason(), Some(Reason::Loading));
    source.set_problems(vec![Error::new(Reason::Forbidden, "no right")]);
    source.mark_loaded();
    assert_eq!(reason(), Some(Reason::Forbidden));

    source.set_problems(vec![Error::new(Reason::Conflict, "two of one name")]);
    source.set_warnings(vec![Error::new(Reason::SecretNotFound, "still being made")]);
    assert_eq!((reason(), registry.problems().len()), (None, 2));
    registry.stop().await;
    assert_eq!(reason(), Some(Reason::Stopped));
}

#[tokio::test(start_paused = true)]
async fn member_changes_name_just_those_that_joined_changed_or_left() {
    let registry = ClusterRegistry::new(quick());
    ["a", "b", "c"].into_iter().for_each(|name| registry.insert(broken(name)));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut changes = registry.member_changes();
    assert_eq!(Vec::from_iter(changes.next().await.unwrap()), ["a", "b", "c"]);
    assert!(changes.next().now_or_never().is_none());

    registry.insert(broken("a").labels([("region", "eu")]));
    registry.remove("b");
    registry.insert(broken("d"));
    assert_eq!(Vec::from_iter(changes.next().await.unwrap()), ["a", "b", "d"]);
    registry.stop().await;
    assert_eq!(changes.next().await, None);
}

#[tokio::test]
async fn a_stopped_registry_does_not_read_as_an_empty_fleet() {
    let registry = ClusterRegistry::new(quick());
    registry.insert(broken("a"));
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    registry.stop().await;
    let Lookup::Unknown(status) = pods.find("a", Some("shop"), "p") else { panic!("not unknown") };
    assert_eq!(status.error().map(Error::reason), Some(Reason::Stopped));
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_be_read_hides_members_but_spoils_no_read_of_a_known_one() {
    let (cluster, directory) = (testkit::shared(PAGED).await, testkit::Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    directory.write("eu.yaml", cluster.kubeconfig().text()).unwrap();
    let broken = directory.write("us.yaml", "contexts: [").unwrap();
    let registry = ClusterRegistry::new(quick());
    Kubeconfigs::new().path(directory.path()).feed(&registry);
    let pods = Federation::new(registry).informer(Watch::of::<Pod>().namespace(namespace.name()));

    let report = pods.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    assert!(report.is_settled() && !report.is_synced(), "{report}");
    assert!(report.to_string().contains("us.yaml"), "{report}");
    assert!(matches!(pods.find("us", Some(&namespace), "p"), Lookup::Unknown(_)));
    assert!(matches!(pods.find("eu", Some(&namespace), "p"), Lookup::Absent));
    assert!(matches!(pods.find("eu", Some("default"), "p"), Lookup::NotWatched));
    assert!(pods.snapshot(&Query::all().cluster("eu")).report().is_synced());
    assert!(!pods.snapshot(&Query::all().cluster("us")).report().is_synced());

    std::fs::remove_file(broken).unwrap();
    synced(&pods).await;
    assert!(matches!(pods.find("us", Some(&namespace), "p"), Lookup::NotWatched));
}
