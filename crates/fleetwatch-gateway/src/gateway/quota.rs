//! A limit on how much goes on at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::Failure;

/// Past it there is no queue, only a quick refusal that names it.
#[derive(Debug)]
pub(crate) struct Quota {
    places: Arc<Semaphore>,
    limit: usize,
    what: &'static str,
}

impl Quota {
    pub(crate) fn new(limit: usize, what: &'static str) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Self { places: Arc::new(Semaphore::new(limit)), limit, what }
    }

    pub(crate) fn admit(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let Self { places, limit, what } = self;
        Arc::clone(places).try_acquire_owned().map_err(|_| {
            Failure::too_many(format!("the gateway is at its limit of {limit} {what}; try again"))
        })
    }

    pub(super) fn used(&self) -> usize {
        self.limit - self.places.available_permits()
    }
}
