//! One replica of the placement controller. Start as many as you like.
//!
//! `placement crd` prints its CustomResourceDefinition. `placement NAMESPACE ADDRESS` runs it in the
//! current context, which is the hub. The members are the Secrets in that namespace that are
//! labelled for multicluster-runtime, and the probes and metrics are served at that address.

use std::{env, net::TcpListener};

use anyhow::{Result, bail};
use fleetwatch::{ClusterRegistry, Connection, Endpoints, Options, Replica, Watch};
use fleetwatch_examples::placement::{self, Placement};
use fleetwatch_hub::{Hub, Inventory};
use kube::CustomResourceExt;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match &Vec::from_iter(env::args().skip(1))[..] {
        [command] if command == "crd" => println!("{}", serde_json::to_string(&Placement::crd())?),
        [namespace, address] => run(namespace, TcpListener::bind(address)?).await?,
        _ => bail!("usage: placement crd | placement NAMESPACE ADDRESS"),
    }
    Ok(())
}

async fn run(namespace: &str, listener: TcpListener) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let hub =
        Hub::new(Connection::infer(None, None).await?, Options::default()).namespace(namespace);
    let registry = ClusterRegistry::default();
    hub.feed(Inventory::Secret, &registry);
    let ownership = Replica::new(hub.manager(), namespace, "placement").divide(&registry)?;
    let propagator = placement::start(hub.manager(), &registry)?;

    let endpoints = Endpoints::default()
        .propagator("placement", &propagator)
        .ownership(&ownership)
        .ready_after(&hub.manager().informer(Watch::of::<Placement>()));
    tokio::spawn(endpoints.serve(listener));
    tokio::select! {
        _ = terminate.recv() => {}
        interrupt = tokio::signal::ctrl_c() => interrupt?,
    }
    ownership.leave().await;
    propagator.stop().await;
    Ok(())
}
