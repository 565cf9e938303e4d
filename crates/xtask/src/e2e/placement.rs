//! The placement example as three pods in the hub, through a rollout and a killed pod.

use std::{env::consts::OS, fs};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testkit::{Cluster, Scratch, eventually, eventually_eq};

use super::{Member, image::build_static};
use crate::command;

pub(super) const IMAGE: &str = "placement:local";
const NAMESPACE: &str = "placement-system";

pub(super) struct Example {
    definition: Value,
}

impl Example {
    /// `None` where there is no compiler for Linux.
    pub(super) async fn build() -> Result<Option<Self>> {
        if OS != "linux" {
            eprintln!(
                "the placement example is left out, since its image can be built only on Linux"
            );
            return Ok(None);
        }
        let (context, root) = (Scratch::new()?, command::root());
        let program = context.path().join("placement");
        fs::copy(build_static(&root, "fleetwatch-examples", "placement").await?, &program)?;
        let build = ["build", "--tag", IMAGE, "--file=examples/placement/Dockerfile"];
        command::run(command::new("docker").args(build).arg(context.path())).await?;
        let definition =
            serde_json::from_str(&command::output(command::new(&program).arg("crd")).await?)?;
        Ok(Some(Self { definition }))
    }

    pub(super) async fn check(self, hub: &Cluster, members: &[Member]) -> Result<()> {
        let _definition = hub.install_crd(self.definition).await;
        let kubectl = async |args: &[&str]| {
            command::run(hub.kubectl().command().args(["-n", NAMESPACE]).args(args)).await
        };
        let manifest = command::root().join("examples/placement/hub.yaml").display().to_string();
        kubectl(&["apply", "--filename", &manifest]).await?;
        for Member { cluster, server } in members {
            let kubeconfig =
                cluster.kubeconfig().with_cluster_field("server", server.as_str()).text();
            let labels =
                json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true", "example": "yes"});
            let metadata =
                json!({"namespace": NAMESPACE, "name": cluster.name(), "labels": labels});
            hub.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}})).await;
        }
        let metadata = json!({"namespace": "default", "name": "placed"});
        let image = pause_image(&members[0].cluster).await;
        let place = async |size: usize| {
            let spec = json!({"clusters": "example=yes", "image": image, "replicas": size});
            let placement = hub.apply(json!({"apiVersion": "example.fleetwatch.dev/v1", "kind": "Placement", "metadata": metadata, "spec": spec})).await;
            let ready = async || {
                hub.fetch(&placement).await.map(|own| own["status"]["readyReplicas"].clone())
            };
            eventually_eq(
                "the pods of every member to be ready",
                Some(json!(size * members.len())),
                ready,
            )
            .await;
            placement
        };
        kubectl(&["rollout", "status", "--timeout=2m", "deployment/placement"]).await?;
        place(1).await;

        let copy = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata});
        members[0].cluster.patch(&copy, json!({"spec": {"replicas": 0}})).await;
        let size = async || {
            members[0].cluster.fetch(&copy).await.map(|own| own["spec"]["replicas"].clone())
        };
        eventually_eq("the drift to be repaired", Some(json!(1)), size).await;

        kubectl(&["rollout", "restart", "deployment/placement"]).await?;
        place(2).await;
        kubectl(&["rollout", "status", "--timeout=2m", "deployment/placement"]).await?;
        kubectl(&["delete", "pods", "--all", "--force", "--grace-period=0"]).await?;
        let placement = place(3).await;

        hub.delete(&placement).await;
        eventually("the finalizer to be released", || hub.fetch(&placement), Option::is_none).await;
        for Member { cluster, .. } in members {
            ensure!(cluster.fetch(&copy).await.is_none(), "{} has kept its copy", cluster.name());
        }
        eprintln!(
            "the placement example placed, repaired, gathered and cleaned up, through a rollout and killed pods"
        );
        kubectl(&["delete", "--filename", &manifest, "--wait=false"]).await
    }
}

/// An image that runs without arguments, and that the nodes have without pulling it.
async fn pause_image(member: &Cluster) -> String {
    let names =
        async || member.kubectl().run(["get", "nodes", "-ojsonpath={..images[*].names[*]}"]).await;
    let is_pause = |name: &&str| name.contains("/pause:");
    let all =
        eventually("the node's pause image", names, |all| all.split(' ').any(|own| is_pause(&own)))
            .await;
    all.split(' ').find(is_pause).unwrap_or_default().to_owned()
}
