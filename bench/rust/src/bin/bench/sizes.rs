//! How large each scenario is.

use std::time::Duration;

pub(crate) struct Sizes {
    /// In each cluster, unless another number is given below.
    pub(crate) pods: usize,
    /// As many as fit in memory twice over for the dynamic clients.
    pub(crate) clusters: usize,
    pub(crate) large_clusters: usize,
    /// Sent at once, and then as many again at `rate` a second.
    pub(crate) updates: usize,
    pub(crate) rate: usize,
    pub(crate) served_clusters: usize,
    pub(crate) served_pods: usize,
    pub(crate) served_nodes: usize,
    /// Each has `pods` objects, of which one in twenty is a node.
    pub(crate) huge_clusters: usize,
    pub(crate) idle_clusters: usize,
    /// Long enough for a bookmark on every watch, and for every periodic probe.
    pub(crate) idle_time: Duration,
    pub(crate) real_pods: usize,
    /// Of each other kind on the real server. It has five times as many Events.
    pub(crate) real_objects: usize,
    /// On the real server that kubectl asks.
    pub(crate) questioned_pods: usize,
    /// Each is as large as a served one.
    pub(crate) queried_clusters: usize,
    /// Each has half of `pods`.
    pub(crate) sharded_clusters: usize,
    pub(crate) gateway_lists: usize,
    /// How many requests are timed, and how many changes are sent past open watches.
    pub(crate) gateway_samples: usize,
}

impl Sizes {
    pub(crate) const FULL: Self = Self {
        pods: 10_000,
        clusters: 2,
        large_clusters: 10,
        updates: 10_000,
        rate: 5_000,
        served_clusters: 100,
        served_pods: 20_000,
        served_nodes: 5_000,
        huge_clusters: 1_000,
        idle_clusters: 1_000,
        idle_time: Duration::from_secs(65),
        real_pods: 20_000,
        real_objects: 2_000,
        questioned_pods: 3_000,
        queried_clusters: 50,
        sharded_clusters: 200,
        gateway_lists: 2,
        gateway_samples: 2_000,
    };

    pub(crate) const TINY: Self = Self {
        pods: 40,
        clusters: 2,
        large_clusters: 3,
        updates: 20,
        rate: 1_000,
        served_clusters: 3,
        served_pods: 20,
        served_nodes: 3,
        huge_clusters: 3,
        idle_clusters: 5,
        idle_time: Duration::from_millis(100),
        real_pods: 20,
        real_objects: 4,
        questioned_pods: 20,
        queried_clusters: 2,
        sharded_clusters: 4,
        gateway_lists: 1,
        gateway_samples: 10,
    };
}
