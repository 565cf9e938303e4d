//! Tells which of the contexts in `$KUBECONFIG` run a container image.
//!
//! `cargo run -p fleetwatch-examples --bin image-index -- nginx:1.29 redis:8`

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use fleetwatch::{ClusterRegistry, Federation, Index, Kubeconfigs, Object, Query, Wait, Watch};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

/// Reading just these fields is much quicker than reading a whole `Pod`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
}

fn images(pod: &Object) -> Vec<String> {
    let spec: Spec = pod.field("/spec").ok().flatten().unwrap_or_default();
    spec.containers.into_iter().chain(spec.init_containers).filter_map(|c| c.image).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    ensure!(!wanted.is_empty(), "usage: image-index IMAGE...");

    let registry = ClusterRegistry::default();
    Kubeconfigs::from_env().feed(&registry);
    let live = Watch::of::<Pod>().fields("status.phase!=Succeeded,status.phase!=Failed")?;
    let pods = Federation::new(registry.clone()).informer(live.drop_field("/status")?);

    // The index follows every change, so a program that stays up can go on asking.
    let by_image = Index::new(images);
    pods.add_index(&by_image);
    let report = pods.wait_synced(Wait::settled().timeout(Duration::from_mins(1))).await;

    for image in wanted {
        let mut clusters = BTreeMap::<String, usize>::new();
        for pod in pods.snapshot(&Query::all().index(&by_image, &image)) {
            *clusters.entry(pod.cluster().to_owned()).or_default() += 1;
        }
        for (cluster, count) in clusters {
            println!("{image}\t{cluster}\t{count}");
        }
    }
    registry.problems().iter().for_each(|problem| eprintln!("{problem}"));
    ensure!(report.is_synced(), "other clusters may run them too: {report}");
    Ok(())
}
