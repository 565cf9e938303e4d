//! The task that keeps one replica's share: it follows the Leases and the registry, and takes the
//! steps that are due.

mod session;

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use self::session::{Inputs, Session};
use super::{Retention, Settings, directory::Directory, heartbeat::Heartbeat, records};
use crate::{ClusterRegistry, Error, Source, Watch, context::Fence, replicas::leases};

pub(super) struct Coordinator {
    settings: Settings,
    /// Sync waits wait for it, until the replica knows which members to cache.
    source: Source,
    fence: Arc<Fence>,
    leaving: CancellationToken,
    inputs: Inputs,
}

impl Coordinator {
    pub(super) fn new(
        registry: &ClusterRegistry,
        settings: Settings,
        retention: Retention,
        leaving: CancellationToken,
    ) -> Result<Self, Error> {
        let Settings { client, group, .. } = &settings;
        let watch = Watch::of::<Lease>().namespace(client.namespace());
        let leases = client.hub().informer(watch.labels(&format!("{}={group}", records::GROUP))?);
        let source = registry.source("the division of members among replicas");
        registry.fleet().divide();
        let fence = Arc::clone(&registry.fleet().host.context.fence);
        Ok(Self {
            settings,
            source,
            fence,
            leaving,
            inputs: Inputs::new(registry, &leases, retention),
        })
    }

    pub(super) fn directory(&self) -> Arc<RwLock<Directory>> {
        Arc::clone(&self.inputs.directory)
    }

    /// Returns once the replica has left. A replica whose Lease is revoked joins again under a new
    /// identity, so that none of its old claims counts.
    pub(super) async fn run(mut self) {
        let Self { settings, source, fence, leaving, inputs } = &mut self;
        loop {
            let identity = leases::new_identity(&settings.name);
            tracing::info!(group = settings.group, identity, "joining the replicas");
            let session = Session::new(settings, &identity, fence, source, inputs);
            tokio::select! {
                biased;
                () = Heartbeat::new(settings, &identity).run(fence, leaving, source) => {}
                () = session.run(leaving) => {
                    fence.revoke_all();
                    // This frees whatever claims are left, in one write.
                    let lease = records::replica_lease_name(&settings.group, &identity);
                    let _ = settings.timing.in_time(settings.client.release(&lease, &identity)).await;
                    return tracing::info!(group = settings.group, identity, "left the replicas");
                }
            }
            fence.revoke_all();
            tracing::warn!(
                group = settings.group,
                identity,
                "lost the replica's Lease, and with it every member"
            );
            if leaving.is_cancelled() {
                return;
            }
            tokio::time::sleep(settings.timing.retry()).await;
        }
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.fence.revoke_all();
    }
}
