//! An agent that follows its own Node without a watch. It needs only the right to get that Node.
//!
//! `cargo run -p fleetwatch-examples --bin node-agent -- NODE [TTL_SECONDS]`

use std::time::Duration;

use anyhow::{Context, Result};
use fleetwatch::{Connection, InformerManager, Member, Object, Options, ResourceName};
use k8s_openapi::api::core::v1::Node;

fn is_cordoned(node: &Object) -> bool {
    node.field("/spec/unschedulable") == Ok(Some(true))
}

fn memory(node: &Object) -> Option<String> {
    node.field("/status/allocatable/memory").ok().flatten()
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let name = args.next().context("usage: node-agent NODE [TTL_SECONDS]")?;
    let ttl = args.next().map_or(Ok(30), |ttl| ttl.parse()).context("TTL_SECONDS is no number")?;

    let member = Member::new("home", Connection::infer(None, None).await?);
    let manager = InformerManager::new(member, Options::default());
    let node = manager.fetcher(ResourceName::of::<Node>(), None, &name, Duration::from_secs(ttl));

    node.on_spec_change("cordon", async |change| match change.new {
        Some(node) => println!("cordoned: {}", is_cordoned(&node)),
        None => println!("the node is gone"),
    })?;
    node.on_status_change("memory", async |change| {
        if let Some(memory) = change.new.as_ref().and_then(memory) {
            println!("allocatable memory: {memory:?}");
        }
    })?;

    // The agent's work may ask as often as it likes: the server is asked once in each TTL.
    let mut reported = None;
    loop {
        let trouble = match node.get().await {
            Ok(fetched) if fetched.is_stale() => Some("working from the last known node".into()),
            Ok(fetched) => fetched.object().is_none().then(|| "waiting for the node".into()),
            Err(error) => Some(error.to_string()),
        };
        if trouble != reported {
            println!("{}", trouble.as_deref().unwrap_or("up to date"));
            reported = trouble;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
