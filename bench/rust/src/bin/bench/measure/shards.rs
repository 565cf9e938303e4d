//! `cluster-manager run` with a real hub: one replica, and then four that hold one copy of each member.

use std::time::Duration;

use anyhow::{Result, ensure};
use bench::protocol::Client::{Fleetwatch, Sharded};
use futures::{TryStreamExt, future::try_join_all};
use http::Request;
use http_body_util::BodyExt;
use kube::client::Body;
use testkit::{ControlPlane, Port};
use tokio::time::{Instant, sleep};

use super::{Scenario, served};
use crate::{Bench, results::Metric, serve::Serve};

const REPLICAS: usize = 4;
const PODS: &str = "/qualified/api/v1/pods";

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    let (clusters, pods) = (bench.sizes.sharded_clusters, bench.sizes.pods / 2);
    let fleet = served::pods_and_nodes(bench, [clusters, pods, 0]).await?;
    let hub = ControlPlane::builder().name("hub").try_start().await?;
    hub.prepare_hub(&bench.programs.join("cluster-manager")).await;
    hub.watch_everywhere("pods").await;
    for (number, member) in fleet.members().iter().enumerate() {
        hub.join(&format!("c{number}"), member.kubeconfig()).await;
    }
    let run = ["run", "--hub-kubeconfig", &hub.kubeconfig_path().to_string_lossy()];
    let sent = || fleet.members().iter().map(|member| member.bytes_sent()).sum::<usize>() as f64;
    for _ in bench.turns(&[Fleetwatch]) {
        let mut size = None;
        for client in [Fleetwatch, Sharded] {
            // The last replicas were killed, and these would wait for their Leases to run out.
            hub.kubectl()
                .run([
                    "delete",
                    "--raw",
                    "/apis/coordination.k8s.io/v1/namespaces/fleetwatch-system/leases",
                ])
                .await;
            let (start, sent_before) = (Instant::now(), sent());
            let replicas = match client {
                Sharded => {
                    try_join_all((0..REPLICAS).map(|number| shard(bench, &run, number))).await?
                }
                _ => vec![Serve::launch(bench, &run, "127.0.0.1:0").await?],
            };
            let sync_time = start.elapsed().as_secs_f64();
            let cpu = || replicas.iter().map(|own| own.meter.cpu()).sum::<Result<f64>>();
            let mut values = vec![
                (Metric::SyncTime, sync_time),
                (Metric::SyncBytes, sent() - sent_before),
                (Metric::SyncCpu, cpu()? / (clusters * pods) as f64),
            ];
            // Members are handed over and statuses written for a while after the first sync.
            sleep(bench.sizes.idle_time / 3).await;
            let (before, idle) =
                (cpu()?, Duration::from_millis(100).max(bench.sizes.idle_time / 6));
            sleep(idle).await;
            values.push((Metric::IdleCpu, (cpu()? - before) / idle.as_secs_f64()));

            let before = cpu()?;
            let bytes = list_size(&replicas[0]).await?;
            values.push((Metric::ListCpu, cpu()? - before));
            ensure!(*size.get_or_insert(bytes) == bytes, "the two lists differ in size");
            let resident =
                replicas.iter().map(|own| own.meter.resident()).collect::<Result<Vec<_>>>()?;
            values.push((Metric::Resident, resident.into_iter().fold(0.0, f64::max)));
            served::expect(&replicas[0], &format!("/clusters/c{}/api/v1/pods", clusters - 1), pods)
                .await?;
            bench.results.add(Scenario::Shards, client, &values);
        }
    }
    Ok(())
}

async fn shard(bench: &Bench, run: &[&str], number: usize) -> Result<Serve> {
    let (port, name) = (Port::reserve()?, format!("cluster-manager-{number}"));
    let address = port.address().to_string();
    let flags =
        ["--sharded", "--copies=1", "--replica-name", &name, "--advertise-address", &address];
    Serve::launch(bench, &[run, &flags].concat(), &address).await
}

/// The list is too large to keep.
async fn list_size(replica: &Serve) -> Result<usize> {
    let response = replica.client.send(Request::get(PODS).body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "GET {PODS} failed with {}", response.status());
    let chunks = response.into_body().into_data_stream();
    Ok(chunks.try_fold(0, async |size, chunk| Ok(size + chunk.len())).await?)
}
