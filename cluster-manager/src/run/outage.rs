//! Failed requests to the hub, for the log.

use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Failures that come closer together than this are one outage.
const QUIET: Duration = Duration::from_secs(30);

/// Logs the first of a run of failures, and not each retry.
#[derive(Default)]
pub(super) struct Outage {
    last_failure: Mutex<Option<Instant>>,
}

impl Outage {
    pub(super) fn note<T>(&self, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && self
                .last_failure
                .lock()
                .replace(Instant::now())
                .is_none_or(|at| at.elapsed() > QUIET)
        {
            tracing::warn!("{error:#}");
        }
        outcome.ok()
    }
}
