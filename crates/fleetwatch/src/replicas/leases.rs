//! Requests for Leases, and the times that follow from their duration.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{Error, InformerManager, Reason};

/// Failures that come closer together than this are logged as one.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) lease_seconds: u16,
    pub(super) drain: Duration,
    pub(super) sync: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { lease_seconds: 12, drain: Duration::from_secs(5), sync: Duration::from_secs(20) }
    }
}

impl Timing {
    /// How long the others wait for a silent holder.
    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }

    /// As [`duration`](Self::duration), for a Lease that may state its own.
    pub(super) fn duration_of(&self, seconds: Option<i32>) -> Duration {
        seconds.map_or(self.duration(), |own| Duration::from_secs(own.unsigned_abs().into()))
    }

    /// How long a holder goes on after it sent its last successful renewal.
    pub(super) fn term(&self) -> Duration {
        self.duration() * 3 / 4
    }

    /// The pause between two renewals, and after a request that failed.
    pub(super) fn retry(&self) -> Duration {
        self.duration() / 6
    }

    /// Runs one exchange with the hub. Two of them fit into a term.
    pub(super) async fn in_time<T>(
        &self,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self.duration() / 3;
        let late =
            || Error::new(Reason::TimedOut, format!("the hub did not answer within {limit:?}"));
        timeout(limit, exchange).await.unwrap_or_else(|_| Err(late()))
    }
}

/// The Leases of one namespace. Every write is a compare-and-swap.
#[derive(Clone, Debug)]
pub(super) struct LeaseClient {
    hub: InformerManager,
    namespace: String,
    last_failure: Arc<Mutex<Option<Instant>>>,
}

impl LeaseClient {
    pub(super) fn new(hub: &InformerManager, namespace: &str) -> Self {
        Self { hub: hub.clone(), namespace: namespace.to_owned(), last_failure: Arc::default() }
    }

    pub(super) fn hub(&self) -> &InformerManager {
        &self.hub
    }

    pub(super) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Lease>, Error> {
        Ok(self.api().get_opt(name).await?)
    }

    /// Creates `lease`, or replaces it if it has a version. `None` if the hub's has changed since.
    pub(super) async fn write(&self, lease: &Lease) -> Result<Option<Lease>, Error> {
        let (api, parameters) = (self.api(), PostParams::default());
        let exists = lease.metadata.resource_version.is_some();
        let written = match exists {
            true => api.replace(&lease.name_any(), &parameters, lease).await,
            false => api.create(&parameters, lease).await,
        };
        match written.map_err(Error::from) {
            Err(error) if error.reason() == Reason::Conflict => Ok(None),
            // For a create, it is the namespace that is not found.
            Err(error) if error.reason() == Reason::NotFound && exists => Ok(None),
            written => written.map(Some),
        }
    }

    /// Returns `false` if the hub's Lease has changed since.
    pub(super) async fn delete(&self, lease: &Lease) -> Result<bool, Error> {
        let preconditions =
            Preconditions { resource_version: lease.resource_version(), uid: lease.uid() };
        let parameters = DeleteParams::default().preconditions(preconditions);
        match self.api().delete(&lease.name_any(), &parameters).await.map_err(Error::from) {
            Err(error) if matches!(error.reason(), Reason::Conflict | Reason::NotFound) => {
                Ok(false)
            }
            deleted => deleted.map(|_| true),
        }
    }

    /// Clears the holder of the Lease `name`, if that is `identity`. Returns whether it was.
    pub(super) async fn release(&self, name: &str, identity: &str) -> Result<bool, Error> {
        while let Some(mut lease) =
            self.get(name).await?.filter(|lease| holder(lease) == Some(identity))
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            // This loses only to a renewal that was under way.
            if self.write(&lease).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Logs the first of a run of failures, and not each retry. Returns the error with its context.
    pub(super) fn log_failure(&self, name: &str, error: Error) -> Error {
        let error = error.during(format_args!("cannot write the Lease {}/{name}", self.namespace));
        if self.last_failure.lock().replace(Instant::now()).is_none_or(|at| at.elapsed() > QUIET) {
            tracing::warn!(reason = %error.reason(), "{error}");
        }
        error
    }

    /// A client that is kept would fail for good if the hub were ever rebuilt.
    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.hub.client(), &self.namespace)
    }
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// What a Lease calls its holder. No two processes have the same.
pub(super) fn new_identity(name: &str) -> String {
    format!("{name}_{:016x}", fastrand::u64(..))
}

/// For people, and to make each renewal a change. No decision reads it.
pub(super) fn now() -> Option<MicroTime> {
    Some(MicroTime(Timestamp::now()))
}
