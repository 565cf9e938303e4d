//! Picks the replica that writes, by a Lease.
//!
//! No clock is compared with another's. A candidate takes the Lease once it has itself seen it
//! unchanged for its duration, and the holder stops earlier than that after its last renewal was
//! sent. The Lease crates that work with this kube compare `renewTime` with the local clock instead.

use std::{env, time::Duration};

use anyhow::{Context, Result, anyhow};
use fleetwatch::InformerManager;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::outage::{self, Outage};

const LEASE: &str = "cluster-manager";

/// How long the others wait for a silent holder.
const DURATION_SECONDS: i32 = 12;
/// How long a holder goes on writing after it sent its last successful renewal.
const TERM: Duration = Duration::from_secs(9);
const RETRY: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Election {
    hub: InformerManager,
    namespace: String,
    candidate: Candidate,
    outage: Outage,
}

/// The decisions, apart from the requests.
struct Candidate {
    identity: String,
    /// Another's claim as it was last seen, and when that runs out.
    rival: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub(super) fn new(hub: &InformerManager, namespace: &str) -> Result<Self> {
        let host = env::var("HOSTNAME").unwrap_or_else(|_| LEASE.to_owned());
        let random =
            getrandom::u64().map_err(|error| anyhow!("cannot get a random number: {error}"))?;
        Ok(Self {
            hub: hub.clone(),
            namespace: namespace.to_owned(),
            candidate: Candidate { identity: format!("{host}_{random:016x}"), rival: None },
            outage: Outage::default(),
        })
    }

    pub(super) fn identity(&self) -> &str {
        &self.candidate.identity
    }

    /// Runs `work` whenever this replica holds the Lease, and drops it when that ends. Once
    /// `resign` is cancelled it frees the Lease, so that no other has to wait.
    pub(super) async fn run<F>(mut self, work: impl Fn() -> F, resign: &CancellationToken)
    where
        F: Future<Output = ()>,
    {
        let campaign = async {
            loop {
                let term = self.acquire().await;
                tracing::info!(identity = self.identity(), "holding the Lease, and writing status");
                tokio::select! {
                    biased;
                    () = self.keep(term) => tracing::warn!("lost the Lease, and stopped writing status"),
                    () = work() => return,
                }
            }
        };
        resign.run_until_cancelled(campaign).await;
        if let Ok(Ok(true)) = timeout(REQUEST_TIMEOUT, self.release()).await {
            tracing::info!("released the Lease");
        }
    }

    /// Returns when the first term ends.
    async fn acquire(&mut self) -> Instant {
        loop {
            if let Some(Some(term)) = self.attempt().await {
                return term;
            }
            let (now, expiry) = (Instant::now(), self.candidate.rival.as_ref().map(|(_, at)| *at));
            sleep_until(
                expiry.filter(|at| *at > now).map_or(now + RETRY, |at| at.min(now + RETRY)),
            )
            .await;
        }
    }

    /// Returns when another has the Lease, or a term ends without a renewal.
    async fn keep(&mut self, mut term: Instant) {
        loop {
            let renewal = async {
                sleep(RETRY).await;
                self.attempt().await
            };
            tokio::select! {
                biased;
                () = sleep_until(term) => return,
                answer = renewal => match answer {
                    Some(Some(renewed)) => term = renewed,
                    Some(None) if self.candidate.rival.is_some() => return,
                    _ => {}
                },
            }
        }
    }

    /// `None` if the hub did not answer, and otherwise the end of the term, if one was won.
    async fn attempt(&mut self) -> Option<Option<Instant>> {
        let term = Instant::now() + TERM;
        let outcome = match timeout(REQUEST_TIMEOUT, self.claim()).await {
            Ok(outcome) => outcome.map_err(outage::explain),
            Err(_) => Err(anyhow!("the hub did not answer within {REQUEST_TIMEOUT:?}")),
        };
        let namespace = &self.namespace;
        let context =
            || format!("cannot take the Lease {namespace}/{LEASE}, which writing status needs");
        self.outage.note(outcome.with_context(context)).map(|won| won.then_some(term))
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let api = self.api();
        let found = api.get_opt(LEASE).await?;
        let (exists, mut lease) = (found.is_some(), found.unwrap_or_default());
        let Some(spec) = self.candidate.consider(lease.spec.unwrap_or_default()) else {
            return Ok(false);
        };
        (lease.metadata.name, lease.spec) = (Some(LEASE.to_owned()), Some(spec));
        let written = match exists {
            true => api.replace(LEASE, &PostParams::default(), &lease).await,
            false => api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Returns whether this replica held the Lease.
    async fn release(&self) -> kube::Result<bool> {
        let api = self.api();
        loop {
            let mut lease = api.get(LEASE).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_deref() != Some(self.identity()) {
                return Ok(false);
            }
            match api.replace(LEASE, &PostParams::default(), &lease).await {
                // A renewal that was under way has landed.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return written.map(|_| true),
            }
        }
    }

    /// A client that is kept would fail for good if the hub were ever rebuilt.
    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.hub.client(), &self.namespace)
    }
}

impl Candidate {
    /// What to write in place of `found`, which is empty if there is no Lease; `None` to wait.
    fn consider(&mut self, found: LeaseSpec) -> Option<LeaseSpec> {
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
                let seconds = found.lease_duration_seconds.unwrap_or(DURATION_SECONDS);
                let expiry = now + Duration::from_secs(seconds.unsigned_abs().into());
                self.rival = Some((found.clone(), expiry));
            }
        }
        if self.rival.as_ref().is_some_and(|(_, expiry)| now < *expiry) {
            return None;
        }
        let time = Some(MicroTime(Timestamp::now()));
        let transitions = found.lease_transitions.map(|n| n.saturating_add((!is_own).into()));
        Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            acquire_time: if is_own { found.acquire_time } else { time.clone() },
            renew_time: time,
            lease_transitions: transitions.or(Some(0)),
            ..LeaseSpec::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);

    fn candidate(identity: &str) -> Candidate {
        Candidate { identity: identity.to_owned(), rival: None }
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
