//! A custom resource like those of deployment tools: free-form values, and a status with prose.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    managed_fields,
    stencil::{Draft, Slot, Stencil},
    template,
    words::{chance, coined, phrase, pick, setting, version, word},
};

const API_VERSION: &str = "corpus.example.com/v1";

/// The CustomResourceDefinition of `releases.corpus.example.com`.
pub fn definition() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "releases.corpus.example.com"},
        "spec": {
            "group": "corpus.example.com",
            "scope": "Namespaced",
            "names": {"kind": "Release", "plural": "releases", "singular": "release"},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {
                    "type": "object", "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

pub(super) fn stencil(random: &mut Rng, namespace: &str, name: &str) -> Stencil {
    let metadata = template::metadata(random, namespace, name);
    let repository = format!("https://git.example.com/{}/{name}.git", coined(random));
    let spec = json!({
        "source": {"url": repository, "path": phrase(random, 4, "/"), "tag": version(random)},
        "target": {"namespace": namespace, "name": Slot::NAME},
        "interval": format!("{}m", random.u8(1..60)),
        "values": values(random, 2),
    });
    let inventory = (0..random.usize(2..12)).map(|_| {
        let kind = pick(random, &["ConfigMap", "Deployment", "Ingress", "Role", "Service"]);
        json!({"kind": kind, "name": format!("{}-{}", Slot::NAME, word(random)), "health": "Healthy"})
    });
    let status = json!({
        "inventory": Vec::from_iter(inventory),
        "attempts": Slot::COUNT,
        "lastAppliedRevision": format!("sha256:{}", Slot::DIGEST),
        "conditions": [{
            "type": "Ready", "status": "True", "reason": "Applied", "observedGeneration": 1,
            "message": format!("Applied {} after {}", Slot::NAME, phrase(random, 8, " ")),
            "lastTransitionTime": Slot::CHANGED.nth(4),
        }],
    });
    let managed_fields = [
        managed_fields::creator("deployer", API_VERSION, &metadata, &spec),
        managed_fields::reporter("release-controller", API_VERSION, &status),
    ];
    let (kind, api_version, namespace) = ("Release", API_VERSION, Some(namespace));
    Stencil::new(Draft { kind, api_version, namespace, metadata, managed_fields, spec, status })
}

fn values(random: &mut Rng, depth: usize) -> Value {
    let member = |_| {
        let value = match random.u8(..4) {
            _ if depth > 0 && chance(random, 45) => values(random, depth - 1),
            0 => random.bool().into(),
            1 => random.u16(..).into(),
            _ => setting(random).into(),
        };
        (word(random), value)
    };
    (0..3 + 2 * depth).map(member).collect()
}
