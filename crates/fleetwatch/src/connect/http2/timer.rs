//! The clock of hyper's pings.

use std::{pin::Pin, time::Duration};

use hyper::rt::{self, Sleep};
use hyper_util::rt::TokioTimer;

use crate::{connect::dial::DialSettings, context::TimerAlignment};

#[allow(clippy::disallowed_types, reason = "hyper's timers take this type")]
type Instant = std::time::Instant;

/// Moves the pings onto the registry's common instants, as [`TimerAlignment`] describes.
pub(super) struct Timer {
    tokio: TokioTimer,
    timer_alignment: TimerAlignment,
    /// The shorter of the ping interval and the ping timeout, because hyper does not say which of
    /// them a deadline is for.
    period: Duration,
}

impl Timer {
    pub(super) fn new(settings: &DialSettings) -> Self {
        let period = settings.ping_interval.min(settings.ping_timeout);
        Self { tokio: TokioTimer::new(), timer_alignment: settings.timer_alignment, period }
    }

    fn align(&self, deadline: Instant) -> Instant {
        self.timer_alignment.align(deadline.into(), self.period).into()
    }
}

impl rt::Timer for Timer {
    fn now(&self) -> Instant {
        self.tokio.now()
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(self.now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        self.tokio.sleep_until(self.align(deadline))
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        self.tokio.reset(sleep, self.align(deadline));
    }
}
