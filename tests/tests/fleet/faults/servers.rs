//! Control planes that die, forget, go back in time or turn into others.

use fleetwatch::{CacheState, Event, Reason};
use fleetwatch_tests::{Recorder, manager, quick};
use serde_json::json;
use testkit::{ControlPlane, Namespace};

use super::observer::{Observer, unchecked};

async fn observe(plane: &ControlPlane, namespace: &Namespace, checked: bool) -> Observer {
    let options = if checked { quick() } else { unchecked() };
    Observer::synced(plane, plane.kubeconfig(), namespace, options).await
}

#[tokio::test]
async fn a_server_is_killed_amid_a_list_and_watches_and_every_cache_converges() {
    let mut plane = ControlPlane::start().await;
    let namespace = plane.namespace().await;
    let map = |number: usize| namespace.config_map(&format!("m{number:02}"), &"x".repeat(40_000));
    for number in 0..20 {
        plane.apply(map(number)).await;
    }
    let watching = observe(&plane, &namespace, true).await;
    // A server that has just started does not serve its custom resources yet.
    let crd = plane.crd().await;
    plane.apply(crd.object(&namespace, "before", json!({}))).await;
    let widgets = manager(plane.kubeconfig()).informer(crd.name().parse().unwrap());
    let custom = Recorder::of(widgets.events());
    custom.heard("one Synced").await;
    let paging = quick().streaming_lists(false).page_size(1);
    let listing = Observer::listing(&plane, &namespace, paging, 50_000).await;

    plane.kill();
    watching.reaches(CacheState::Stale, Reason::Unreachable).await;
    listing.reaches(CacheState::Unavailable, Reason::Unreachable).await;
    assert_eq!((watching.status().objects(), listing.status().objects()), (20, 0));

    listing.relay.pass();
    plane.restart().await;
    plane.apply(namespace.config_map("m01", "changed")).await;
    watching.converges(&plane, &namespace).await;
    listing.converges(&plane, &namespace).await;
    assert_eq!(watching.changes(), ["Updated one/m01"]);
    plane.apply(crd.object(&namespace, "after", json!({}))).await;
    custom.heard("Added one/after").await;
    assert_eq!(custom.changes(), ["Added one/before", "Added one/after"]);
}

/// kubernetes 115658 and argo-cd 9226.
#[tokio::test]
async fn after_compaction_a_relist_finds_what_the_watch_missed() {
    let plane = ControlPlane::builder().without_watch_cache().start().await;
    let namespace = plane.namespace().await;
    for name in ["changed", "deleted", "kept", "reborn"] {
        plane.apply(namespace.config_map(name, "1")).await;
    }
    let observer = observe(&plane, &namespace, false).await;

    observer.relay.refuse();
    for name in ["deleted", "reborn"] {
        plane.delete(&namespace.config_map(name, "")).await;
    }
    for name in ["changed", "reborn"] {
        plane.apply(namespace.config_map(name, "2")).await;
    }
    plane.etcd().compact().await;
    observer.relay.pass();
    observer.converges(&plane, &namespace).await;
    let expected =
        ["Added one/reborn", "Missing one/deleted", "Missing one/reborn", "Updated one/changed"];
    assert_eq!(observer.changes(), expected);
    assert_eq!(observer.status().relists(), 1);
}

#[tokio::test]
async fn a_restored_etcd_is_noticed_before_and_after_it_passes_the_old_revision() {
    let mut plane = ControlPlane::builder().without_watch_cache().start().await;
    let (namespace, elsewhere) = (plane.namespace().await, plane.namespace().await);
    for name in ["changed", "deleted", "kept"] {
        plane.apply(namespace.config_map(name, "1")).await;
    }
    let snapshot = plane.snapshot().await;
    for value in 2..50 {
        plane.apply(namespace.config_map("changed", &value.to_string())).await;
    }
    plane.delete(&namespace.config_map("deleted", "")).await;
    plane.apply(namespace.config_map("added", "1")).await;
    let early = observe(&plane, &namespace, true).await;
    let late = observe(&plane, &namespace, true).await;

    early.relay.refuse();
    late.relay.refuse();
    let old_revision = plane.etcd().revision().await;
    plane.restore(&snapshot).await;
    assert!(plane.etcd().revision().await < old_revision);
    early.relay.pass();
    early.converges(&plane, &namespace).await;

    while plane.etcd().revision().await <= old_revision {
        plane.apply(elsewhere.config_map("filler", &testkit::unique("value"))).await;
    }
    late.relay.pass();
    late.converges(&plane, &namespace).await;
    for observer in [&early, &late] {
        let expected = ["Added one/deleted", "Missing one/added", "Updated one/changed"];
        assert_eq!(observer.changes(), expected);
    }
    // The server took the resumed watch without complaint.
    let is_found_by_check = |event: &Event| matches!(event, Event::State(s) if s.error().is_some_and(|e| e.message().contains("restore")));
    assert!(late.heard.events().iter().any(is_found_by_check), "{:?}", late.heard.lines());
}

/// karmada 7152.
#[tokio::test]
async fn another_cluster_at_the_address_inherits_neither_objects_nor_clients() {
    let mut plane = ControlPlane::start().await;
    let namespace = plane.namespace().await;
    for name in ["both", "old"] {
        plane.apply(namespace.config_map(name, "1")).await;
    }
    let observer = observe(&plane, &namespace, true).await;
    let (old_client, old_health) = (observer.manager.client(), observer.manager.health());
    old_client.apiserver_version().await.unwrap();

    observer.relay.refuse();
    plane.replace_cluster().await;
    let _again = plane.namespace_named(&namespace).await;
    for name in ["both", "new"] {
        plane.apply(namespace.config_map(name, "1")).await;
    }
    observer.relay.pass();
    observer.converges(&plane, &namespace).await;
    let expected = ["Added one/both", "Added one/new", "Unwatched one/both", "Unwatched one/old"];
    assert_eq!(observer.changes(), expected);
    assert_ne!(observer.manager.health().cluster_id(), old_health.cluster_id());

    let error = old_client.apiserver_version().await.unwrap_err();
    assert!(error.to_string().contains("another cluster"), "{error}");
    observer.manager.client().apiserver_version().await.unwrap();
}
