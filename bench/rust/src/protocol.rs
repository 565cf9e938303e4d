//! A peer reads one [`Command`] a line, as JSON, and answers each with one line of JSON.
//! It exits when its input ends. `bench/go/peer` does the same.

use std::{fmt, time::SystemTime};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    /// One federated informer.
    Fleetwatch,
    /// client-go's informers, with `Pod` and protobuf.
    GoTyped,
    /// The same with streaming lists, which are client-go's default.
    GoStreaming,
    /// kube's reflector, with `Pod`.
    KubeTyped,
    /// kube's reflector, with `DynamicObject`.
    KubeDynamic,
    /// client-go's informers, with `Unstructured`.
    GoDynamic,
    /// Reads one list of each cluster, and discards it.
    Floor,
    /// Fleetwatch, where it starts from saved caches.
    #[value(skip)]
    Warm,
    /// Four replicas that divide the members.
    #[value(skip)]
    Sharded,
    /// kube-apiserver, where it is compared with the gateway.
    #[value(skip)]
    ApiServer,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fleetwatch => "Fleetwatch",
            Self::GoTyped => "client-go typed, protobuf",
            Self::GoStreaming => "client-go typed, streaming",
            Self::KubeTyped => "kube typed",
            Self::KubeDynamic => "kube dynamic",
            Self::GoDynamic => "client-go dynamic",
            Self::Floor => "Read and discard",
            Self::Warm => "Fleetwatch, warm",
            Self::Sharded => "Fleetwatch, 4 replicas",
            Self::ApiServer => "kube-apiserver",
        })
    }
}

/// The answer is `null`, unless another is named.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Command {
    /// Watch the resource in every context, and wait until the handlers have had the first lists.
    Sync,
    /// Collect garbage, and return free memory to the system.
    Collect,
    /// Wait until the handlers have heard, from every cluster, of this version or a later one.
    Await {
        /// The resourceVersion.
        version: u64,
    },
    /// Start noting when each event reaches the handler.
    Note,
    /// Stop noting, and answer with the [`Arrival`]s.
    Arrivals,
    /// Take every object as a whole `Pod`, and answer with the number of containers.
    Read,
    /// As `Read`, with no more than the containers' names. Only Fleetwatch has this.
    ReadFields,
    /// Answer with the [`Digest`](crate::digest::Digest) of the cache.
    Digest,
}

/// A resourceVersion, and the time at which the handler heard of it.
pub type Arrival = (u64, u64);

/// Nanoseconds since 1970: a clock that all processes share.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
