//! Pauses between attempts.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Reason};

const FIRST_PAUSE: Duration = Duration::from_millis(400);

/// A server that asks for a longer pause than this is asked again sooner.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

/// How long a server may put off a first attempt, and the longest pause between retries in that
/// time.
const STARTUP_TIME: Duration = Duration::from_secs(10);
const LONGEST_STARTUP_PAUSE: Duration = Duration::from_secs(2);

/// Doubles with each failure. The ceiling is given each time, since it depends on the failure.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The pause after `error`: jittered, and never shorter than the server asked for.
    pub(crate) fn after(&mut self, error: &Error, ceiling: Duration) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.min(20)).min(ceiling);
        self.failures = self.failures.saturating_add(1);
        let asked = error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
        asked.max(pause / 2) + jitter(pause / 2)
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Retries a first attempt for a while without reporting a failure, if the server only asks for
/// time.
///
/// kube-apiserver answers 429 until it has filled a resource's watch cache, which for a CRD it
/// begins at the first request. While it starts, it also answers 503 with a time to retry after.
#[derive(Debug, Default)]
pub(crate) struct StartupRetries {
    /// When the retries end. The first error sets it.
    end: Option<Instant>,
    backoff: Backoff,
}

impl StartupRetries {
    /// The pause before another attempt. `None` means that `error` has to be reported, and so do
    /// all later errors.
    pub(crate) fn delay_after(&mut self, error: &Error) -> Option<Duration> {
        let now = Instant::now();
        let left = self.end.get_or_insert(now + STARTUP_TIME).saturating_duration_since(now);
        let asked = error.retry_after().unwrap_or_default();
        let is_put_off = match error.reason() {
            Reason::Throttled => true,
            Reason::ServerError => !asked.is_zero(),
            _ => false,
        };
        if is_put_off && asked < left {
            tracing::debug!(%error, "the server asks for a moment");
            return Some(self.backoff.after(error, LONGEST_STARTUP_PAUSE).min(left));
        }
        self.end();
        None
    }

    /// Ends the retries, so that every later error is reported.
    pub(crate) fn end(&mut self) {
        self.end = Some(Instant::now());
    }
}

/// A random duration below `max`.
pub(crate) fn jitter(max: Duration) -> Duration {
    max.mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CEILING: Duration = Duration::from_secs(5);

    #[test]
    fn pauses_grow_to_the_ceiling_and_differ() {
        let (mut backoff, error) = (Backoff::default(), Error::new(Reason::Unreachable, "down"));
        let pauses: Vec<_> = (0..100).map(|_| backoff.after(&error, CEILING)).collect();
        assert!(pauses[0] <= FIRST_PAUSE);
        assert!(pauses[5..].iter().all(|pause| (CEILING / 2..=CEILING).contains(pause)));
        assert!(pauses[5..].iter().any(|pause| *pause != pauses[5]));
    }

    #[test]
    fn retry_after_overrides_the_ceiling_within_reason() {
        let pause = |asked| {
            let error = Error::new(Reason::Throttled, "busy").with_retry_after(Some(asked));
            Backoff::default().after(&error, CEILING)
        };
        assert!(pause(Duration::from_secs(20)) >= Duration::from_secs(20));
        assert!(pause(Duration::MAX) <= MAX_RETRY_AFTER + FIRST_PAUSE);
    }
}
