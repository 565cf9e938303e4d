//! How each scenario is measured.

mod api_server;
mod changes;
mod growth;
mod isolation;
mod query;
mod restart;
mod served;
mod shards;
mod side_by_side;

use anyhow::Result;
use bench::protocol::Client::{
    self, Fleetwatch, Floor, GoDynamic, GoTyped, KubeDynamic, KubeTyped,
};

use crate::{Bench, data::Variety, scenario::Scenario};

const EVERY_CLIENT: [Client; 6] = [Fleetwatch, GoTyped, KubeTyped, KubeDynamic, GoDynamic, Floor];

pub(crate) async fn run(scenario: Scenario, bench: &mut Bench) -> Result<()> {
    // It would take a little of the cores from a scenario that has no use for it.
    bench.real.take_if(|_| scenario.real_kind().is_none());
    match scenario {
        Scenario::Peers => side_by_side::every_phase(bench).await,
        Scenario::Large => side_by_side::large(bench).await,
        Scenario::Unique => side_by_side::variety(bench, scenario, Variety::Unique).await,
        Scenario::Corpus => side_by_side::variety(bench, scenario, Variety::File).await,
        Scenario::Churn => growth::churn(bench).await,
        Scenario::Scale => growth::scale(bench).await,
        Scenario::Serve => served::large(bench).await,
        Scenario::Idle => served::idle(bench).await,
        Scenario::Isolation => isolation::run(bench).await,
        Scenario::Query => query::run(bench).await,
        Scenario::Restart => restart::run(bench).await,
        Scenario::Shards => shards::run(bench).await,
        Scenario::Huge => served::huge(bench).await,
        _ => api_server::run(bench, scenario).await,
    }
}
