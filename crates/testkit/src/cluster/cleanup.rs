//! Removing what a test made, when its guard is dropped.

use std::{thread, time::Duration};

use anyhow::Result;
use kube::Client;
use serde_json::Value;

use super::{Cluster, objects::send, own_client};

/// Runs `work` to its end on a runtime of its own, since the test's may be about to stop.
///
/// Failure is ignored: the test may have killed the server on purpose.
pub(super) fn on_drop(cluster: &Cluster, work: impl AsyncFnOnce(Client) -> Result<()> + Send) {
    let run = || -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(30), work(own_client(&cluster.kubeconfig)?))
                .await?
        })
    };
    let _ = thread::scope(|scope| scope.spawn(run).join());
}

/// Objects that are deleted, last first, when this is dropped.
#[derive(Debug)]
pub(super) struct Owned {
    pub(super) cluster: Cluster,
    paths: Vec<String>,
}

impl Owned {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), paths: Vec::new() }
    }

    pub(super) async fn apply(&mut self, object: &Value) {
        self.paths.push(self.cluster.path_of(object).await);
        self.cluster.apply(object).await;
    }

    pub(super) async fn delete(&mut self) {
        while let Some(path) = self.paths.pop() {
            self.cluster.expect("DELETE", &path, None).await;
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.paths.is_empty() {
            return;
        }
        on_drop(&self.cluster, async |client| {
            for path in self.paths.iter().rev() {
                let _ = send(&client, "DELETE", path, None).await;
            }
            Ok(())
        });
    }
}
