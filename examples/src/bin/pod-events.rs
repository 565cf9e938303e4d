//! Prints the pod events of every context in `$KUBECONFIG` or `~/.kube/config`.
//!
//! `cargo run -p fleetwatch-examples --bin pod-events`

use std::io::{self, Write};

use fleetwatch::{ClusterRegistry, Event, Events, Federation, Kubeconfigs, Wait, Watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;

#[tokio::main]
async fn main() -> io::Result<()> {
    let registry = ClusterRegistry::default();
    Kubeconfigs::from_env().feed(&registry);
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>().metadata_only());

    let summary = async {
        eprintln!("{}", pods.wait_synced(Wait::settled()).await);
        registry.problems().iter().for_each(|problem| eprintln!("{problem}"));
        Ok(())
    };
    tokio::try_join!(summary, print(pods.events())).map(drop)
}

async fn print(mut events: Events) -> io::Result<()> {
    let mut out = io::stdout();
    while let Some(event) = events.next().await {
        match event {
            Event::Added(pod) => writeln!(out, "added {}", pod.key())?,
            Event::Updated { new, .. } => writeln!(out, "updated {}", new.key())?,
            Event::Deleted { object, cause, .. } => {
                writeln!(out, "gone {} ({cause})", object.key())?
            }
            Event::State(cache) => writeln!(out, "{cache}")?,
            _ => {}
        }
    }
    Ok(())
}
