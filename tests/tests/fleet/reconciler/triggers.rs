//! Predicates, priorities, members as triggers, timeouts and terminal errors.

use fleetwatch::{CacheState, Predicate, k8s_openapi::api::apps::v1::Deployment};

use super::*;

/// Notes the name of each key that runs.
fn start(builder: ReconcilerBuilder, log: &Log) -> Reconciler {
    let log = log.clone();
    builder.start(move |key| {
        log.note(key.name());
        async { DONE }
    })
}

async fn patch<K>(api: &Api<K>, name: &str, patch: Value)
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
}

fn key(cluster: &str, name: &str) -> Key {
    Key::new(cluster, GroupResource::of::<ConfigMap>(), name).within("default")
}

#[tokio::test(start_paused = true)]
async fn each_predicate_passes_its_own_kind_of_update() {
    let fleet = Fleet::new();
    let api = Api::<Deployment>::default_namespaced(fleet.join("one", &["map"]).await.client());
    let web = serde_json::from_value(json!({"metadata": {"name": "web"}})).unwrap();
    api.create(&Default::default(), &web).await.unwrap();
    let deployments = fleet.informer(Watch::of::<Deployment>());
    let noted = Predicate::new(|_, new| new.annotation("a/note").as_deref() == Some("\"x\""));
    let predicates =
        [Predicate::generation(), Predicate::labels(), Predicate::annotations(), noted];
    let logs = predicates.clone().map(|_| Log::default());
    let mut reconcilers = Vec::new();
    for (predicate, log) in predicates.into_iter().zip(&logs) {
        reconcilers.push(start(Reconciler::builder(&deployments).when(predicate.clone()), log));
        let related =
            fleet.builder().related_when(&deployments, predicate, |_| [key("one", "map")]);
        reconcilers.push(start(related, log));
        assert!(log.take().await.contains(&"web".to_owned()));
    }
    for (at, change) in [
        (0, json!({"spec": {"replicas": 2}})),
        (1, json!({"metadata": {"labels": {"a": "b"}}})),
        (2, json!({"metadata": {"annotations": {"a/note": "y"}}})),
    ] {
        patch(&api, "web", change).await;
        for (own, log) in logs.iter().enumerate() {
            assert_eq!(log.take().await, ["map", "web"][..if own == at { 2 } else { 0 }]);
        }
    }
    patch(&api, "web", json!({"metadata": {"annotations": {"a/note": "\"x\""}}})).await;
    assert_eq!(logs[3].take().await, ["map", "web"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_goes_before_the_rest_of_an_initial_list() {
    let (fleet, names) = (Fleet::new(), Vec::from_iter((0..30).map(|n| format!("map-{n}"))));
    let cluster = fleet.join("one", &Vec::from_iter(names.iter().map(String::as_str))).await;
    let log = fleet.log.clone();
    let _reconciler = fleet.builder().concurrency(1, 1).start(move |key| {
        log.note(key.name());
        sleep(SECOND).map(|()| DONE)
    });
    sleep(SECOND * 5 / 2).await;
    let ran = fleet.log.0.lock().clone();
    let waiting = names.iter().find(|name| !ran.contains(name)).unwrap();
    create_map(&cluster, "new").await;
    patch(&maps(&cluster), waiting, json!({"data": {"a": "b"}})).await;
    sleep(SECOND * 2).await;
    assert_eq!(fleet.log.0.lock()[ran.len()..], ["new", waiting]);
    assert_eq!(fleet.log.take().await.len(), 31);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_selected_members_or_enqueue_all_triggers_every_object() {
    let (hub, members) = (Fleet::new(), ClusterRegistry::default());
    hub.join("hub", &["a", "b"]).await;
    let europe = Federation::new(members.clone()).select("region=eu".parse().unwrap());
    let reconciler = start(hub.builder().members(&europe), &hub.log);
    assert_eq!(hub.log.take().await, ["a", "b"]);
    let cluster = FakeCluster::new();
    for (labels, triggers) in [
        (&[("region", "us")][..], false),
        (&[("region", "eu")], true),
        (&[("region", "eu")], false),
        (&[("region", "eu"), ("tier", "gold")], true),
    ] {
        members.insert(cluster.member("one").labels(labels.iter().copied()));
        assert_eq!(hub.log.take().await, ["a", "b"][..2 * usize::from(triggers)], "{labels:?}");
    }
    cluster.set_reachable(false);
    assert!(hub.log.take().await.is_empty());
    members.remove("one");
    assert_eq!(hub.log.take().await, ["a", "b"]);
    reconciler.enqueue_all();
    assert_eq!(hub.log.take().await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_retried_and_a_terminal_error_waits_for_a_trigger() {
    let fleet = Fleet::new();
    fleet.join("one", &["hangs", "invalid"]).await;
    let log = fleet.log.clone();
    let reconcile = move |key: Key| {
        log.note(key.name());
        async move { if key.name() == "hangs" { pending().await } else { Err("invalid") } }
    };
    let reconciler =
        fleet.builder().timeout(SECOND * 25).start_with(reconcile, |error| *error == "invalid");
    assert_eq!(fleet.log.take().await, ["hangs", "hangs", "hangs", "invalid"]);
    assert_eq!(reconciler.stats().failures, 3);
    reconciler.enqueue(key("one", "invalid"));
    assert_eq!(fleet.log.take().await.iter().filter(|name| *name == "invalid").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_nothing_watches_is_counted_and_a_found_object_can_be_known_to_be_stale() {
    let fleet = Fleet::new();
    let cluster = fleet.join("one", &["a"]).await;
    let reconciler = start(fleet.builder(), &fleet.log);
    reconciler.enqueue(key("typo", "a"));
    assert_eq!((fleet.log.take().await, reconciler.stats().unwatched), (vec!["a".into()], 1));

    let state = |cluster| fleet.maps.status_of(&key(cluster, "a")).map(|cache| cache.state());
    assert_eq!([state("one"), state("typo")], [Some(CacheState::Synced), None]);
    cluster.set_reachable(false);
    sleep(SECOND * 60).await;
    assert_eq!(state("one"), Some(CacheState::Stale));
}
