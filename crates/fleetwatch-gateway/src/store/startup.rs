//! When the first sync is over.

use std::{collections::HashSet, time::Duration};

use fleetwatch::{CacheStatus, ClusterRegistry, Informer, Wait, Watch};
use futures::{StreamExt, future::BoxFuture};
use tokio::{sync::watch, time::timeout};

pub(crate) struct Startup {
    /// Nothing is served before these have completed.
    pub(crate) holds: Vec<BoxFuture<'static, ()>>,
    /// How long the first sync may go without progress.
    pub(crate) timeout: Duration,
}

/// The first lists that have finished.
#[derive(Default)]
pub(super) struct Progress {
    /// A cache that replaces another is no progress, or one member could prolong the wait for ever.
    listed: HashSet<(String, Watch)>,
    signal: watch::Sender<()>,
    pub(super) has_restored: bool,
}

impl Progress {
    pub(super) fn note(&mut self, cache: &CacheStatus) {
        self.has_restored |= cache.is_restored();
        if cache.state().has_data()
            && !cache.is_restored()
            && self.listed.insert((cache.cluster().to_owned(), cache.watch().clone()))
        {
            self.signal.send_replace(());
        }
    }

    /// Completes once every cache has synced or failed, or there has been no progress for `limit`.
    pub(super) fn ended(
        &self,
        informer: Informer,
        limit: Duration,
    ) -> impl Future<Output = ()> + use<> {
        let mut progress = self.signal.subscribe();
        async move {
            let stalled =
                async { while let Ok(Ok(())) = timeout(limit, progress.changed()).await {} };
            tokio::select! {
                biased;
                _ = informer.wait_synced(Wait::settled()) => {}
                () = stalled => {
                    let waiting = informer.report().unsynced().count();
                    tracing::warn!(waiting, "no cache has synced for {limit:?}, so the gateway opens without the rest");
                }
            }
        }
    }
}

/// Returns once every source has said which members there are.
pub(super) async fn members_known(registry: ClusterRegistry) {
    let mut changes = registry.changes();
    while !registry.is_loaded() && changes.next().await.is_some() {}
}
