//! The clients in turn, on the same simulated fleet.

use anyhow::{Result, ensure};
use bench::protocol::{Client, Command};

use super::{EVERY_CLIENT, Scenario, changes::Author};
use crate::{
    Bench,
    data::{self, Variety},
    peer::Peer,
    results::Metric,
};

pub(super) async fn every_phase(bench: &mut Bench) -> Result<()> {
    let (data, sizes, scenario) = (&bench.data, &bench.sizes, Scenario::Peers);
    let pods = data.pods(Variety::Generated, sizes.clusters, sizes.pods)?.with_protobuf(data)?;
    let mut author = Author::new(&pods);
    let mut write = |count| author.updates(count).with_protobuf(data);
    let (relist, flood, paced) = (write(0)?, write(sizes.updates)?, write(sizes.updates)?);
    let mut containers = None;
    for client in bench.turns(&EVERY_CLIENT) {
        let fleet = pods.serve().await?;
        let mut peer = Peer::start(bench, client.into(), &fleet.kubeconfig()).await?;
        let mut values = first_sync(&mut peer, pods.count()).await?;
        if client != Client::Floor {
            let relisted = relist.relist(&fleet, &mut peer).await?;
            // Garbage from one phase must not be charged to the next.
            peer.tell(Command::Collect).await?;
            let flooded = flood.flood(&fleet, &mut peer).await?;
            let delays = paced.pace(&fleet, &mut peer, bench.sizes.rate).await?;
            values.extend([
                (Metric::RelistPeak, relisted.peak / pods.count()),
                (Metric::RelistCpu, relisted.cpu / pods.count()),
                (Metric::UpdateCpu, flooded.cpu / flood.count()),
                (Metric::MedianDelay, delays[delays.len() / 2]),
                (Metric::TailDelay, delays[delays.len() * 99 / 100]),
            ]);
            let reads =
                [(Metric::ReadCpu, Command::Read), (Metric::ReadFieldsCpu, Command::ReadFields)];
            for &(metric, command) in &reads[..if client == Client::Fleetwatch { 2 } else { 1 }] {
                let mark = peer.mark()?;
                let counted: usize = peer.ask(command).await?;
                values.push((metric, peer.since(mark)?.cpu / pods.count()));
                ensure!(*containers.get_or_insert(counted) == counted, "{client} misreads pods");
            }
            peer.verify(data::digest(&fleet)?).await?;
        }
        bench.results.add(scenario, client, &values);
    }
    Ok(())
}

pub(super) async fn large(bench: &mut Bench) -> Result<()> {
    let (data, sizes) = (&bench.data, &bench.sizes);
    let pods = data.pods(Variety::Generated, sizes.large_clusters, sizes.pods)?;
    let pods = pods.with_protobuf(data)?;
    let relist = Author::new(&pods).updates(0).with_protobuf(data)?;
    let mut expected = None;
    for client in bench.turns(&[Client::Fleetwatch, Client::GoTyped]) {
        let fleet = pods.serve().await?;
        let mut peer = Peer::start(bench, client.into(), &fleet.kubeconfig()).await?;
        let mut values = first_sync(&mut peer, pods.count()).await?;
        let relisted = relist.relist(&fleet, &mut peer).await?;
        values.push((Metric::RelistPeak, relisted.peak / pods.count()));
        values.push((Metric::RelistCpu, relisted.cpu / pods.count()));
        let digest = expected.map_or_else(|| data::digest(&fleet), Ok)?;
        peer.verify(*expected.insert(digest)).await?;
        bench.results.add(Scenario::Large, client, &values);
    }
    Ok(())
}

pub(super) async fn variety(bench: &mut Bench, scenario: Scenario, variety: Variety) -> Result<()> {
    let (data, sizes) = (&bench.data, &bench.sizes);
    let pods = data.pods(variety, sizes.clusters, sizes.pods)?.with_protobuf(data)?;
    let fleet = pods.serve().await?;
    let expected = data::digest(&fleet)?;
    for client in bench.turns(&[Client::Fleetwatch, Client::GoTyped]) {
        let mut peer = Peer::start(bench, client.into(), &fleet.kubeconfig()).await?;
        let values = first_sync(&mut peer, pods.count()).await?;
        peer.verify(expected).await?;
        bench.results.add(scenario, client, &values);
    }
    Ok(())
}

pub(super) async fn first_sync(peer: &mut Peer, pods: f64) -> Result<Vec<(Metric, f64)>> {
    let usage = peer.sync().await?;
    let mut values = vec![(Metric::SyncCpu, usage.cpu / pods), (Metric::SyncTime, usage.time)];
    if peer.client != Client::Floor {
        values.push((Metric::Memory, peer.memory().await? / pods));
        values.push((Metric::SyncPeak, usage.peak / pods));
    }
    Ok(values)
}
