//! The fleets that the gateway is tested on.

use fleetwatch::{
    ClusterRegistry, ClusterSelector, FakeCluster, Federation, Options, Watch, WatchSet,
};
use fleetwatch_gateway::{Gateway, GatewayBuilder};
use fleetwatch_tests::{member, quick};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace as NamespaceObject};
use kube::{Api, api::Patch};
use serde_json::{Value, json};
use testkit::{Cluster, Namespace, PAGED, STREAMING};

/// A registry and its watches.
pub(super) struct Fleet {
    pub(super) registry: ClusterRegistry,
    pub(super) watches: WatchSet<()>,
}

/// Two real clusters, to be the members `eu` and `us`, with a namespace of the same name.
pub(super) struct Pair {
    pub(super) eu: Cluster,
    pub(super) us: Cluster,
    pub(super) namespace: Namespace,
    _twin: Namespace,
}

/// A cluster in memory, for tests on paused time and those that need many objects.
#[derive(Clone, Default)]
pub(super) struct Fake(pub(super) FakeCluster);

impl Fleet {
    pub(super) fn new(options: Options, watches: impl IntoIterator<Item = Watch>) -> Self {
        let registry = ClusterRegistry::new(options);
        let fleet = Self { watches: WatchSet::new(Federation::new(registry.clone())), registry };
        fleet.cache(watches);
        fleet
    }

    /// These members, with all their ConfigMaps cached.
    pub(super) fn of_fakes<const N: usize>(names: [&str; N]) -> (Self, [Fake; N]) {
        let fleet = Self::new(Options::default(), [maps()]);
        let fakes = names.map(|name| {
            let fake = Fake::default();
            fleet.registry.insert(fake.0.member(name));
            fake
        });
        (fleet, fakes)
    }

    pub(super) fn cache(&self, watches: impl IntoIterator<Item = Watch>) {
        self.watches.declare((), watches, ClusterSelector::all()).unwrap();
    }

    pub(super) fn gateway(&self) -> GatewayBuilder {
        Gateway::builder(&self.registry, self.watches.all())
    }
}

/// In kubectl's spelling, which only a member that answers can resolve.
pub(super) fn maps() -> Watch {
    "cm".parse().unwrap()
}

impl Pair {
    pub(super) async fn new() -> Self {
        let (eu, us) = tokio::join!(testkit::local(PAGED), testkit::local(STREAMING));
        let namespace = eu.namespace().await;
        Self { _twin: us.namespace_named(&namespace).await, eu, us, namespace }
    }

    /// A fleet without members that caches these resources in the namespace.
    pub(super) fn empty_fleet(&self, resources: &[&str]) -> Fleet {
        let watch = |name: &&str| name.parse::<Watch>().unwrap().namespace(self.namespace.name());
        Fleet::new(quick(), resources.iter().map(watch))
    }

    pub(super) fn fleet(&self, resources: &[&str]) -> Fleet {
        let fleet = self.empty_fleet(resources);
        fleet.registry.insert(member("eu", self.eu.kubeconfig()));
        fleet.registry.insert(member("us", self.us.kubeconfig()));
        fleet
    }

    /// Gives each member a Deployment `web` with one revision and one pod, all of which have the
    /// label `app=web`. It is available only in `eu`.
    pub(super) async fn deploy_web(&self) {
        for (cluster, member, ready) in [(&self.eu, "eu", 1), (&self.us, "us", 0)] {
            let labels = json!({"app": "web"});
            let containers = json!([{"name": "web", "image": format!("web:{member}")}]);
            let workload = |kind: &str, name: &str| {
                json!({
                    "apiVersion": "apps/v1",
                    "kind": kind,
                    "metadata": {"name": name, "namespace": self.namespace.name(), "labels": labels},
                    "spec": {
                        "selector": {"matchLabels": labels},
                        "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
                    },
                })
            };
            let deployment = cluster.create(workload("Deployment", "web")).await;
            let available =
                json!({"type": "Available", "status": if ready == 1 { "True" } else { "False" }});
            let status = json!({
                "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
                "readyReplicas": ready, "availableReplicas": ready, "conditions": [available],
            });
            cluster.patch_status(&deployment, status).await;

            let mut revision = workload("ReplicaSet", &format!("web-{member}"));
            revision["metadata"]["annotations"] = json!({
                "deployment.kubernetes.io/revision": (2 - ready).to_string(),
                "kubernetes.io/change-cause": format!("made-in-{member}"),
            });
            revision["metadata"]["ownerReferences"] = json!([{
                "apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": true,
                "uid": deployment["metadata"]["uid"],
            }]);
            cluster.create(revision).await;
            let mut pod = self.namespace.pod(&format!("web-{member}-1"), json!({}));
            pod["metadata"]["labels"] = labels;
            cluster.create(pod).await;
        }
    }

    /// The path of a core resource in the namespace.
    pub(super) fn path(&self, view: &str, rest: &str) -> String {
        format!("{view}/api/v1/namespaces/{}/{rest}", self.namespace)
    }
}

impl Fake {
    pub(super) async fn add_namespace(&self, name: &str) {
        let namespace = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        let namespaces = Api::<NamespaceObject>::all(self.0.client());
        namespaces.create(&Default::default(), &namespace).await.unwrap();
    }

    /// Creates or changes a ConfigMap, which is named as `NAMESPACE/NAME` or is in `default`.
    pub(super) async fn merge(&self, name: &str, mut content: Value) {
        let (maps, name) = self.locate(name);
        content["metadata"]["name"] = name.into();
        if maps.patch(name, &Default::default(), &Patch::Merge(&content)).await.is_err() {
            let map = serde_json::from_value(content).unwrap();
            maps.create(&Default::default(), &map).await.unwrap();
        }
    }

    pub(super) async fn put(&self, name: &str, value: &str) {
        self.merge(name, json!({"data": {"value": value}})).await;
    }

    pub(super) async fn delete(&self, name: &str) {
        let (maps, name) = self.locate(name);
        maps.delete(name, &Default::default()).await.unwrap();
    }

    fn locate<'a>(&self, name: &'a str) -> (Api<ConfigMap>, &'a str) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        (Api::namespaced(self.0.client(), namespace), name)
    }
}
