//! A cold start of `cluster-manager serve`, and then one from the files that it has left.

use std::fs;

use anyhow::Result;
use bench::protocol::Client::{Fleetwatch, Warm};
use testkit::Scratch;
use tokio::time::Instant;

use super::{Scenario, served};
use crate::{Bench, results::Metric, serve::Serve};

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    let (clusters, pods) = (bench.sizes.queried_clusters, bench.sizes.served_pods);
    let fleet = served::pods_and_nodes(bench, [clusters, pods, 0]).await?;
    let sent = || fleet.members().iter().map(|member| member.bytes_sent()).sum::<usize>() as f64;
    for _ in bench.turns(&[Fleetwatch]) {
        let folder = Scratch::new()?;
        let args = ["pods", "--state-dir", &folder.path().to_string_lossy()];
        for client in [Fleetwatch, Warm] {
            let (start, before) = (Instant::now(), sent());
            let serve = Serve::start(bench, &fleet.kubeconfig(), &args).await?;
            let values = [
                (Metric::AnswerTime, serve.answered_after.as_secs_f64()),
                (Metric::SyncTime, start.elapsed().as_secs_f64()),
                (Metric::SyncCpu, serve.meter.cpu()? / (clusters * pods) as f64),
                (Metric::SyncBytes, sent() - before),
                (Metric::Resident, serve.meter.resident()?),
            ];
            served::expect(&serve, "/clusters/c0/api/v1/pods", pods).await?;
            serve.stop()?;
            let sizes = fs::read_dir(folder.path())?.map(|file| Ok(file?.metadata()?.len()));
            let saved = (Metric::SavedBytes, sizes.sum::<Result<u64>>()? as f64);
            bench.results.add(Scenario::Restart, client, &[&values[..], &[saved]].concat());
        }
    }
    Ok(())
}
