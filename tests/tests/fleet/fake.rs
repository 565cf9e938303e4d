//! `FakeCluster`: what it has in common with a real server, and what is its own.

mod contract;

use std::time::Duration;

use fleetwatch::{
    CacheState, FakeCluster, InformerManager, Lookup, Options, Reason, Watch,
    k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole},
};
use fleetwatch_tests::{Recorder, state_of, synced};
use futures::TryStreamExt;
use kube::{
    Api, Error,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, WatchEvent},
    core::Status,
};
use serde_json::json;

pub(crate) async fn create_map(cluster: &FakeCluster, name: &str) -> ConfigMap {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    let map = ConfigMap { metadata, ..Default::default() };
    maps(cluster).create(&PostParams::default(), &map).await.unwrap()
}

pub(crate) fn maps(cluster: &FakeCluster) -> Api<ConfigMap> {
    Api::default_namespaced(cluster.client())
}

/// Deletes `a` during an outage, and returns what a subscriber hears of it.
async fn delete_during_an_outage(compact: bool) -> Vec<String> {
    let cluster = FakeCluster::new();
    create_map(&cluster, "a").await;
    let manager = InformerManager::new(cluster.member("one"), Options::default());
    let informer = manager.informer(Watch::of::<ConfigMap>());
    synced(&informer).await;
    let heard = Recorder::of(informer.events());
    heard.heard("one Synced").await;

    cluster.set_reachable(false);
    maps(&cluster).delete("a", &DeleteParams::default()).await.unwrap();
    if compact {
        cluster.compact();
    }
    tokio::time::sleep(Duration::from_mins(10)).await;
    assert_eq!(state_of(&informer, "one"), [(CacheState::Stale, Some(Reason::Unreachable))]);
    assert!(matches!(informer.find("one", Some("default"), "a"), Lookup::Found(_)));

    cluster.set_reachable(true);
    synced(&informer).await;
    testkit::eventually_eq("the delete", 2, async || heard.changes().len()).await;
    heard.changes()
}

#[tokio::test(start_paused = true)]
async fn an_informer_resumes_after_an_outage() {
    assert_eq!(delete_during_an_outage(false).await, ["Added one/a", "Deleted one/a"]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_lists_again_after_a_compaction() {
    assert_eq!(delete_during_an_outage(true).await, ["Added one/a", "Missing one/a"]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_stays_synced_through_hours_of_renewals() {
    let cluster = FakeCluster::new();
    let manager = InformerManager::new(cluster.member("one"), Options::default());
    let informer = manager.informer(Watch::of::<ConfigMap>());
    synced(&informer).await;
    let heard = Recorder::of(informer.events());
    tokio::time::sleep(Duration::from_hours(2)).await;
    create_map(&cluster, "a").await;
    heard.heard("Added one/a").await;
    assert_eq!(heard.lines(), ["one Synced", "Added one/a"]);
}

#[tokio::test]
async fn compaction_expires_watches_and_pages() {
    let cluster = FakeCluster::new();
    let version = create_map(&cluster, "a").await.metadata.resource_version.unwrap();
    create_map(&cluster, "b").await;
    let (maps, page) = (maps(&cluster), ListParams::default().limit(1));
    let token = maps.list(&page).await.unwrap().metadata.continue_.unwrap();
    create_map(&cluster, "c").await;
    cluster.compact();

    let next = maps.list(&page.continue_token(&token)).await;
    assert!(matches!(next, Err(Error::Api(status)) if status.code == 410));
    let watch = maps.watch(&Default::default(), &version).await.unwrap();
    let events: Vec<_> = watch.try_collect().await.unwrap();
    assert!(matches!(&events[..], [WatchEvent::Error(status)] if status.code == 410));
}

#[tokio::test]
async fn what_is_not_modelled_is_refused_by_name() {
    let cluster = FakeCluster::new();
    let (map, maps) = (create_map(&cluster, "a").await, maps(&cluster));
    let strategic = Patch::Strategic(json!({}));
    let dry = PostParams { dry_run: true, ..Default::default() };
    for (outcome, what) in [
        (maps.patch("a", &PatchParams::default(), &strategic).await.map(drop), "strategic"),
        (maps.replace("a", &dry, &map).await.map(drop), "dryRun"),
        (maps.delete("a", &DeleteParams::default().dry_run()).await.map(drop), "dry run"),
        (maps.delete("a", &DeleteParams::foreground()).await.map(drop), "foreground"),
        (
            maps.delete_collection(&Default::default(), &Default::default()).await.map(drop),
            "DELETE",
        ),
        (maps.get_subresource("scale", "a").await.map(drop), "scale"),
    ] {
        let Err(Error::Api(status)) = outcome else { panic!("{what}: {outcome:?}") };
        assert!(status.message.starts_with("FakeCluster does not model"), "{status:?}");
        assert!(status.message.contains(what), "{status:?}");
    }
    assert_eq!(maps.get("a").await.unwrap(), map);
}

#[tokio::test(start_paused = true)]
async fn another_type_is_served_in_its_own_scope() {
    let cluster = FakeCluster::new().with::<ClusterRole>();
    let metadata = ObjectMeta { name: Some("system:reader".into()), ..Default::default() };
    let role = ClusterRole { metadata, ..Default::default() };
    Api::all(cluster.client()).create(&PostParams::default(), &role).await.unwrap();

    let manager = InformerManager::new(cluster.member("one"), Options::default());
    let roles = manager.informer("clusterrole".parse().unwrap());
    synced(&roles).await;
    assert!(roles.find("one", None, "system:reader").found().is_some());
    assert_eq!(cluster.member("one"), cluster.clone().member("one"));
}

#[tokio::test(start_paused = true)]
async fn writes_of_the_code_under_test_can_hang_or_be_refused_and_are_counted() {
    let cluster = FakeCluster::new();
    create_map(&cluster, "a").await;
    let remote = Api::<ConfigMap>::default_namespaced(cluster.connection().client());
    let delete = async || remote.delete("a", &DeleteParams::default()).await;

    cluster.refuse_writes(Some(Status::failure("over quota", "Forbidden").with_code(403)));
    assert!(matches!(delete().await, Err(Error::Api(status)) if status.message == "over quota"));
    cluster.refuse_writes(None);
    cluster.hang_writes(true);
    let mut hanging = std::pin::pin!(delete());
    assert!(tokio::time::timeout(Duration::from_mins(1), &mut hanging).await.is_err());
    remote.get("a").await.unwrap();
    cluster.hang_writes(false);
    assert!(hanging.await.is_ok());
    assert_eq!(cluster.writes(), 2);
}
