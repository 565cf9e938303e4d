//! Invents pod templates, as people and charts write them: without the server's defaults.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::words::{chance, coined, digest, phrase, pick, setting, version, word};

const REGISTRIES: [&str; 4] =
    ["registry.example.com", "images.example.org/mirror", "eu.cr.example.net/prod", "example.com"];

pub(super) fn invent(random: &mut Rng, namespace: &str, name: &str) -> Value {
    let volumes: Vec<Value> = (0..random.usize(..5)).map(|n| volume(random, name, n)).collect();
    let mut spec = json!({"serviceAccountName": name});
    let mut containers = vec![container(random, namespace, name, &volumes, 26)];
    for (percent, list) in [(30, "containers"), (8, "containers"), (20, "initContainers")] {
        if chance(random, percent) {
            let name = format!("{}-{}", phrase(random, 2, "-"), containers.len());
            let mut other = container(random, namespace, &name, &volumes, 6);
            if list == "containers" {
                containers.push(other);
            } else if let Some(fields) = other.as_object_mut() {
                fields.retain(|key, _| !key.ends_with("Probe") && key != "ports");
                spec[list] = vec![other].into();
            }
        }
    }
    spec["containers"] = containers.into();
    if !volumes.is_empty() {
        spec["volumes"] = volumes.into();
    }
    place(random, name, &mut spec);
    let mut template = json!({"metadata": metadata(random, namespace, name)});
    template["spec"] = spec;
    template
}

pub(super) fn metadata(random: &mut Rng, namespace: &str, name: &str) -> Value {
    let mut labels = json!({"app.kubernetes.io/name": name});
    for (percent, key, value) in [
        (60, "app.kubernetes.io/instance", format!("{name}-{}", word(random))),
        (50, "app.kubernetes.io/component", word(random).into()),
        (40, "app.kubernetes.io/version", version(random)),
        (30, "app.kubernetes.io/part-of", namespace.into()),
        (30, "helm.sh/chart", format!("{name}-{}", &version(random)[1..])),
        (40, "team", coined(random)),
    ] {
        if chance(random, percent) {
            labels[key] = value.into();
        }
    }
    let mut annotations = Map::new();
    if chance(random, 35) {
        annotations.insert(format!("checksum/{}", word(random)), digest(random).into());
    }
    if chance(random, 40) {
        annotations.insert("prometheus.io/scrape".into(), "true".into());
        annotations
            .insert("prometheus.io/port".into(), random.u16(1024..10_000).to_string().into());
    }
    for _ in 0..random.usize(..3) {
        let key = format!("{}.example.com/{}", word(random), phrase(random, 3, "-"));
        annotations.insert(key, setting(random).into());
    }
    match annotations.is_empty() {
        true => json!({"labels": labels}),
        false => json!({"labels": labels, "annotations": annotations}),
    }
}

pub(super) fn image(random: &mut Rng, project: &str, name: &str) -> String {
    let tag = if chance(random, 70) { version(random) } else { digest(random)[..12].into() };
    format!("{}/{project}/{name}:{tag}", pick(random, &REGISTRIES))
}

fn container(random: &mut Rng, project: &str, name: &str, volumes: &[Value], most: usize) -> Value {
    let mut container = json!({"name": name, "image": image(random, project, name)});
    let mut set = |key: &str, values: Vec<Value>| {
        if !values.is_empty() {
            container[key] = values.into();
        }
    };
    if chance(random, 40) {
        set("command", vec![format!("/usr/local/bin/{name}").into(), word(random).into()]);
    }
    let flag = |random: &mut Rng| format!("--{}={}", phrase(random, 3, "-"), setting(random));
    set("args", (0..random.usize(..=most / 3)).map(|_| flag(random).into()).collect());
    let keys: BTreeSet<_> = (0..random.usize(..=most)).map(|_| phrase(random, 4, "_")).collect();
    let prefix = if random.bool() { format!("{}_", coined(random)) } else { String::new() };
    set("env", keys.iter().map(|key| variable(random, name, &prefix, key)).collect());
    let mounts = volumes.iter().filter_map(|volume| {
        let root = pick(random, &["/etc", "/var/lib", "/var/run", "/app", "/opt"]);
        let path = format!("{root}/{}/{}", word(random), volume["name"].as_str()?);
        let mut mount = json!({"name": volume["name"], "mountPath": path});
        if random.bool() {
            mount["readOnly"] = true.into();
        }
        chance(random, 75).then_some(mount)
    });
    set("volumeMounts", mounts.collect());
    let port = random.u16(1024..10_000);
    let ports = (port..).zip(["http", "metrics", "grpc"]).take(random.usize(..=3));
    set("ports", ports.map(|(port, name)| json!({"name": name, "containerPort": port})).collect());

    for (percent, key) in [(60, "livenessProbe"), (65, "readinessProbe"), (12, "startupProbe")] {
        if chance(random, percent) {
            container[key] = probe(random, port);
        }
    }
    if chance(random, 85) {
        let (cpu, memory) = (5 * random.u16(1..200), 16 * random.u16(1..32));
        container["resources"] = json!({
            "requests": {"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")},
            "limits": {"memory": format!("{}Mi", memory * 2)},
        });
    }
    if chance(random, 55) {
        container["securityContext"] = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": random.bool(),
            "runAsUser": random.u16(100..),
        });
    }
    container
}

fn variable(random: &mut Rng, workload: &str, prefix: &str, key: &str) -> Value {
    let name = format!("{prefix}{key}").to_ascii_uppercase();
    let source = match random.u8(..10) {
        0..5 => return json!({"name": name, "value": setting(random)}),
        5..8 => json!({"configMapKeyRef": {
            "name": format!("{workload}-config"), "key": key.replace('_', "."), "optional": true,
        }}),
        8 => json!({"secretKeyRef": {"name": phrase(random, 3, "-"), "key": word(random)}}),
        _ => {
            let path = ["metadata.name", "metadata.namespace", "spec.nodeName", "status.podIP"];
            json!({"fieldRef": {"fieldPath": pick(random, &path)}})
        }
    };
    let mut variable = json!({"name": name});
    variable["valueFrom"] = source;
    variable
}

fn probe(random: &mut Rng, port: u16) -> Value {
    let mut probe = match random.u8(..10) {
        0 => json!({"exec": {"command": [format!("/bin/{}", word(random)), word(random)]}}),
        1 | 2 => json!({"tcpSocket": {"port": port}}),
        3..6 => json!({"httpGet": {"path": format!("/{}", phrase(random, 2, "/")), "port": port}}),
        _ => json!({"httpGet": {"path": pick(random, &["/healthz", "/readyz"]), "port": port}}),
    };
    for key in ["initialDelaySeconds", "periodSeconds", "timeoutSeconds", "failureThreshold"] {
        if random.bool() {
            probe[key] = random.u8(1..=30).into();
        }
    }
    probe
}

fn volume(random: &mut Rng, workload: &str, index: usize) -> Value {
    let name = format!("{}-{}", word(random), ["config", "data", "certs", "tmp"][index % 4]);
    let source = format!("{workload}-{}", word(random));
    match random.u8(..8) {
        0..3 => json!({"name": name, "configMap": {"name": source}}),
        3..5 => json!({"name": name, "secret": {"secretName": source}}),
        5 => json!({"name": name, "persistentVolumeClaim": {"claimName": source}}),
        _ => json!({"name": name, "emptyDir": {}}),
    }
}

/// Adds what decides where and how the pods run.
fn place(random: &mut Rng, name: &str, spec: &mut Value) {
    let selector = json!({"matchLabels": {"app.kubernetes.io/name": name}});
    if chance(random, 30) {
        let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
        spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": random.u8(1..=100), "podAffinityTerm": term}]);
    }
    if chance(random, 15) {
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": random.u8(1..4),
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }]);
    }
    if chance(random, 40) {
        spec["nodeSelector"] = json!({"kubernetes.io/os": "linux", "pool": word(random)});
    }
    if chance(random, 25) {
        let (key, value) = (phrase(random, 2, "-"), word(random));
        spec["tolerations"] =
            json!([{"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}]);
    }
    if chance(random, 40) {
        let profile = json!({"type": "RuntimeDefault"});
        spec["securityContext"] =
            json!({"fsGroup": random.u16(100..), "runAsNonRoot": true, "seccompProfile": profile});
    }
    if chance(random, 25) {
        spec["imagePullSecrets"] = json!([{"name": format!("{}-pull", coined(random))}]);
    }
}
