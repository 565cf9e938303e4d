//! The faults that the simulation has found, each in the fewest steps.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fleetwatch::{
    ClusterRegistry, ClusterSelector, Event, Federation, Handler, Informer, Member, Options, Wait,
    Watch, WatchSet,
};
use fleetwatch_gateway::Gateway;
use futures::StreamExt;
use http::Request;
use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::{
    etcd::{Resource, Slot},
    site::Site,
};

/// The member `one`, which has the object `east/a` of `resource`.
fn fleet(resource: Resource) -> (Arc<Site>, ClusterRegistry) {
    let (site, registry) =
        (Site::new("one", fastrand::Rng::with_seed(0)), ClusterRegistry::default());
    site.change(|state| {
        state.server.etcd.define(Some(0));
        state.server.etcd.put(Slot { resource, namespace: "east", name: "a" }, "web", 0);
    });
    registry.insert(Member::new("one", site.connection()));
    (site, registry)
}

fn watch(resource: &str) -> Watch {
    resource.parse().unwrap()
}

async fn synced(informer: &Informer) {
    let report = informer.wait_synced(Wait::synced().timeout(Duration::from_mins(5))).await;
    assert!(report.is_synced(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_served_resource_is_never_called_unserved_on_its_way_to_being_resolved() {
    let (_site, registry) = fleet(Resource::ConfigMaps);
    let mut events = Federation::new(registry).informer(watch("configmaps")).events();
    while let Event::State(status) | Event::Detached(status) = events.next().await.unwrap() {
        assert!(status.error().is_none(), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_hears_a_member_leave_before_it_hears_it_return() {
    let (site, registry) = fleet(Resource::ConfigMaps);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&heard);
    let handler = Handler::new(move |event| {
        let log = Arc::clone(&log);
        async move {
            match event {
                Event::Added(_) => log.lock().push("added"),
                Event::Deleted { .. } => {
                    sleep(Duration::from_secs(10)).await;
                    log.lock().push("deleted");
                }
                _ => {}
            }
        }
    });
    let mut registrations = Vec::new();
    // In the second round the handler has not yet seen its informer end. In the third it has.
    for away in [0, 1, 40] {
        let maps = registry.get("one").unwrap().informer(watch("configmaps"));
        registrations.push(maps.register(&handler));
        synced(&maps).await;
        registry.remove("one");
        if away > 0 {
            sleep(Duration::from_secs(away)).await;
        }
        registry.insert(Member::new("one", site.connection()));
    }
    assert_eq!(*heard.lock(), ["added", "deleted"].repeat(3));
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_no_watch_saw_does_not_make_a_resource_unserved() {
    let (site, registry) = fleet(Resource::Widgets);
    let manager = registry.get("one").unwrap();
    manager.discover().await.unwrap();
    site.change(|state| state.faults.starting_until = Instant::now() + Duration::from_secs(3));
    assert!(!manager.discover().await.unwrap().is_complete_for("example.com"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_fails_to_say_whether_it_is_starting_is_doubted_for_a_while() {
    let (site, registry) = fleet(Resource::Widgets);
    site.change(|state| state.server.answers_readiness = false);
    let manager = registry.get("one").unwrap();
    assert!(!manager.discover().await.unwrap().is_complete_for("example.com"));
    sleep(Duration::from_mins(1)).await;
    assert!(manager.discover().await.unwrap().is_complete_for("example.com"));
}

#[tokio::test(start_paused = true)]
async fn the_gateway_lets_go_of_the_copy_of_a_cache_that_has_left() {
    let (_site, registry) = fleet(Resource::ConfigMaps);
    let set = WatchSet::new(Federation::new(registry.clone()));
    let without_value = watch("configmaps").drop_field("/value").unwrap();
    set.declare("whole", [watch("configmaps")], ClusterSelector::all()).unwrap();
    set.declare("part", [without_value], ClusterSelector::all()).unwrap();
    let gateway = Gateway::builder(&registry, set.all()).token("token").start();
    let serves_value = async || {
        // On paused time this returns only once every task is idle.
        sleep(Duration::from_secs(1)).await;
        let request = Request::get("/api/v1/namespaces/east/configmaps/a");
        let request = request.header("authorization", "Bearer token").body(Empty::<Bytes>::new());
        let Ok(response) = gateway.clone().oneshot(request.unwrap()).await;
        assert_eq!(response.status(), 200);
        let body = response.into_body().collect().await.unwrap().to_bytes();
        serde_json::from_slice::<serde_json::Value>(&body).unwrap().get("value").is_some()
    };
    assert!(serves_value().await);
    set.withdraw(&"whole");
    assert!(!serves_value().await);
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_merges_with_a_change_of_version_leaves_nothing_at_the_gateway() {
    let site = Site::new("one", fastrand::Rng::with_seed(0));
    let slot = Slot { resource: Resource::Widgets, namespace: "east", name: "a" };
    site.change(|state| {
        state.server.etcd.define(Some(1));
        state.server.etcd.put(slot, "web", 0);
    });
    let registry = ClusterRegistry::new(Options::default().max_queued_events(1));
    registry.insert(Member::new("one", site.connection()));
    let (federation, [v1, v2]) =
        (Federation::new(registry.clone()), ["widgets.v1.example.com", "widgets.v2.example.com"]);
    let (set, running) = (WatchSet::new(federation.clone()), federation.informer(watch(v2)));
    set.declare((), [watch(v1)], ClusterSelector::all()).unwrap();
    let gateway = Gateway::builder(&registry, set.all()).start();
    synced(&running).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(gateway.stats().objects, 1);

    // The reflector is woken first, so its delete joins the queue before the gateway takes that.
    site.change(|state| state.server.etcd.delete(slot));
    set.declare((), [watch(v2)], ClusterSelector::all()).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(gateway.stats().objects, 0);
}
