//! Waiting for a view's caches to sync.

use std::sync::Arc;

use super::View;
use crate::{SyncReport, Wait};

impl View {
    pub(crate) fn report(&self) -> SyncReport {
        let whole = self.is_whole();
        let caches = self.caches().iter().map(|cache| cache.status()).collect();
        SyncReport::new(caches, whole && !self.is_closed())
    }

    pub(crate) async fn wait(&self, wait: Wait) -> SyncReport {
        let Some(timeout) = wait.timeout else { return self.until(wait).await };
        tokio::time::timeout(timeout, self.until(wait)).await.unwrap_or_else(|_| self.report())
    }

    async fn until(&self, wait: Wait) -> SyncReport {
        let mut changes = self.host().signal.subscribe();
        // Carrying on from the cluster that held it up keeps a wait linear in the fleet's size.
        let mut cursor = Arc::<str>::from("");
        while !self.is_closed() {
            if !self.host().is_loading() {
                let Some(behind) = self.find_cluster(&cursor, |c| !wait.accepts(c.state())) else {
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
