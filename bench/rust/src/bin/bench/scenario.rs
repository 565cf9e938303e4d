//! The names of the scenarios.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::real_server::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub(crate) enum Scenario {
    /// Every client syncs pods from a real kube-apiserver, which is then compared with the gateway.
    ApiServer,
    /// The leanest clients sync those pods with gzip.
    Gzip,
    /// The same over a link of 100 Mbit/s.
    SlowLink,
    /// The leanest clients sync Deployments from a real server.
    Deployments,
    /// The same for Nodes.
    Nodes,
    /// The same for ConfigMaps.
    ConfigMaps,
    /// The same for Events.
    Events,
    /// The same for a large custom resource.
    Custom,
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
    /// The same with ten million objects. It runs once, and only if it is named.
    Huge,
    /// `cluster-manager serve` starts cold, and then from what it has saved.
    Restart,
    /// `cluster-manager run` holds a fleet by itself, and then as four sharded replicas.
    Shards,
    /// `cluster-manager serve` holds very many quiet clusters.
    Idle,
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

impl Scenario {
    /// What it syncs from the real server, if it uses that.
    pub(crate) fn real_kind(self) -> Option<Kind> {
        match self {
            Self::ApiServer | Self::Gzip | Self::SlowLink => Some(Kind::Pod),
            Self::Deployments => Some(Kind::Deployment),
            Self::Nodes => Some(Kind::Node),
            Self::ConfigMaps => Some(Kind::ConfigMap),
            Self::Events => Some(Kind::Event),
            Self::Custom => Some(Kind::Release),
            _ => None,
        }
    }
}
