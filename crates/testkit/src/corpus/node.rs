//! Nodes: alike within a pool, but each with its own identifiers and its own mix of images.

use std::net::Ipv4Addr;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    managed_fields,
    stencil::{Draft, Slot, Stencil},
    template, words,
};

const CONDITIONS: [[&str; 4]; 4] = [
    [
        "MemoryPressure",
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ],
    ["DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"],
    ["PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"],
    ["Ready", "True", "KubeletReady", "kubelet is posting ready status"],
];

/// Multiplying by an odd number scatters the indexes without ever making two equal.
pub(super) fn address(seed: u64, index: usize) -> Ipv4Addr {
    let scattered = (index as u32).wrapping_add(seed as u32).wrapping_mul(0x9e37_79b1);
    Ipv4Addr::from(10 << 24 | scattered & 0x00ff_ffff)
}

/// What the nodes of one cluster draw from.
pub(super) struct Cluster {
    region: String,
    /// Each with its name and its number of cores.
    pools: Vec<(String, u32)>,
    images: Vec<Value>,
}

impl Cluster {
    pub(super) fn new(random: &mut Rng) -> Self {
        let region = format!("{}-{}", words::coined(random), random.u8(1..4));
        let pools = (0..6).map(|_| (words::phrase(random, 2, "-"), 2 << random.u8(..5))).collect();
        let images = (0..1000).map(|_| {
            let (project, name) = (words::coined(random), words::phrase(random, 2, "-"));
            let tagged = template::image(random, &project, &name);
            let repository = tagged.split(':').next().unwrap_or_default();
            let pinned = format!("{repository}@sha256:{}", words::digest(random));
            json!({"names": [pinned, tagged], "sizeBytes": random.u32(1 << 20..1 << 30)})
        });
        Self { images: images.collect(), region, pools }
    }

    pub(super) fn stencil(&self, random: &mut Rng) -> Stencil {
        let (pool, cores) = &self.pools[random.usize(..self.pools.len())];
        let zone = format!("{}{}", self.region, random.char('a'..='c'));
        let instance = format!("i-{:016x}", random.u64(..));
        let metadata = json!({
            "labels": {
                "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "pool": pool,
                "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux",
                "kubernetes.io/hostname": Slot::NAME,
                "node.kubernetes.io/instance-type": format!("standard-{cores}"),
                "topology.kubernetes.io/region": self.region, "topology.kubernetes.io/zone": zone,
            },
            "annotations": {
                "csi.volume.kubernetes.io/nodeid": json!({"disk.example.com": instance}).to_string(),
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        });
        let range = format!("100.{}.{}.0/24", random.u8(64..128), random.u8(..));
        let provider = format!("cloud:///{zone}/{instance}");
        let spec = json!({"podCIDR": range, "podCIDRs": [range], "providerID": provider});
        let status = self.status(random, *cores);
        let managed_fields = [
            managed_fields::creator("kubelet", "v1", &metadata, &spec),
            managed_fields::reporter("kubelet", "v1", &status),
        ];
        let (kind, api_version, namespace) = ("Node", "v1", None);
        Stencil::new(Draft { kind, api_version, namespace, metadata, managed_fields, spec, status })
    }

    fn status(&self, random: &mut Rng, cores: u32) -> Value {
        let memory = cores * 4_000_000 + 2 * random.u32(..9000) + 1;
        let resources = |cpu: String, memory: u32| {
            json!({
                "cpu": cpu, "memory": format!("{memory}Ki"), "pods": "110",
                "ephemeral-storage": "104845292Ki", "hugepages-1Gi": "0", "hugepages-2Mi": "0",
            })
        };
        let conditions = CONDITIONS.map(|[kind, status, reason, message]| {
            json!({
                "type": kind, "status": status, "reason": reason, "message": message,
                "lastHeartbeatTime": Slot::CHANGED.nth(4), "lastTransitionTime": Slot::CREATED.nth(1),
            })
        });
        let mut status = json!({
            "capacity": resources(cores.to_string(), memory),
            "allocatable": resources(format!("{}m", cores * 1000 - 80), memory - 1_000_000),
            "conditions": conditions,
            "addresses": [
                {"type": "InternalIP", "address": Slot::HOST_IP},
                {"type": "Hostname", "address": Slot::NAME},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "nodeInfo": {
                "machineID": &words::digest(random)[..32],
                "systemUUID": Slot::UUID.nth(1), "bootID": Slot::UUID.nth(2),
                "kernelVersion": "6.12.40", "osImage": "Debian GNU/Linux 13 (trixie)",
                "containerRuntimeVersion": "containerd://2.1.4", "kubeletVersion": "v1.34.3",
                "kubeProxyVersion": "", "operatingSystem": "linux", "architecture": "amd64",
            },
        });
        // A few images are on most nodes, and most are on few.
        let mut images: Vec<&Value> = (0..random.usize(15..50))
            .map(|_| &self.images[(random.f64().powi(3) * self.images.len() as f64) as usize])
            .collect();
        images.sort_by_key(|image| std::cmp::Reverse(image["sizeBytes"].as_u64()));
        images.dedup();
        status["images"] = images.into_iter().cloned().collect();
        status
    }
}
