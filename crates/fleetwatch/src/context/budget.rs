//! The limit on one member's packed bytes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Error, Reason};

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A part of a budget, given back on drop.
#[derive(Debug)]
pub(crate) struct Claim {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim { budget: self.clone(), bytes: 0 }
    }
}

impl Claim {
    /// Records that `bytes` are held. Fails if that is growth and the budget is now overdrawn.
    pub(crate) fn set(&mut self, bytes: usize) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let Budget { used, limit } = &self.budget;
        if bytes <= before {
            used.fetch_sub(before - bytes, Relaxed);
        } else if used.fetch_add(bytes - before, Relaxed) + (bytes - before) > *limit {
            let message = format!(
                "the member's objects are past the limit of {limit} packed bytes; \
                 narrow the watch, drop fields, or raise the limit"
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
