//! Whether a replica may take the leader's Lease. It makes no request.

use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::time::Instant;

use crate::replicas::leases::{self, Timing};

pub(super) struct Candidate {
    pub(super) identity: String,
    timing: Timing,
    /// The Lease as another replica last wrote it, and when that runs out.
    rival: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub(super) fn new(identity: String, timing: Timing) -> Self {
        Self { identity, timing, rival: None }
    }

    /// When another's hold on the Lease runs out, if there is one.
    pub(super) fn rival_expiry(&self) -> Option<Instant> {
        self.rival.as_ref().map(|(_, expiry)| *expiry)
    }

    /// What to write in place of `found`, which is empty if there is no Lease; `None` to wait.
    pub(super) fn consider(&mut self, found: LeaseSpec) -> Option<LeaseSpec> {
        let now = Instant::now();
        let holder = found.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let is_own = holder == Some(&self.identity);
        match holder {
            // A holder whose Lease was deleted does not know it yet.
            None if found == LeaseSpec::default() => {}
            None => self.rival = None,
            Some(_) if is_own => self.rival = None,
            Some(_) if self.rival.as_ref().is_some_and(|(seen, _)| *seen == found) => {}
            Some(_) => {
                let expiry = now + self.timing.duration_of(found.lease_duration_seconds);
                self.rival = Some((found.clone(), expiry));
            }
        }
        if self.rival.as_ref().is_some_and(|(_, expiry)| now < *expiry) {
            return None;
        }
        let time = leases::now();
        let transitions = found.lease_transitions.map(|n| n.saturating_add((!is_own).into()));
        Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.timing.lease_seconds.into()),
            acquire_time: if is_own { found.acquire_time } else { time.clone() },
            renew_time: time,
            lease_transitions: transitions.or(Some(0)),
            ..LeaseSpec::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
    use tokio::time::advance;

    use super::*;

    const DURATION: Duration = Duration::from_secs(12);
    const TERM: Duration = Duration::from_secs(9);

    fn candidate(identity: &str) -> Candidate {
        Candidate::new(identity.to_owned(), Timing::default())
    }

    fn held_at(second: i64) -> LeaseSpec {
        let held = candidate("holder").consider(LeaseSpec::default()).unwrap();
        LeaseSpec { renew_time: Some(MicroTime(Timestamp::from_second(second).unwrap())), ..held }
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_that_renews_keeps_the_lease_however_wrong_its_clock() {
        let mut other = candidate("other");
        for second in 0..10 {
            assert_eq!(other.consider(held_at(second)), None);
            advance(DURATION).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_holder_is_replaced_only_after_its_term() {
        let (mut other, future) = (candidate("other"), held_at(1 << 33));
        assert_eq!(other.consider(future.clone()), None);
        advance(TERM).await;
        assert_eq!(other.consider(future.clone()), None);
        advance(DURATION - TERM).await;
        let taken = other.consider(future).unwrap();
        assert_eq!(taken.holder_identity.as_deref(), Some("other"));
        assert_eq!(taken.lease_transitions, Some(1));
        assert_eq!(other.consider(taken.clone()).unwrap().acquire_time, taken.acquire_time);
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_is_free_at_once_but_a_deleted_one_is_not() {
        let mut other = candidate("other");
        assert_eq!(other.consider(held_at(0)), None);
        assert_eq!(other.consider(LeaseSpec::default()), None);
        assert!(other.consider(LeaseSpec { holder_identity: None, ..held_at(0) }).is_some());
    }
}
