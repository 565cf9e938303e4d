//! Whole fleets under `cluster-manager serve`. Nothing forces a collection here.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bench::protocol::Client::Fleetwatch;
use serde::{Deserialize, de::IgnoredAny};
use testkit::{
    corpus::Corpus,
    fleet::{Contents, Fleet, Kind},
};
use tokio::time::{Instant, sleep};

use super::Scenario;
use crate::{
    Bench,
    data::records,
    results::Metric,
    serve::{Serve, get},
};

/// The clusters take turns at this many sets of objects, since all would not fit in memory as JSON.
const DISTINCT_CLUSTERS: u64 = 5;

pub(super) async fn large(bench: &mut Bench) -> Result<()> {
    let sizes = &bench.sizes;
    let fleet = [sizes.served_clusters, sizes.served_pods, sizes.served_nodes];
    hold(bench, Scenario::Serve, fleet, bench.runs()).await
}

pub(super) async fn huge(bench: &mut Bench) -> Result<()> {
    let (objects, nodes) = (bench.sizes.pods, bench.sizes.pods / 20);
    hold(bench, Scenario::Huge, [bench.sizes.huge_clusters, objects - nodes, nodes], 1).await
}

async fn hold(
    bench: &mut Bench,
    scenario: Scenario,
    [clusters, pods, nodes]: [usize; 3],
    runs: usize,
) -> Result<()> {
    let fleet = pods_and_nodes(bench, [clusters, pods, nodes]).await?;
    for client in bench.turns(&[Fleetwatch]).into_iter().take(runs) {
        let start = Instant::now();
        let serve = Serve::start(bench, &fleet.kubeconfig(), &["pods", "nodes"]).await?;
        let objects = (clusters * (pods + nodes)) as f64;
        let values = [
            (Metric::SyncTime, start.elapsed().as_secs_f64()),
            (Metric::SyncCpu, serve.meter.cpu()? / objects),
            (Metric::Resident, serve.meter.resident()?),
            (Metric::PeakResident, serve.meter.peak_resident()?),
        ];
        // These fail unless every member has synced, and a list is whole or absent.
        get(&serve.client, "/qualified/api/v1/nodes?labelSelector=none").await?;
        expect(&serve, &format!("/clusters/c{}/api/v1/pods", clusters - 1), pods).await?;
        expect(&serve, "/clusters/c0/api/v1/nodes", nodes).await?;
        bench.results.add(scenario, client, &values);
    }
    Ok(())
}

pub(super) async fn idle(bench: &mut Bench) -> Result<()> {
    let (clusters, time) = (bench.sizes.idle_clusters, bench.sizes.idle_time);
    let fleet = start(clusters, |corpus| {
        let (pods, nodes, releases) =
            (corpus.pods(10), corpus.nodes(2), corpus.custom_resources(3));
        let kinds = [(Kind::Pod, pods), (Kind::Node, nodes), (Kind::Release, releases)];
        kinds.map(|(kind, items)| (kind, records(&items))).into()
    });
    let fleet = fleet.await?;
    for client in bench.turns(&[Fleetwatch]) {
        let resources = ["pods", "nodes", "configmaps", "namespaces", "releases"];
        let serve = Serve::start(bench, &fleet.kubeconfig(), &resources).await?;
        // Discovery is read a few more times after the start.
        sleep(time / 6).await;
        let (before, start) = (serve.meter.cpu()?, Instant::now());
        sleep(time).await;
        let connections = fleet.members().iter().map(|member| member.connections()).max();
        let values = [
            (Metric::IdleCpu, (serve.meter.cpu()? - before) / start.elapsed().as_secs_f64()),
            (Metric::ClusterMemory, serve.meter.resident()? / clusters as f64),
            (Metric::Connections, connections.unwrap_or(0) as f64),
        ];
        expect(&serve, "/qualified/apis/corpus.example.com/v1/releases", 3 * clusters).await?;
        bench.results.add(Scenario::Idle, client, &values);
    }
    Ok(())
}

pub(super) async fn pods_and_nodes(
    bench: &Bench,
    [clusters, pods, nodes]: [usize; 3],
) -> Result<Fleet> {
    let mut distinct = Vec::<Contents>::new();
    for corpus in (1..=DISTINCT_CLUSTERS).map(Corpus::new) {
        let (mut pods, nodes) = (records(&corpus.pods(pods)), records(&corpus.nodes(nodes)));
        bench.data.add_protobuf(Arc::make_mut(&mut pods).as_mut_slice())?;
        distinct.push([(Kind::Pod, pods), (Kind::Node, nodes)].into());
    }
    Fleet::start(distinct.into_iter().cycle().take(clusters)).await
}

pub(super) async fn start(clusters: usize, contents: impl Fn(Corpus) -> Contents) -> Result<Fleet> {
    let distinct: Vec<_> = (1..=DISTINCT_CLUSTERS).map(Corpus::new).map(contents).collect();
    Fleet::start(distinct.into_iter().cycle().take(clusters)).await
}

pub(super) async fn expect(serve: &Serve, path: &str, count: usize) -> Result<()> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<IgnoredAny>,
    }
    let List { items } = serde_json::from_slice(&get(&serve.client, path).await?)?;
    ensure!(items.len() == count, "{path} has {} objects, not {count}", items.len());
    Ok(())
}
