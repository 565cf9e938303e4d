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
pub(crate) struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub(crate) fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

impl Reservation {
    /// Changes the reservation to `bytes`. If the budget has no room for that, it fails and changes
    /// nothing.
    pub(crate) fn try_resize(&mut self, bytes: usize) -> Result<(), Error> {
        let Some(growth) = bytes.checked_sub(self.bytes).filter(|growth| *growth > 0) else {
            self.force_resize(bytes);
            return Ok(());
        };
        let Budget { used, limit } = &self.budget;
        let grown = |used: usize| used.checked_add(growth).filter(|used| used <= limit);
        if used.try_update(Relaxed, Relaxed, grown).is_err() {
            let message = format!(
                "the cluster's objects are past the limit of {limit} packed bytes; \
                 narrow the watch, drop fields, or raise the limit"
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Changes the reservation to `bytes`, even if that takes the budget past its limit.
    pub(crate) fn force_resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        match bytes >= before {
            true => self.budget.used.fetch_add(bytes - before, Relaxed),
            false => self.budget.used.fetch_sub(before - bytes, Relaxed),
        };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
