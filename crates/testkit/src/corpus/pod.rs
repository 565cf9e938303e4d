//! Does to a pod template what a controller, the API server, the scheduler and a kubelet would.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    managed_fields,
    stencil::{Draft, Slot, Stencil},
    words,
};

const CONTAINER_LISTS: [(&str, &str); 2] =
    [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")];

/// What owns the pods of a workload.
pub(super) struct Controller {
    kind: Kind,
    name: String,
    hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "they are the kinds of Kubernetes")]
enum Kind {
    ReplicaSet,
    StatefulSet,
    DaemonSet,
}

impl Controller {
    pub(super) fn new(random: &mut Rng, workload: &str) -> Self {
        let hash = words::suffix(random, 10);
        let (kind, name) = match random.u8(..100) {
            0..80 => (Kind::ReplicaSet, format!("{workload}-{hash}")),
            80..93 => (Kind::StatefulSet, workload.into()),
            _ => (Kind::DaemonSet, workload.into()),
        };
        Self { kind, name, hash }
    }

    pub(super) fn pod_names(&self, random: &mut Rng, count: usize) -> Vec<String> {
        match self.kind {
            Kind::StatefulSet => (0..count).map(|index| format!("{}-{index}", self.name)).collect(),
            Kind::ReplicaSet | Kind::DaemonSet => words::suffixed(random, &self.name, count),
        }
    }

    fn adopt(&self, random: &mut Rng, metadata: &mut Value, spec: &mut Value) {
        let Self { kind, name, hash } = self;
        metadata["generateName"] = format!("{name}-").into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": format!("{kind:?}"), "name": name,
            "uid": words::uuid(random), "controller": true, "blockOwnerDeletion": true,
        }]);
        let labels = &mut metadata["labels"];
        match kind {
            Kind::ReplicaSet => labels["pod-template-hash"] = json!(hash),
            Kind::StatefulSet => {
                labels["controller-revision-hash"] = format!("{name}-{hash}").into();
                labels["statefulset.kubernetes.io/pod-name"] = json!(Slot::NAME);
                labels["apps.kubernetes.io/pod-index"] = json!(Slot::ORDINAL);
                (spec["hostname"], spec["subdomain"]) = (json!(Slot::NAME), json!(name));
            }
            Kind::DaemonSet => {
                labels["controller-revision-hash"] = json!(hash);
                labels["pod-template-generation"] = random.u8(1..30).to_string().into();
                let node =
                    json!({"key": "metadata.name", "operator": "In", "values": [Slot::NODE]});
                spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                    json!({"nodeSelectorTerms": [{"matchFields": [node]}]});
            }
        }
    }
}

pub(super) fn stencil(
    random: &mut Rng,
    namespace: &str,
    controller: &Controller,
    mut template: Value,
) -> Stencil {
    let (mut metadata, mut spec) = (json!({}), template["spec"].take());
    for key in ["labels", "annotations"] {
        if let Some(map) = template["metadata"].get_mut(key) {
            metadata[key] = map.take();
        }
    }
    controller.adopt(random, &mut metadata, &mut spec);
    default_spec(&mut spec);
    let creator = managed_fields::creator("kube-controller-manager", "v1", &metadata, &spec);
    admit(&mut spec);
    let status = status(random, &spec);
    let managed_fields = [creator, managed_fields::reporter("kubelet", "v1", &status)];
    let (kind, api_version, namespace) = ("Pod", "v1", Some(namespace));
    Stencil::new(Draft { kind, api_version, namespace, metadata, managed_fields, spec, status })
}

fn default_spec(spec: &mut Value) {
    default(spec, "dnsPolicy", "ClusterFirst");
    default(spec, "enableServiceLinks", true);
    default(spec, "restartPolicy", "Always");
    default(spec, "schedulerName", "default-scheduler");
    default(spec, "securityContext", json!({}));
    default(spec, "serviceAccountName", "default");
    default(spec, "terminationGracePeriodSeconds", 30);
    spec["serviceAccount"] = spec["serviceAccountName"].clone();
    for volume in elements(spec, "volumes") {
        for source in ["configMap", "secret", "projected", "downwardAPI"] {
            volume.get_mut(source).into_iter().for_each(|found| default(found, "defaultMode", 420));
        }
    }
    let mut mounted = Vec::new();
    for (list, _) in CONTAINER_LISTS {
        for container in elements(spec, list) {
            default_container(container);
            mounted.extend(elements(container, "volumeMounts").map(|mount| mount["name"].clone()));
        }
    }
    // The template of a StatefulSet leaves out the volumes that come from its claims.
    for name in mounted {
        if !elements(spec, "volumes").any(|volume| volume["name"] == name) {
            let claim = format!("{}-{}", name.as_str().unwrap_or_default(), Slot::NAME);
            let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": claim}});
            append(spec, "volumes", volume);
        }
    }
}

fn default_container(container: &mut Value) {
    default(container, "imagePullPolicy", "IfNotPresent");
    default(container, "resources", json!({}));
    default(container, "terminationMessagePath", "/dev/termination-log");
    default(container, "terminationMessagePolicy", "File");
    elements(container, "ports").for_each(|port| default(port, "protocol", "TCP"));
    for variable in elements(container, "env") {
        if let Some(field) = variable.get_mut("valueFrom").and_then(|from| from.get_mut("fieldRef"))
        {
            default(field, "apiVersion", "v1");
        }
    }
    for key in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.get_mut(key) else { continue };
        default(probe, "failureThreshold", 3);
        default(probe, "periodSeconds", 10);
        default(probe, "successThreshold", 1);
        default(probe, "timeoutSeconds", 1);
        probe.get_mut("httpGet").into_iter().for_each(|get| default(get, "scheme", "HTTP"));
    }
}

/// Adds what admission and the scheduler add, which no manager owns.
fn admit(spec: &mut Value) {
    spec["nodeName"] = json!(Slot::NODE);
    if spec.get("priorityClassName").is_none() {
        default(spec, "priority", 0);
        default(spec, "preemptionPolicy", "PreemptLowerPriority");
    }
    for taint in ["not-ready", "unreachable"] {
        let toleration = json!({
            "key": format!("node.kubernetes.io/{taint}"), "operator": "Exists",
            "effect": "NoExecute", "tolerationSeconds": 300,
        });
        append(spec, "tolerations", toleration);
    }
    if spec["automountServiceAccountToken"] == false {
        return;
    }
    let name = format!("kube-api-access-{}", Slot::SUFFIX);
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    let token = json!({"name": name, "projected": {"defaultMode": 420, "sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
    ]}});
    append(spec, "volumes", token);
    let path = "/var/run/secrets/kubernetes.io/serviceaccount";
    for (list, _) in CONTAINER_LISTS {
        for container in elements(spec, list) {
            let mount = json!({"name": name, "mountPath": path, "readOnly": true});
            append(container, "volumeMounts", mount);
        }
    }
}

fn status(random: &mut Rng, spec: &Value) -> Value {
    let mut status = json!({
        "phase": "Running", "qosClass": "BestEffort", "startTime": Slot::CREATED,
        "hostIP": Slot::HOST_IP, "hostIPs": [{"ip": Slot::HOST_IP}],
        "podIP": Slot::POD_IP, "podIPs": [{"ip": Slot::POD_IP}],
    });
    for (kind, time) in [
        ("PodReadyToStartContainers", Slot::CREATED.nth(1)),
        ("Initialized", Slot::CREATED.nth(2)),
        ("Ready", Slot::CHANGED.nth(4)),
        ("ContainersReady", Slot::CHANGED.nth(4)),
        ("PodScheduled", Slot::CREATED),
    ] {
        let condition = json!({
            "type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": time,
        });
        append(&mut status, "conditions", condition);
    }
    let containers = CONTAINER_LISTS.iter().flat_map(|(list, statuses)| {
        spec[list].as_array().into_iter().flatten().map(move |container| (*statuses, container))
    });
    for (index, (statuses, container)) in containers.enumerate() {
        if container["resources"] != json!({}) {
            status["qosClass"] = "Burstable".into();
        }
        let mut report = container_status(random, container, index);
        if statuses == "initContainerStatuses" {
            (report["started"], report["restartCount"]) = (false.into(), 0.into());
            report["state"] = json!({"terminated": {
                "exitCode": 0, "reason": "Completed", "containerID": report["containerID"],
                "startedAt": Slot::CREATED.nth(1), "finishedAt": Slot::CREATED.nth(2),
            }});
        }
        append(&mut status, statuses, report);
    }
    status
}

fn container_status(random: &mut Rng, container: &Value, index: usize) -> Value {
    let image = container["image"].as_str().unwrap_or_default();
    let repository = image.split([':', '@']).next().unwrap_or_default();
    let mut status = json!({
        "name": container["name"], "image": image, "ready": true, "started": true,
        "imageID": format!("{repository}@sha256:{}", words::digest(random)),
        "containerID": format!("containerd://{}", Slot::DIGEST.nth(index)),
        "restartCount": Slot::COUNT, "resources": container["resources"],
        "state": {"running": {"startedAt": Slot::CHANGED.nth(3)}}, "lastState": {},
    });
    for mount in container["volumeMounts"].as_array().into_iter().flatten() {
        let mut report = json!({"name": mount["name"], "mountPath": mount["mountPath"]});
        if mount["readOnly"] == true {
            (report["readOnly"], report["recursiveReadOnly"]) = (true.into(), "Disabled".into());
        }
        append(&mut status, "volumeMounts", report);
    }
    status
}

fn default(object: &mut Value, key: &str, value: impl Into<Value>) {
    if let Some(members) = object.as_object_mut() {
        members.entry(key).or_insert_with(|| value.into());
    }
}

fn elements<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn append(object: &mut Value, key: &str, element: Value) {
    match &mut object[key] {
        Value::Array(elements) => elements.push(element),
        absent => *absent = vec![element].into(),
    }
}
