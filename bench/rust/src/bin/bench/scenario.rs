//! The names of the scenarios.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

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
    /// One reader of the gateway, beside members and a reader that do their worst.
    Isolation,
    /// New queries of a million pods, and one question beside `kubectl get -o json | jq`.
    Query,
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
