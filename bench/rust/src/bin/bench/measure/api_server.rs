//! A real kube-apiserver: the clients sync from it, and the gateway answers the same lists.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use bench::{digest::Digest, protocol::Client};
use futures::{StreamExt, stream};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use testkit::{
    Cluster, ControlPlane, Kubeconfig,
    corpus::{Corpus, Item},
};

use super::{EVERY_CLIENT, Scenario, side_by_side::first_sync};
use crate::{
    Bench, data,
    meter::Meter,
    peer::{Peer, Settings},
    results::Metric,
    serve::{Serve, get},
};

/// The server answers version 0 from its watch cache, which is its cheapest way.
const PODS: &str = "/api/v1/pods?resourceVersion=0";

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    let mut plane = ControlPlane::builder().name("real").try_start().await?;
    let server = Meter { pid: plane.pid().context("the server is not running")? };
    load(&plane, &Corpus::new(1).pods(bench.sizes.real_pods)).await;

    // A consistent list: the watch cache may still lag behind the last write.
    let list = get(&plane.client(), "/api/v1/pods").await?;
    let pods = serde_json::from_slice::<List<&RawValue>>(&list)?.items;
    let (mut expected, mut contexts) = (Digest::default(), Vec::new());
    for name in (0..bench.sizes.real_clusters).map(|index| format!("c{index}")) {
        pods.iter().try_for_each(|pod| data::add(&mut expected, &name, pod.get().as_bytes()))?;
        contexts.push(plane.kubeconfig().named(&name));
    }
    for client in bench.turns(&EVERY_CLIENT) {
        // With an etcd that is too old for streaming lists, kube has nothing to fall back on.
        let paged = matches!(client, Client::KubeTyped | Client::KubeDynamic);
        let settings = Settings { paged, ..client.into() };
        let mut peer = Peer::start(bench, settings, &Kubeconfig::merge(&contexts)).await?;
        let values = first_sync(&mut peer, expected.objects as f64).await?;
        peer.verify(expected).await?;
        bench.results.add(Scenario::ApiServer, client, &values);
    }
    compare_lists(bench, &plane, server, &commonest_label(&list)?).await
}

pub(super) async fn load(cluster: &Cluster, pods: &[Item]) {
    for name in pods.iter().filter_map(Item::namespace).collect::<BTreeSet<_>>() {
        let metadata = json!({"name": name});
        cluster
            .create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;
    }
    let create = async |pod: &Item| {
        let manifest = pod.manifest();
        cluster.patch_status(&cluster.create(&manifest).await, manifest["status"].clone()).await;
    };
    stream::iter(pods).for_each_concurrent(8, create).await;
}

async fn compare_lists(
    bench: &mut Bench,
    real: &Cluster,
    server: Meter,
    label: &str,
) -> Result<()> {
    let turns = bench.turns(&[Client::Fleetwatch]);
    if turns.is_empty() {
        return Ok(());
    }
    let args = ["pods", "--keep-managed-fields"];
    let gateway = Serve::start(bench, &real.kubeconfig().text(), &args).await?;
    let sides = [
        (Client::ApiServer, server, real.client(), ""),
        (Client::Fleetwatch, gateway.meter, gateway.client.clone(), "/clusters/real"),
    ];
    let selected = format!("{PODS}&labelSelector={}", label.replace('=', "%3D"));
    for (metric, path) in [(Metric::ListCpu, PODS), (Metric::SelectedListCpu, &selected)] {
        let mut count = None;
        for (side, meter, client, prefix) in turns.iter().flat_map(|_| &sides) {
            let path = format!("{prefix}{path}");
            let list = get(client, &path).await?;
            let listed = serde_json::from_slice::<List<&RawValue>>(&list)?.items.len();
            ensure!(*count.get_or_insert(listed) == listed, "the two answers to {path} differ");
            // A shorter list is repeated more often, to take about as long.
            let repeats =
                bench.sizes.gateway_lists * (bench.sizes.real_pods / listed.max(1)).min(20);
            let before = meter.cpu()?;
            for _ in 0..repeats {
                get(client, &path).await?;
            }
            let each = (meter.cpu()? - before) / repeats as f64;
            bench.results.add(Scenario::ApiServer, *side, &[(metric, each)]);
        }
    }
    Ok(())
}

/// A selector for the workload with the most pods.
fn commonest_label(list: &[u8]) -> Result<String> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: ObjectMeta,
    }
    let mut counts = BTreeMap::<String, usize>::new();
    for pod in serde_json::from_slice::<List<Pod>>(list)?.items {
        if let Some(hash) = pod.metadata.labels.unwrap_or_default().remove("pod-template-hash") {
            *counts.entry(hash).or_default() += 1;
        }
    }
    let (hash, _) = counts.into_iter().max_by_key(|(_, count)| *count).context("no Deployment")?;
    Ok(format!("pod-template-hash={hash}"))
}
