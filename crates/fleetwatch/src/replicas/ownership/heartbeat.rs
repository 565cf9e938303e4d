//! A replica's own Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Settings, records};
use crate::{Error, Source, context::Fence, replicas::leases};

pub(super) struct Heartbeat<'a> {
    settings: &'a Settings,
    identity: &'a str,
    /// As it was last read or written.
    lease: Lease,
}

impl<'a> Heartbeat<'a> {
    pub(super) fn new(settings: &'a Settings, identity: &'a str) -> Self {
        let mut lease =
            records::new_replica(&settings.group, &settings.name, identity, &settings.timing);
        lease
            .annotations_mut()
            .extend(settings.address.clone().map(|own| (records::ADDRESS.to_owned(), own)));
        Self { settings, identity, lease }
    }

    /// Creates the Lease and renews it, until another replica has revoked it or it is gone.
    ///
    /// A renewal is a compare-and-swap, as a revocation is. So one that succeeds proves that the
    /// replica's claims still stand, however long the hub was out of reach.
    pub(super) async fn run(mut self, fence: &Fence, leaving: &CancellationToken, source: &Source) {
        let Settings { client, timing, .. } = self.settings;
        loop {
            let (term_end, is_leaving) = (Instant::now() + timing.term(), leaving.is_cancelled());
            let problem = match timing.in_time(self.renew(is_leaving)).await {
                Ok(false) => return,
                Ok(true) => {
                    fence.extend(term_end);
                    None
                }
                Err(error) => Some(client.log_failure(&self.lease.name_any(), error)),
            };
            source.set_warnings(Vec::from_iter(problem));
            tokio::select! {
                biased;
                () = leaving.cancelled(), if !is_leaving => {}
                () = sleep(timing.retry()) => {}
            }
        }
    }

    /// Returns whether the Lease is still this replica's.
    async fn renew(&mut self, is_leaving: bool) -> Result<bool, Error> {
        let client = &self.settings.client;
        loop {
            self.lease.spec.get_or_insert_default().renew_time = leases::now();
            if is_leaving {
                self.lease.annotations_mut().insert(records::LEAVING.to_owned(), "true".to_owned());
            }
            if let Some(written) = client.write(&self.lease).await? {
                self.lease = written;
                return Ok(true);
            }
            // An earlier write of its own may have landed without an answer.
            match client.get(&self.lease.name_any()).await? {
                Some(found) if leases::holder(&found) == Some(self.identity) => self.lease = found,
                _ => return Ok(false),
            }
        }
    }
}
