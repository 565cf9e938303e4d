//! An install's life among real pods: an upgrade from the last release, a rollout, a killed leader,
//! a warm restart and a workload, all while a reader follows the fleet.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testkit::{Cluster, Namespace, eventually};
use tokio::time::timeout;

use super::{
    Member,
    image::Build,
    reader::{Objects, Reader, pod_spec},
    release::{NAMESPACE, Release},
};
use crate::command;

const WORK: &str = "lifecycle";
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

/// Writes to the members, and knows what the reader must come to hold.
struct Writer<'a> {
    members: Vec<(&'a Cluster, Namespace)>,
    objects: Objects,
    deleted: BTreeSet<String>,
    writes: usize,
}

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
    run_workload(&members[0].cluster, &current.image(), &reader).await;

    reader.stop().await?;
    release.roll_out(current, &["--set=stateDir.enabled=false"]).await?;
    replace_replicas(hub, None).await?;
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
    let ready = "-ojsonpath={.items[*].status.containerStatuses[0].ready}";
    let pods = ["get", "pods", "-n", NAMESPACE, "-lapp.kubernetes.io/name", ready];
    eventually(
        "the old replicas to end",
        async || hub.kubectl().run(pods).await,
        |all| all == "true true",
    )
    .await;
    Ok(())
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

impl<'a> Writer<'a> {
    async fn new(members: &'a [Member]) -> Self {
        let mut writer = Self {
            members: Vec::new(),
            objects: Objects::new(),
            deleted: BTreeSet::new(),
            writes: 0,
        };
        for Member { cluster, .. } in members {
            let namespace = cluster.namespace_named(WORK).await;
            cluster.apply(namespace.config_map("steady", "0")).await;
            writer.objects.insert(format!("steady@{}", cluster.name()), "0".into());
            writer.members.push((cluster, namespace));
        }
        writer
    }

    /// Writes for as long as `upheaval` takes. The reader must then come to hold what the members
    /// do, without having heard of a delete that did not happen.
    async fn check_through(
        &mut self,
        what: &str,
        reader: &Reader,
        upheaval: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut upheaval = pin!(upheaval);
        loop {
            self.write().await;
            if let Ok(outcome) = timeout(WRITE_INTERVAL, &mut upheaval).await {
                outcome?;
                break;
            }
        }
        self.write().await;
        let heard = reader
            .until(&format!("the reader to converge after {what}"), |heard| {
                heard.objects == self.objects
            })
            .await;
        let untrue: Vec<_> = heard.deleted.difference(&self.deleted).collect();
        ensure!(untrue.is_empty(), "through {what}, the reader was told that {untrue:?} are gone");
        eprintln!("through {what} the reader converged, after {} writes in all", self.writes);
        Ok(())
    }

    /// Changes one ConfigMap, makes one, and deletes an older one. No name is used twice.
    async fn write(&mut self) {
        self.writes += 1;
        let (number, count) = (self.writes, self.members.len());
        let (cluster, namespace) = &self.members[number % count];
        let qualified = |name: &str| format!("{name}@{}", cluster.name());
        for name in ["changing", &format!("brief-{number}")] {
            cluster.apply(namespace.config_map(name, &number.to_string())).await;
            self.objects.insert(qualified(name), number.to_string());
        }
        let older = format!("brief-{}", number.saturating_sub(5 * count));
        if self.objects.remove(&qualified(&older)).is_some() {
            self.deleted.insert(qualified(&older));
            cluster.delete(&namespace.config_map(&older, "")).await;
        }
    }
}
