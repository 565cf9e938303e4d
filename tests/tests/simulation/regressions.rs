//! The faults that the simulation has found, each in the fewest steps.

use std::{sync::Arc, time::Duration};

use fleetwatch::{ClusterRegistry, Event, Federation, Handler, Informer, Member, Wait, Watch};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::sleep;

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
