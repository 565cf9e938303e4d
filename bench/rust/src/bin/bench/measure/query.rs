//! What a query costs that has not been asked before.
//!
//! The gateway runs in this process, so that the very same objects can also be unpacked one by one.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bench::protocol::Client::{ApiServer, Fleetwatch};
use fleetwatch::{ClusterRegistry, Federation, Kubeconfigs, Object, Query, Watch};
use fleetwatch_gateway::Gateway;
use http::{Request, header};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::value::RawValue;
use testkit::{
    ControlPlane,
    corpus::{Corpus, Item},
    fleet::Kind,
    tools,
};
use tokio::{process::Command, task::spawn_blocking, time::Instant};
use tower::ServiceExt;

use super::{Scenario, served};
use crate::{Bench, data::records, meter::Meter, real_server, results::Metric, serve::Serve};

const TOKEN: &str = "reader";
const ROWS: &str = "application/json;as=Rows;g=fleetwatch.dev;v=v1";

/// A list, or the rows of a report.
#[derive(Deserialize)]
struct Answer {
    #[serde(alias = "rows")]
    items: Vec<serde::de::IgnoredAny>,
}

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    scans(bench).await?;
    beside_jq(bench).await
}

async fn scans(bench: &mut Bench) -> Result<()> {
    let (clusters, pods) = (bench.sizes.queried_clusters, bench.sizes.served_pods);
    let fleet =
        served::start(clusters, |corpus| [(Kind::Pod, records(&corpus.pods(pods)))].into()).await?;
    let registry = ClusterRegistry::default();
    Kubeconfigs::new().path(bench.scratch.write("queried", fleet.kubeconfig())?).feed(&registry);
    let informer = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    let gateway = Gateway::builder(&registry, informer.clone()).token(TOKEN).start();
    gateway.wait_ready().await;
    let mut objects = Vec::from_iter(informer.snapshot(&Query::all()));
    ensure!(gateway.stats().objects == clusters * pods, "the members did not sync");
    // In the order of a list, the template that was unpacked last is often the next one needed.
    objects.sort_by(|a, b| {
        (a.cluster(), a.namespace(), a.name()).cmp(&(b.cluster(), b.namespace(), b.name()))
    });

    let meter = Meter { pid: std::process::id() };
    for (run, client) in bench.turns(&[Fleetwatch]).into_iter().enumerate() {
        let node = |pod: &Object| pod.field::<String>("/spec/nodeName").ok().flatten();
        let (sample, before) = (&objects[run * pods / 7], meter.cpu()?);
        let wanted = node(sample).context("a pod has no node")?;
        let on_node = objects.iter().filter(|pod| node(pod).as_ref() == Some(&wanted)).count();
        let mut values = vec![(Metric::UnpackedFieldCpu, meter.cpu()? - before)];
        let (mut json, before) = (Vec::new(), meter.cpu()?);
        let parsed =
            objects.iter().filter(|pod| is_on_node(pod, &wanted, &mut json).unwrap_or(false));
        ensure!(parsed.count() == on_node, "the two ways to read a pod's node differ");
        values.push((Metric::ParsedFieldCpu, meter.cpu()? - before));
        for (metric, name, value, expected) in [
            (
                Metric::NodeQueryCpu,
                "fieldSelector",
                format!("spec.nodeName={wanted}"),
                Some(on_node),
            ),
            (
                Metric::ImageQueryCpu,
                "fieldSelector",
                format!("spec.containers[*].image~=log4j-{run}"),
                Some(0),
            ),
            (
                Metric::StatusQueryCpu,
                "fieldSelector",
                format!("STATUS notin (Running,Completed,{run})"),
                Some(0),
            ),
            (Metric::CountCpu, "countBy", "CLUSTER,spec.containers[*].image".to_owned(), None),
        ] {
            let before = meter.cpu()?;
            let found = ask(&gateway, name, &value).await?;
            values.push((metric, meter.cpu()? - before));
            ensure!(expected.map_or(found > 0, |own| own == found), "{value} found {found}");
        }
        values.iter_mut().for_each(|(_, cpu)| *cpu /= objects.len() as f64);
        bench.results.add(Scenario::Query, client, &values);
    }
    registry.stop().await;
    Ok(())
}

/// Unpacks a pod and parses one level after another, as the first release's field selectors did.
fn is_on_node(pod: &Object, node: &str, json: &mut Vec<u8>) -> Result<bool> {
    #[derive(Deserialize)]
    struct Root<'a> {
        #[serde(borrow)]
        spec: &'a RawValue,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec<'a> {
        node_name: &'a str,
    }
    json.clear();
    pod.write_json(json);
    let Root { spec } = serde_json::from_str(str::from_utf8(json)?)?;
    Ok(serde_json::from_str::<Spec<'_>>(spec.get())?.node_name == node)
}

/// How many objects or rows the answer has.
async fn ask(gateway: &Gateway, name: &str, value: &str) -> Result<usize> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
    let request = Request::get(format!("/api/v1/pods?{query}"))
        .header(header::AUTHORIZATION, format!("Bearer {TOKEN}"))
        .header(header::ACCEPT, if name == "countBy" { ROWS } else { "application/json" });
    let body = gateway.clone().oneshot(request.body(String::new())?).await?.into_body();
    let body = body.collect().await?.to_bytes();
    let answer = serde_json::from_slice::<Answer>(&body);
    Ok(answer.with_context(|| format!("{value}: {}", String::from_utf8_lossy(&body)))?.items.len())
}

/// One question, of a real server with jq and of a gateway that holds that server's pods.
async fn beside_jq(bench: &mut Bench) -> Result<()> {
    let (plane, pods) = (
        ControlPlane::builder().name("real").try_start().await?,
        Corpus::new(1).pods(bench.sizes.questioned_pods),
    );
    real_server::create(&plane, &Vec::from_iter(pods.iter().map(Item::manifest))).await;
    let gateway = Serve::start(bench, &plane.kubeconfig().text(), &["pods"]).await?;
    let jq = spawn_blocking(|| tools::tool("jq", "jq=1.8.1")).await??;
    let kubectl = spawn_blocking(tools::Binaries::find).await??.kubectl;
    let first: Pod = serde_json::from_str(&pods[0].json())?;
    let image =
        first.spec.and_then(|mut spec| spec.containers.swap_remove(0).image).context("no image")?;

    let piped = r#""$KUBECTL" get pods -A -o json | "$JQ" -r --arg image "$IMAGE" \
        '.items[] | select(any(.spec.containers[]; .image == $image)) | "pod/" + .metadata.name'"#;
    let selected =
        r#""$KUBECTL" get pods -A -o name --field-selector "spec.containers[*].image=$IMAGE""#;
    let sides: [(_, &Path, _); 2] =
        [(ApiServer, plane.kubeconfig_path(), piped), (Fleetwatch, &gateway.kubeconfig, selected)];
    let mut names = None;
    for (client, kubeconfig, script) in bench.turns(&[Fleetwatch]).iter().flat_map(|_| sides) {
        let (mut shell, began) = (Command::new("sh"), Instant::now());
        shell.args(["-c", script]).envs([
            ("KUBECTL", &*kubectl),
            ("JQ", &jq),
            ("KUBECONFIG", kubeconfig),
        ]);
        let output =
            shell.env("KUBECACHEDIR", bench.scratch.path()).env("IMAGE", &image).output().await?;
        bench.results.add(
            Scenario::Query,
            client,
            &[(Metric::QuestionTime, began.elapsed().as_secs_f64())],
        );
        ensure!(
            !output.stdout.is_empty(),
            "{client} found nothing: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        ensure!(
            *names.get_or_insert_with(|| output.stdout.clone()) == output.stdout,
            "the two answers differ"
        );
    }
    Ok(())
}
