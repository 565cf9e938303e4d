//! The scenarios.

mod api_server;
mod changes;
mod growth;
mod served;
mod side_by_side;

use std::fmt;

use anyhow::Result;
use bench::protocol::Client::{
    self, Fleetwatch, Floor, GoDynamic, GoTyped, KubeDynamic, KubeTyped,
};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{Bench, data::Variety};

const EVERY_CLIENT: [Client; 6] = [Fleetwatch, GoTyped, KubeTyped, KubeDynamic, GoDynamic, Floor];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub(crate) enum Scenario {
    /// Every client syncs, reads, relists and takes updates.
    Peers,
    /// The leanest clients sync and relist a larger fleet.
    Large,
    /// The leanest clients sync pods of which no two share a workload.
    Unique,
    /// The leanest clients sync pods made from the templates of --corpus.
    Corpus,
    /// Every pod is updated ten times.
    Churn,
    /// Ten times the objects, clusters and handlers.
    Scale,
    /// `cluster-manager serve` holds a very large fleet.
    Serve,
    /// `cluster-manager serve` holds very many quiet clusters.
    Idle,
    /// Every client syncs from a real kube-apiserver, which is then compared with the gateway.
    ApiServer,
}

impl Scenario {
    pub(crate) async fn run(self, bench: &mut Bench) -> Result<()> {
        match self {
            Self::Peers => side_by_side::every_phase(bench).await,
            Self::Large => side_by_side::large(bench).await,
            Self::Unique => side_by_side::variety(bench, self, Variety::Unique).await,
            Self::Corpus => side_by_side::variety(bench, self, Variety::File).await,
            Self::Churn => growth::churn(bench).await,
            Self::Scale => growth::scale(bench).await,
            Self::Serve => served::large(bench).await,
            Self::Idle => served::idle(bench).await,
            Self::ApiServer => api_server::run(bench).await,
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
