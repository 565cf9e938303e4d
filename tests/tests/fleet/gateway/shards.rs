//! A gateway whose members are divided among replicas.

mod failures;
mod reads;

use std::{collections::BTreeMap, time::Duration};

use fleetwatch::Options;
use fleetwatch_gateway::GatewayBuilder;
use fleetwatch_tests::{Shard, Shards};
use serde_json::json;
use tokio::time::sleep;

use super::{
    fleets::{Fake, Fleet, maps},
    front::{Front, TOKEN},
};

const MEMBERS: [&str; 6] = ["m0", "m1", "m2", "m3", "m4", "m5"];
const QUALIFIED: &str = "/qualified/api/v1/configmaps";

/// Longer than any handover takes.
const SETTLING_TIME: Duration = Duration::from_secs(40);

/// Three replicas. Each member has the ConfigMaps `settings`, `shop/settings` and `only-MEMBER`.
struct Sharded {
    shards: Shards,
    replicas: BTreeMap<String, Shard>,
}

impl Sharded {
    async fn new(copies: usize) -> Self {
        let sharded = Self::starting(copies, |builder| builder).await;
        sleep(SETTLING_TIME).await;
        sharded
    }

    async fn starting(copies: usize, finish: impl Fn(GatewayBuilder) -> GatewayBuilder) -> Self {
        let mut sharded = Self { shards: Shards::new(&MEMBERS, copies), replicas: BTreeMap::new() };
        for (number, name) in MEMBERS.into_iter().enumerate() {
            let (member, parity) = (sharded.member(name), ["even", "odd"][number % 2]);
            member.add_namespace("shop").await;
            member.put("settings", &format!("{}Mi", 900 + 50 * number)).await;
            member.put("shop/settings", parity).await;
            let own = json!({"metadata": {"labels": {"parity": parity}}, "data": {"value": name}});
            member.merge(&format!("only-{name}"), own).await;
        }
        for name in ["a", "b", "c"] {
            let replica = sharded.shards.start(name, |builder| finish(builder.token(TOKEN)));
            sharded.replicas.insert(name.into(), replica);
        }
        sharded
    }

    fn add(&mut self, name: &str) {
        self.replicas.insert(name.into(), self.shards.start(name, |builder| builder.token(TOKEN)));
    }

    fn member(&self, name: &str) -> Fake {
        Fake(self.shards.members[name].clone())
    }

    fn front(&self, replica: &str) -> Front {
        Front::of(self.replicas[replica].gateway.clone())
    }

    /// The names of the replicas that cache `member`, and of those that do not.
    fn holders(&self, member: &str) -> (Vec<String>, Vec<String>) {
        self.replicas.keys().cloned().partition(|name| {
            let report = self.replicas[name].registry.get(member).unwrap().report();
            report.caches().iter().any(|cache| cache.state().has_data())
        })
    }

    /// The same members in one registry.
    fn unsharded(&self) -> Fleet {
        let fleet = Fleet::new(Options::default(), [maps()]);
        for (name, cluster) in &self.shards.members {
            fleet.registry.insert(cluster.member(name).labels([("name", name.as_str())]));
        }
        fleet
    }
}
