//! A gateway whose members are divided among replicas.
//!
//! Each replica `publishes` the state of the members that it holds, and keeps a `mirror` of what
//! the others publish. That tells it what the fleet caches, but holds no object. For objects it asks
//! its `peers`, itself included, on every request. `sources` says which copy of a member is read, and
//! `versions` what each of this replica's `resourceVersion`s means at the peers.

mod feed;
mod mirror;
mod peer;
mod publisher;
mod sources;
mod versions;

use std::{sync::Arc, time::Duration};

use fleetwatch::{ClusterRegistry, Ownership};
use tokio::time::sleep;

pub(crate) use self::{
    feed::{Connect, FEED},
    mirror::Mirror,
    peer::{CallError, Chunks, LocalRoutes, PREFIX, Peer, PeerId, frame},
    publisher::Publisher,
    sources::{Candidate, Choice, Disposition, Freshness, SourceWatch, Sources},
    versions::{Point, Versions},
};
use crate::backend::Local;

/// How often the sources of watched resources are compared with the mirror.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Shards {
    /// This replica, in this run.
    pub(crate) id: PeerId,
    pub(crate) publisher: Publisher,
    pub(crate) mirror: Mirror,
    pub(crate) sources: Sources,
    pub(crate) versions: Versions,
    ownership: Ownership,
}

impl Shards {
    /// From now on the replica keeps a member that has moved away until its new holders have as much.
    pub(crate) fn new(ownership: Ownership) -> Arc<Self> {
        let id = PeerId::random();
        let shards = Arc::new(Self {
            id,
            publisher: Publisher::new(id, ownership.name()),
            mirror: Mirror::new(id),
            sources: Sources::new(id),
            versions: Versions::new(),
            ownership,
        });
        let weak = Arc::downgrade(&shards);
        shards.ownership.retain_while(move |member, holders| {
            weak.upgrade().is_some_and(|shards| shards.mirror.has_more_than(member, holders))
        });
        shards
    }

    /// Keeps all of it current. Never returns.
    pub(crate) async fn run(
        self: Arc<Self>,
        registry: ClusterRegistry,
        backend: Arc<Local>,
        local: LocalRoutes,
        connect: Connect,
    ) {
        let reviews = async {
            loop {
                sleep(REVIEW_INTERVAL).await;
                self.sources.review(&self.mirror);
            }
        };
        let feeds = feed::follow_all(&self.mirror, &self.ownership, &registry, local, connect);
        tokio::join!(self.publisher.run(&registry, &backend), feeds, reviews);
    }
}
