//! The instants at which the members of a registry do their routine work.

use std::time::Duration;

use tokio::time::Instant;

/// A period is shortened by less than one part in this many.
const PARTS: u32 = 10;

/// Moves deadlines onto common instants.
///
/// Waking a thread costs more than a ping does, so a large, quiet fleet whose members each kept
/// their own time would spend most of its CPU on that. Steps are powers of two, so work of
/// different periods falls together as well.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimerAlignment {
    origin: Instant,
}

impl Default for TimerAlignment {
    fn default() -> Self {
        Self { origin: Instant::now() }
    }
}

impl TimerAlignment {
    /// The last common instant up to `deadline`, for work that is repeated once in `period`.
    pub(crate) fn align(self, deadline: Instant, period: Duration) -> Instant {
        let Some(bits) = (period / PARTS).as_millis().checked_ilog2() else { return deadline };
        let step = Duration::from_millis(1).as_nanos() << bits;
        let excess = deadline.saturating_duration_since(self.origin).as_nanos() % step;
        deadline - Duration::from_nanos_u128(excess)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn deadlines_fall_together_and_never_late_or_much_early() {
        let (alignment, mut random) = (TimerAlignment::default(), fastrand::Rng::with_seed(1));
        for period in [20, 1_000, 10_000, 3_600_000].map(Duration::from_millis) {
            let aligned = (0..1000).map(|_| {
                let deadline = alignment.origin + period.mul_f64(1.0 + random.f64());
                let aligned = alignment.align(deadline, period);
                assert!(aligned <= deadline && deadline - aligned < period / PARTS);
                aligned
            });
            assert!(BTreeSet::from_iter(aligned).len() <= 2 * PARTS as usize + 1);
        }
    }

    #[test]
    fn a_short_period_is_left_alone() {
        let alignment = TimerAlignment::default();
        let deadline = alignment.origin + Duration::from_micros(5_500);
        assert_eq!(alignment.align(deadline, Duration::from_millis(5)), deadline);
    }
}
