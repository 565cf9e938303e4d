//! An informer on one namespace's ConfigMaps, held to hearing of each write exactly once.

use fleetwatch::{CacheState, ClusterRegistry, Event, Events, Federation, Informer, Wait, Watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use testkit::{Cluster, Namespace, eventually, within};

pub(crate) struct Witness<'a> {
    pub(crate) informer: Informer,
    events: Events,
    /// The handle that writes.
    pub(crate) cluster: Cluster,
    namespace: &'a Namespace,
    writes: usize,
}

pub(crate) fn config_maps(registry: &ClusterRegistry, namespace: &str) -> Informer {
    Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>().namespace(namespace))
}

/// Waits until `member`'s cache is in `state`, and returns its error, if it has one.
pub(crate) async fn reaches(
    informer: &Informer,
    member: &str,
    state: CacheState,
) -> Option<fleetwatch::Error> {
    let status = || async {
        informer.report().caches().iter().find(|cache| cache.cluster() == member).cloned()
    };
    let status =
        eventually("a state", status, |status| status.as_ref().is_some_and(|s| s.state() == state));
    status.await?.error().cloned()
}

impl<'a> Witness<'a> {
    /// Waits until the registry's only member has synced.
    pub(crate) async fn new(
        registry: &ClusterRegistry,
        cluster: &Cluster,
        namespace: &'a Namespace,
    ) -> Self {
        let informer = config_maps(registry, namespace);
        let report = within("the first sync", informer.wait_synced(Wait::settled())).await;
        assert!(report.is_synced() && report.caches().len() == 1, "{report}");
        let mut witness = Self {
            events: informer.events(),
            informer,
            cluster: cluster.clone(),
            namespace,
            writes: 0,
        };
        witness.hears_a_write().await;
        witness
    }

    /// Makes a write, which must be the next thing heard of any object, and come from no new list.
    pub(crate) async fn hears_a_write(&mut self) {
        self.writes += 1;
        let name = format!("write-{}", self.writes);
        self.cluster.apply(self.namespace.config_map(&name, "")).await;
        loop {
            match within("the write", self.events.next()).await.expect("an open stream") {
                Event::State(_) => {}
                Event::Added(object) if object.name() == name => break,
                other => panic!("{other:?} came in place of {name}"),
            }
        }
        assert_eq!(self.informer.report().caches()[0].relists(), 0);
    }
}
