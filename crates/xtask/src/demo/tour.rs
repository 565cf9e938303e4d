//! What the demo does to its clusters, and what it expects of that.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, bail, ensure};
use testkit::{Cluster, PATIENCE};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{ChildStdout, Command},
    time::timeout,
};

use super::shell::{Shell, heading, say};

const FLEET: &str = "\
apiVersion: fleetwatch.dev/v1alpha1
kind: MemberCluster
metadata: {name: eu-1, labels: {region: eu}}
spec: {kubeconfigSecretRef: {name: eu-1}}
---
apiVersion: fleetwatch.dev/v1alpha1
kind: MemberCluster
metadata: {name: us-1, labels: {region: us}}
spec: {kubeconfigSecretRef: {name: us-1}}
---
apiVersion: fleetwatch.dev/v1alpha1
kind: WatchTarget
metadata: {name: workloads}
spec:
  resources:
  - {resource: pods}
  - {resource: namespaces}
  - {group: apps, resource: deployments}";

pub(super) async fn install(shell: &Shell, hub: &Cluster, program: &Path) -> Result<()> {
    heading("Installing the CRDs")?;
    let crds = Command::new(program).arg("crds").output().await;
    let crds = crds.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(crds.status.success(), "cluster-manager crds ended with {}", crds.status);
    shell.apply("hub", "cluster-manager crds", &String::from_utf8(crds.stdout)?).await?;
    // `kubectl wait` fails on a definition that has no conditions yet, and ignores discovery.
    for plural in ["memberclusters", "watchtargets"] {
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        hub.wait_for_crd(&hub.try_get(&format!("{path}/{plural}.fleetwatch.dev")).await?).await;
    }
    shell.kubectl("hub", "create namespace fleetwatch-system").await?;

    heading("Giving each member a pod (there are no nodes, so pods stay Pending)")?;
    shell.kubectl("eu-1", "run web --image=nginx").await?;
    shell.kubectl("us-1", "run batch --image=busybox").await.map(drop)
}

pub(super) async fn join(shell: &Shell) -> Result<()> {
    heading("Joining both members, and saying what to watch")?;
    for name in ["eu-1", "us-1"] {
        let create = "create secret generic -n fleetwatch-system";
        shell.kubectl("hub", &format!("{create} {name} --from-file=kubeconfig={name}")).await?;
    }
    shell.apply("hub", &format!("echo '{FLEET}'"), FLEET).await?;

    heading("The members turn Ready and Synced")?;
    for what in ["memberclusters --for=condition=Ready", "fleetwatch --for=condition=Synced"] {
        shell.kubectl("hub", &format!("wait {what} --all --timeout=2m")).await?;
    }
    shell.kubectl("hub", "get fleetwatch").await.map(drop)
}

pub(super) async fn change(shell: &Shell) -> Result<()> {
    heading("Changes in either member arrive in one watch")?;
    let mut watch = shell.start("fleet", "get pods -A --watch --output-watch-events")?;
    let mut events = BufReader::new(watch.stdout.take().context("kubectl has no output")?).lines();
    for _pod in ["web", "batch"] {
        expect(&mut events, &["ADDED"]).await?;
    }
    for (member, command, event, pod) in [
        ("us-1", "run web --image=nginx", "ADDED", "web"),
        ("eu-1", "label pod web tier=front", "MODIFIED", "web"),
        ("us-1", "delete pod batch", "DELETED", "batch"),
    ] {
        shell.kubectl(member, command).await?;
        expect(&mut events, &[event, member, pod]).await?;
    }
    watch.kill().await?;

    heading("kubectl reads the whole fleet from the cache")?;
    let table = shell.kubectl("fleet", "get pods -A").await?;
    let rows: Vec<_> = table.lines().skip(1).collect();
    let lists = |member| rows.iter().any(|row| has_words(row, &[member, "web"]));
    ensure!(rows.len() == 2 && lists("eu-1") && lists("us-1"), "expected a pod web in each member");
    Ok(())
}

/// Shows the watch's lines, up to one that has all of `words`.
async fn expect(events: &mut Lines<BufReader<ChildStdout>>, words: &[&str]) -> Result<()> {
    let read = async {
        while let Some(line) = events.next_line().await? {
            say(&format!("  watch | {line}"))?;
            if has_words(&line, words) {
                return Ok(());
            }
        }
        bail!("the watch ended before an event with {words:?}")
    };
    timeout(PATIENCE, read).await.with_context(|| format!("no event with {words:?} arrived"))?
}

fn has_words(line: &str, words: &[&str]) -> bool {
    let own: BTreeSet<_> = line.split_whitespace().collect();
    words.iter().all(|word| own.contains(word))
}
