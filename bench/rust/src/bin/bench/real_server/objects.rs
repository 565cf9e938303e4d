//! The kinds on the real server. Those that the corpus lacks are made from its pods.

use serde_json::{Map, Value, json};
use testkit::corpus::{Corpus, Item};

use crate::sizes::Sizes;

/// A large custom resource lists this many workloads, as an application of a deployment tool does.
const WORKLOADS_PER_RELEASE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Pod,
    Deployment,
    Node,
    ConfigMap,
    Event,
    Release,
}

impl Kind {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Pod => "/api/v1/pods",
            Self::Deployment => "/apis/apps/v1/deployments",
            Self::Node => "/api/v1/nodes",
            Self::ConfigMap => "/api/v1/configmaps",
            Self::Event => "/api/v1/events",
            Self::Release => "/apis/corpus.example.com/v1/releases",
        }
    }

    pub(crate) fn plural(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn count(self, sizes: &Sizes) -> usize {
        match self {
            Self::Pod => sizes.real_pods,
            Self::Event => sizes.real_objects * 5,
            Self::Release => sizes.real_objects / 4,
            _ => sizes.real_objects,
        }
    }

    pub(super) fn objects(self, sizes: &Sizes) -> Vec<Value> {
        let (corpus, count) = (Corpus::new(1), self.count(sizes));
        let manifests = |items: Vec<Item>| Vec::from_iter(items.iter().map(Item::manifest));
        let workloads = |count| manifests(corpus.clone().unique().pods(count));
        match self {
            Self::Pod => manifests(corpus.pods(count)),
            Self::Node => manifests(corpus.nodes(count)),
            Self::Deployment => workloads(count).iter().map(deployment).collect(),
            Self::ConfigMap => workloads(count).iter().map(config_map).collect(),
            Self::Event => {
                let pods = manifests(corpus.clone().workloads(count / 40).pods(count / 4));
                pods.iter().flat_map(events).collect()
            }
            Self::Release => {
                let mut releases = manifests(corpus.clone().unique().custom_resources(count));
                let pods = workloads(count * WORKLOADS_PER_RELEASE);
                for (release, pods) in releases.iter_mut().zip(pods.chunks(WORKLOADS_PER_RELEASE)) {
                    release["spec"]["manifests"] = pods.iter().map(deployment).collect();
                }
                releases
            }
        }
    }
}

fn metadata(pod: &Value) -> Value {
    let own = &pod["metadata"];
    json!({"namespace": own["namespace"], "name": own["name"], "labels": own["labels"]})
}

fn deployment(pod: &Value) -> Value {
    let (labels, mut spec) = (&pod["metadata"]["labels"], pod["spec"].clone());
    spec["nodeName"].take();
    spec["restartPolicy"] = "Always".into();
    let changed = &pod["status"]["startTime"];
    let conditions =
        [("Available", "MinimumReplicasAvailable"), ("Progressing", "NewReplicaSetAvailable")];
    let conditions = conditions.map(|(name, reason)| {
        json!({"type": name, "status": "True", "reason": reason, "lastUpdateTime": changed, "lastTransitionTime": changed})
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(pod),
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        "status": {"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "conditions": conditions},
    })
}

/// A file for each container, with the settings that the pod has as variables.
fn config_map(pod: &Value) -> Value {
    let file = |container: &Value| {
        let settings = container["env"].as_array().into_iter().flatten();
        let lines = settings.map(|own| format!("{}: {}\n", text(&own["name"]), own["value"]));
        (format!("{}.yaml", text(&container["name"])), lines.collect::<String>().into())
    };
    let data: Map<_, _> =
        pod["spec"]["containers"].as_array().into_iter().flatten().map(file).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(pod), "data": data})
}

/// What the scheduler and the kubelet say while a pod starts.
fn events(pod: &Value) -> [Value; 4] {
    let [namespace, name] = ["namespace", "name"].map(|key| text(&pod["metadata"][key]));
    let (node, time) = (text(&pod["spec"]["nodeName"]), &pod["status"]["startTime"]);
    let [container, image] = ["name", "image"].map(|key| text(&pod["spec"]["containers"][0][key]));
    let uid = |of: &str| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(of.as_bytes()));
    [
        ("Scheduled", format!("Successfully assigned {namespace}/{name} to {node}")),
        ("Pulled", format!("Container image {image:?} already present on machine")),
        ("Created", format!("Created container: {container}")),
        ("Started", format!("Started container {container}")),
    ]
    .map(|(reason, message)| {
        let suffix = uid(&format!("{name}/{reason}"));
        json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": namespace, "name": format!("{name}.{}", &suffix[..16])},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid(name)},
            "reason": reason, "message": message, "type": "Normal", "count": 1,
            "source": {"component": "kubelet", "host": node}, "firstTimestamp": time, "lastTimestamp": time,
        })
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
