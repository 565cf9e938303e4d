//! An install's life among real pods: an upgrade from the last release, a rollout, a killed leader,
//! a warm restart, shards and a workload, all while a reader follows the fleet.

mod writer;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testkit::{Cluster, eventually, eventually_eq};

use self::writer::Writer;
use super::{
    Member,
    image::Build,
    reader::{Objects, Reader, pod_spec},
    release::{NAMESPACE, Release},
};
use crate::command;

const WORK: &str = "lifecycle";

/// Installs `released`, and ends with `current` installed and no member joined. The first member's
/// nodes must have the current image.
pub(super) async fn run(
    hub: &Cluster,
    members: &[Member],
    released: &Build,
    current: &Build,
) -> Result<Release> {
    restrict(hub).await;
    let old = Release::new(hub, released.program.clone()).await?;
    old.roll_out(released, &[]).await?;
    let mut writer = Writer::new(members).await;
    for member in members {
        old.join(member, &["--label=lifecycle=yes"]).await?;
    }
    let target = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": WORK},
        "spec": {"resources": [{"resource": "configmaps"}, {"resource": "pods"}]},
    });
    hub.apply(&target).await;
    wait(hub, "condition=Synced", &format!("watchtarget/{WORK}")).await;
    let reader = Reader::start(&old, &current.image(), WORK).await;
    writer.check_through("the start", &reader, async { Ok(()) }).await?;

    let (release, before) = (Release::new(hub, current.program.clone()).await?, joined(hub).await);
    writer
        .check_through("an upgrade", &reader, async {
            release.roll_out(current, &[]).await?;
            replace_replicas(hub, None).await
        })
        .await?;
    ensure!(joined(hub).await == before, "the upgrade has changed the members");
    writer.check_through("a rollout", &reader, replace_replicas(hub, Some("restart"))).await?;
    writer.check_through("the leader's death", &reader, kill_leader(hub)).await?;
    for Member { cluster, .. } in members {
        wait(hub, "condition=Ready", &format!("membercluster/{}", cluster.name())).await;
    }
    let warm = async {
        make_volumes(hub).await;
        let values = format!("--set=stateDir.enabled=true,stateDir.storageClassName={WORK}");
        release.roll_out(current, &["--timeout=2m", &values]).await?;
        restart_warm(hub).await
    };
    writer.check_through("a change to volumes, and a warm restart", &reader, warm).await?;

    let sharded = async {
        release.roll_out(current, &["--set=stateDir.enabled=false,sharding.enabled=true"]).await?;
        replace_replicas(hub, None).await
    };
    writer.check_through("a change to shards", &reader, sharded).await?;
    writer.check_through("more shards", &reader, scale(hub, 4)).await?;
    writer.check_through("fewer shards", &reader, scale(hub, 2)).await?;
    writer
        .check_through("a rollout of shards", &reader, replace_replicas(hub, Some("restart")))
        .await?;
    writer.check_through("a shard's death", &reader, kill_leader(hub)).await?;
    run_workload(&members[0].cluster, &current.image(), &reader).await;

    reader.stop().await?;
    for member in members {
        release.leave(member).await?;
    }
    hub.delete(&target).await;
    Ok(release)
}

/// Makes the hub namespace, which admits only pods that meet the restricted Pod Security Standard.
async fn restrict(hub: &Cluster) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"name": NAMESPACE, "labels": labels});
    hub.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
    let careless = ["run", "careless", "--image=none", "--dry-run=server", "-n", NAMESPACE];
    let refusal = async || hub.kubectl().output(careless).await.stderr;
    eventually("a careless pod to be refused", refusal, |text| text.contains("PodSecurity")).await;
}

async fn wait(hub: &Cluster, condition: &str, what: &str) {
    hub.kubectl().run(["wait", "--timeout=90s", "--for", condition, what]).await;
}

/// Each MemberCluster's identity and spec, and each member's Secret.
async fn joined(hub: &Cluster) -> [String; 2] {
    let (kubectl, each) =
        (hub.kubectl(), "-ojsonpath={range .items[*]}{.metadata.uid}{.spec}{.data}{end}");
    let secrets = ["get", "secrets", "-n", NAMESPACE, "-lfleetwatch.dev/member", each];
    [kubectl.run(["get", "memberclusters", each]).await, kubectl.run(secrets).await]
}

/// Runs `kubectl rollout ACTION`, if there is one, and waits until only two ready replicas are left.
pub(super) async fn replace_replicas(hub: &Cluster, action: Option<&str>) -> Result<()> {
    for action in action.into_iter().chain(["status"]) {
        let mut kubectl = hub.kubectl().command();
        command::run(kubectl.args([
            "rollout",
            action,
            "-n",
            NAMESPACE,
            "deployment/cluster-manager",
        ]))
        .await?;
    }
    wait_for_replicas(hub, 2).await;
    Ok(())
}

/// Waits until the target's status shows two copies of each member, in replicas that all still run.
async fn scale(hub: &Cluster, replicas: usize) -> Result<()> {
    let (kubectl, count) = (hub.kubectl(), format!("--replicas={replicas}"));
    kubectl.run(["scale", "-n", NAMESPACE, "deployment/cluster-manager", &count]).await;
    let pods = wait_for_replicas(hub, replicas).await;
    let shares = "-ojsonpath={range .status.replicas[*]}{.name} {.syncedClusters} {end}";
    let copies = async || {
        let shares = kubectl.run(["get", "watchtarget", WORK, shares]).await;
        let words = Vec::from_iter(shares.split_whitespace());
        let live = words.chunks_exact(2).filter(|own| pods.split(' ').any(|pod| pod == own[0]));
        (words.len() / 2, live.filter_map(|own| own[1].parse::<usize>().ok()).sum::<usize>())
    };
    eventually_eq("two copies of both members", (replicas, 4), copies).await;
    Ok(())
}

/// Waits until there are just `count` pods, all ready, and returns their names.
async fn wait_for_replicas(hub: &Cluster, count: usize) -> String {
    let pods = async |path: &str| {
        hub.kubectl().run(["get", "pods", "-n", NAMESPACE, "-lapp.kubernetes.io/name", path]).await
    };
    let ready = || pods("-ojsonpath={.items[*].status.containerStatuses[0].ready}");
    eventually_eq("the replicas", vec!["true"; count].join(" "), ready).await;
    pods("-ojsonpath={.items[*].metadata.name}").await
}

/// A volume for each replica, in two folders that every node has. So no provisioner is needed.
async fn make_volumes(hub: &Cluster) {
    let any_node =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    for folder in ["mnt", "srv"] {
        let spec = json!({
            "storageClassName": WORK, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "4Gi"},
            "local": {"path": format!("/{folder}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
        });
        let metadata = json!({"name": folder});
        hub.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})).await;
    }
}

/// Each replica of the StatefulSet must find what its last pod saved.
async fn restart_warm(hub: &Cluster) -> Result<()> {
    for action in ["status", "restart", "status"] {
        let rollout = ["rollout", action, "-n", NAMESPACE, "statefulset/cluster-manager"];
        command::run(hub.kubectl().command().args(rollout)).await?;
    }
    for pod in ["cluster-manager-0", "cluster-manager-1"] {
        let log = hub.kubectl().run(["logs", "-n", NAMESPACE, pod]).await;
        ensure!(log.contains("serving saved data"), "{pod} started cold:\n{log}");
    }
    Ok(())
}

/// The pod's hook outlasts the kubelet's patience, so the process is killed and hands over nothing.
async fn kill_leader(hub: &Cluster) -> Result<()> {
    let lease =
        ["get", "lease/cluster-manager", "-n", NAMESPACE, "-ojsonpath={.spec.holderIdentity}"];
    let holder = async || hub.kubectl().run(lease).await;
    let leader = eventually("a leader", holder, |name| !name.is_empty()).await;
    let (pod, _) = leader.rsplit_once('_').context("the leader's identity names no pod")?;
    let mut kubectl = hub.kubectl().command();
    command::run(kubectl.args([
        "delete",
        "pod",
        pod,
        "-n",
        NAMESPACE,
        "--force",
        "--grace-period=0",
    ]))
    .await?;
    eventually("another leader", holder, |name| !name.is_empty() && *name != leader).await;
    replace_replicas(hub, None).await
}

async fn run_workload(member: &Cluster, image: &str, reader: &Reader) {
    let labels = json!({"app": "workload"});
    // Without the right to list anything, this keeps trying and does nothing else.
    let template =
        json!({"metadata": {"labels": labels}, "spec": pod_spec(image, &["watch", "pods"])});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "workload", "namespace": WORK},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template},
    });
    let phases = |objects: &Objects| -> Vec<String> {
        let pods = objects.iter().filter(|(name, _)| name.starts_with("workload-"));
        pods.map(|(_, phase)| phase.clone()).collect()
    };
    member.create(&deployment).await;
    reader
        .until("the workload's pods to run", |heard| phases(&heard.objects) == ["Running"; 2])
        .await;
    member.delete(&deployment).await;
    reader.until("the workload's pods to go", |heard| phases(&heard.objects).is_empty()).await;
    eprintln!("the reader saw a Deployment's pods come and go");
}
