//! How Fleetwatch's cost grows with time and with size.

use anyhow::Result;
use bench::protocol::Client::Fleetwatch;

use super::{Scenario, changes::Author};
use crate::{
    Bench,
    data::{self, Pods, Variety},
    peer::{Peer, Settings},
    results::Metric,
};

pub(super) async fn churn(bench: &mut Bench) -> Result<()> {
    let pods = bench.data.pods(Variety::Generated, bench.sizes.clusters, bench.sizes.pods)?;
    let all = bench.sizes.clusters * bench.sizes.pods;
    for client in bench.turns(&[Fleetwatch]) {
        let (fleet, mut author) = (pods.serve().await?, Author::new(&pods));
        let mut peer = Peer::start(bench, client.into(), &fleet.kubeconfig()).await?;
        peer.sync().await?;
        let synced = peer.memory().await?;
        for _ in 0..10 {
            author.updates(all).flood(&fleet, &mut peer).await?;
        }
        let churned = peer.memory().await?;
        let relisted = author.updates(all).relist(&fleet, &mut peer).await?;
        peer.verify(data::digest(&fleet)?).await?;
        let values = [
            (Metric::Memory, synced / pods.count()),
            (Metric::ChurnedMemory, churned / pods.count()),
            (Metric::ChangedRelistPeak, relisted.peak / pods.count()),
        ];
        bench.results.add(Scenario::Churn, client, &values);
    }
    Ok(())
}

pub(super) async fn scale(bench: &mut Bench) -> Result<()> {
    let (pods, updates) = (bench.sizes.pods, bench.sizes.updates);
    let small = bench.data.pods(Variety::Generated, 1, pods)?;
    for (clusters, count, cpu, memory) in [
        (1, 10 * pods, Metric::ObjectsCpu, Metric::ObjectsMemory),
        (10, pods, Metric::ClustersCpu, Metric::ClustersMemory),
    ] {
        let large = bench.data.pods(Variety::Generated, clusters, count)?;
        for client in bench.turns(&[Fleetwatch]) {
            let (one, ten) = (sync(bench, &small).await?, sync(bench, &large).await?);
            let values = [(cpu, ten.0 / one.0), (memory, ten.1 / one.1)];
            bench.results.add(Scenario::Scale, client, &values);
        }
    }
    let updates = Author::new(&small).updates(updates);
    for client in bench.turns(&[Fleetwatch]) {
        let mut costs = Vec::new();
        for handlers in [10, 100] {
            let (fleet, settings) = (small.serve().await?, Settings { handlers, ..client.into() });
            let mut peer = Peer::start(bench, settings, &fleet.kubeconfig()).await?;
            peer.sync().await?;
            costs.push(updates.flood(&fleet, &mut peer).await?.cpu);
        }
        bench.results.add(Scenario::Scale, client, &[(Metric::HandlersCpu, costs[1] / costs[0])]);
    }
    Ok(())
}

/// The CPU time and the memory of a first sync.
async fn sync(bench: &Bench, pods: &Pods) -> Result<(f64, f64)> {
    let fleet = pods.serve().await?;
    let mut peer = Peer::start(bench, Fleetwatch.into(), &fleet.kubeconfig()).await?;
    Ok((peer.sync().await?.cpu, peer.memory().await?))
}
