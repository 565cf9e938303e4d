//! An informer of one namespace's ConfigMaps on a real server, behind a relay.

use std::time::Duration;

use fleetwatch::{CacheState, CacheStatus, Informer, InformerManager, Options, Reason, Watch};
use fleetwatch_tests::{Recorder, member, quick, state_of, synced};
use k8s_openapi::api::core::v1::ConfigMap;
use testkit::{Cluster, Kubeconfig, Relay, eventually_eq};

/// On a busy machine a check may take a lagging watch for a difference. Without checks, a relist
/// is always a fault.
pub(super) fn unchecked() -> Options {
    quick().check_interval(Duration::MAX)
}

pub(super) fn config_maps(namespace: &str) -> Watch {
    Watch::of::<ConfigMap>().namespace(namespace)
}

pub(super) struct Observer {
    pub(super) relay: Relay,
    pub(super) manager: InformerManager,
    pub(super) maps: Informer,
    pub(super) heard: Recorder,
}

impl Observer {
    /// Starts to list through a link of `bytes_per_second`, and returns once that is well under way.
    pub(super) async fn listing(
        cluster: &Cluster,
        namespace: &str,
        options: Options,
        bytes_per_second: usize,
    ) -> Self {
        let (relay, kubeconfig) = cluster.relay();
        let manager = InformerManager::new(member("one", &kubeconfig), options);
        testkit::eventually_ok("discovery", || manager.discover()).await;
        relay.trickle(bytes_per_second);
        let before = relay.bytes_to_client();
        let observer = Self::watching(relay, manager, namespace);
        let received = async || observer.relay.bytes_to_client() - before;
        testkit::eventually("a part of the list", received, |bytes| *bytes > 50_000).await;
        observer
    }

    /// Syncs, and forgets what it has heard so far.
    pub(super) async fn synced(
        cluster: &Cluster,
        kubeconfig: &Kubeconfig,
        namespace: &str,
        options: Options,
    ) -> Self {
        let relay = Relay::start(cluster.address());
        let manager =
            InformerManager::new(member("one", &kubeconfig.via(relay.address())), options);
        let observer = Self::watching(relay, manager, namespace);
        observer.heard.heard("one Synced").await;
        observer.heard.clear();
        observer
    }

    fn watching(relay: Relay, manager: InformerManager, namespace: &str) -> Self {
        let maps = manager.informer(config_maps(namespace));
        Self { relay, manager, heard: Recorder::of(maps.events()), maps }
    }

    pub(super) fn status(&self) -> CacheStatus {
        self.maps.report().caches()[0].clone()
    }

    pub(super) async fn reaches(&self, state: CacheState, reason: Reason) {
        let current = async || state_of(&self.maps, "one");
        eventually_eq("a state", [(state, Some(reason))], current).await;
    }

    /// Waits until the cache is synced, and the subscriber has what the server has.
    pub(super) async fn converges(&self, cluster: &Cluster, namespace: &str) {
        let list = cluster.get(&format!("/api/v1/namespaces/{namespace}/configmaps")).await;
        let expected = Vec::from_iter(list["items"].as_array().unwrap().iter().map(|item| {
            let field = |name: &str| item["metadata"][name].as_str().unwrap().to_owned();
            [field("name"), field("uid"), field("resourceVersion")]
        }));
        let folded = async || {
            let mirror = self.heard.mirror();
            let objects = mirror.objects().values();
            Vec::from_iter(
                objects.map(|o| [o.name(), o.uid(), o.resource_version()].map(String::from)),
            )
        };
        eventually_eq("the server's objects", expected, folded).await;
        synced(&self.maps).await;
    }

    /// The changes heard so far, sorted, since a list has no order.
    pub(super) fn changes(&self) -> Vec<String> {
        let mut changes = self.heard.changes();
        changes.sort();
        changes
    }
}
