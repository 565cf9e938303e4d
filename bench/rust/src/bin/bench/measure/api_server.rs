//! A real kube-apiserver: the clients sync from it, and the gateway answers the same lists.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bench::protocol::Client::{self, Fleetwatch, GoDynamic, GoStreaming, GoTyped};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::value::RawValue;
use testkit::Cluster;

use super::{EVERY_CLIENT, Scenario, side_by_side::first_sync};
use crate::{
    Bench,
    meter::Meter,
    peer::{Peer, Settings},
    real_server::{Kind, List, RealServer},
    results::Metric,
    serve::{Serve, get},
};

/// 100 Mbit/s.
const SLOW_LINK_BYTES_PER_SECOND: usize = 12_500_000;

/// The server answers version 0 from its watch cache, which is its cheapest way.
const PODS: &str = "/api/v1/pods?resourceVersion=0";

pub(super) async fn run(bench: &mut Bench, scenario: Scenario) -> Result<()> {
    let kind = scenario.real_kind().context("it does not use the real server")?;
    let mut server = match bench.real.take() {
        Some(server) => server,
        None => RealServer::start(!bench.args.tiny).await?,
    };
    let expected = server.fill(kind, &bench.sizes).await?;
    let (relay, relayed) = server.plane.relay();
    relay.trickle(SLOW_LINK_BYTES_PER_SECOND);
    let kubeconfig = match scenario {
        Scenario::Gzip => server.plane.kubeconfig().clone(),
        Scenario::SlowLink => relayed,
        _ => server.plane.kubeconfig().with_cluster_field("disable-compression", true),
    };
    let clients = match (scenario, kind) {
        (Scenario::ApiServer, _) => [&EVERY_CLIENT[..], &[GoStreaming]].concat(),
        (_, Kind::Release) => vec![Fleetwatch, GoDynamic],
        _ => vec![Fleetwatch, GoTyped, GoStreaming],
    };
    for client in bench.turns(&clients) {
        let mut settings = Settings { resource: kind.plural(), ..client.into() };
        // With an etcd that is too old for streaming lists, kube has nothing to fall back on.
        settings.paged |=
            bench.args.tiny && matches!(client, Client::KubeTyped | Client::KubeDynamic);
        let mut peer = Peer::start(bench, settings, &kubeconfig.text()).await?;
        let (objects, before) = (expected.objects as f64, server.meter.cpu()?);
        let mut values = first_sync(&mut peer, objects).await?;
        values.push((Metric::ServerCpu, (server.meter.cpu()? - before) / objects));
        peer.verify(expected).await?;
        bench.results.add(scenario, client, &values);
    }
    if scenario == Scenario::ApiServer {
        let label = commonest_label(&get(&server.plane.client(), PODS).await?)?;
        compare_lists(bench, &server.plane, server.meter, &label).await?;
    }
    bench.real = Some(server);
    Ok(())
}

async fn compare_lists(
    bench: &mut Bench,
    real: &Cluster,
    server: Meter,
    label: &str,
) -> Result<()> {
    let turns = bench.turns(&[Fleetwatch]);
    if turns.is_empty() {
        return Ok(());
    }
    let args = ["pods", "--keep-managed-fields"];
    let gateway = Serve::start(bench, &real.kubeconfig().text(), &args).await?;
    let sides = [
        (Client::ApiServer, server, real.client(), ""),
        (Fleetwatch, gateway.meter, gateway.client.clone(), "/clusters/real"),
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
