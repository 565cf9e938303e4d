//! Waiting for a set of caches to sync.

use std::sync::Arc;

use super::CacheSet;
use crate::{CacheStatus, SyncReport, Wait, informer::Membership};

impl CacheSet {
    pub(crate) fn report(&self) -> SyncReport {
        let membership = self.host().membership();
        let caches = self.caches().iter().map(|cache| cache.status()).collect();
        self.report_of(caches, membership)
    }

    /// Read `membership` before the caches. Otherwise the report could say that the members are
    /// known while it lacks the caches of one that has just arrived.
    pub(in crate::informer) fn report_of(
        &self,
        caches: Vec<CacheStatus>,
        membership: Membership,
    ) -> SyncReport {
        SyncReport::new(caches, if self.is_closed() { Membership::Stopped } else { membership })
    }

    pub(crate) async fn wait(&self, wait: Wait) -> SyncReport {
        let Some(timeout) = wait.timeout else { return self.until(wait).await };
        tokio::time::timeout(timeout, self.until(wait)).await.unwrap_or_else(|_| self.report())
    }

    async fn until(&self, wait: Wait) -> SyncReport {
        let mut changes = self.host().signal.subscribe();
        // Each search resumes at the cluster that was last found unsynced, so that the whole wait
        // takes time linear in the number of members.
        let mut cursor = Arc::<str>::from("");
        while !self.is_closed() {
            if wait.accepts_membership(&self.host().membership()) {
                let Some(behind) = self.find_cluster(&cursor, |c| !wait.accepts(&c.condition()))
                else {
                    let report = self.report();
                    if report.meets(&wait) {
                        return report;
                    }
                    cursor = "".into();
                    continue;
                };
                cursor = behind;
            }
            // The host holds the sender, so this cannot fail.
            let _ = changes.changed().await;
        }
        self.report()
    }
}
