//! What the status of each object should be.

mod member;
mod target;

use fleetwatch::{CacheState, CacheStatus, Discovery, Error, Health, InformerManager, SyncReport};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::{Deserialize, Serialize};

pub(super) use self::{
    member::of_member,
    target::{TargetState, TargetSummary, of_target, target_states},
};
use crate::planner::{Plan, TargetPlan};

pub(super) const READY: &str = "Ready";
const SYNCED: &str = "Synced";
const ACCEPTED: &str = "Accepted";

/// One member at one moment.
pub(super) struct Observation<'a> {
    name: &'a str,
    origin: String,
    health: Health,
    discovery: Option<Discovery>,
    discovery_error: Option<Error>,
    report: SyncReport,
    plan: &'a Plan,
}

/// Why a condition does not hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Cause {
    reason: String,
    message: String,
}

/// A message if the condition holds.
type Outcome = Result<String, Cause>;

impl<'a> Observation<'a> {
    pub(super) fn of(manager: &'a InformerManager, plan: &'a Plan) -> Self {
        Self {
            name: manager.name(),
            origin: manager.origin(),
            health: manager.health(),
            discovery: manager.discovery(),
            discovery_error: manager.discovery_error(),
            report: manager.report(),
            plan,
        }
    }

    /// Whether this replica has the member's caches.
    pub(super) fn is_held(&self) -> bool {
        self.health.error().is_none_or(|error| error.reason() != fleetwatch::Reason::NotOwned)
    }

    /// What keeps the member from filling any cache.
    fn failure(&self) -> Option<&Error> {
        self.health.error().or(self.discovery_error.as_ref().filter(|_| self.discovery.is_none()))
    }

    /// Why these caches, and the wildcards of these targets, are not all synced. A failure comes
    /// before whatever only needs time.
    fn cause<'b>(
        &self,
        caches: impl Iterator<Item = &'b CacheStatus>,
        mut parts: impl Iterator<Item = &'b TargetPlan> + Clone,
    ) -> Option<Cause> {
        if let Some(error) = self.failure() {
            return Some(error.into());
        }
        let worst = worst(caches).filter(|cache| cache.state() != CacheState::Synced);
        if let Some((cache, error)) = worst.and_then(|cache| Some((cache, cache.error()?))) {
            return Some(Cause::from(error).of(cache.watch()));
        }
        if let Some(error) = parts.clone().find_map(|part| part.unmatched.as_ref()) {
            return Some(error.into());
        }
        let is_open = parts.any(|part| part.is_open);
        let failed = self.discovery.as_ref().and_then(|discovery| discovery.failures().next());
        match failed.filter(|_| is_open) {
            Some((_, error)) => Some(Cause::from(error).of("a wildcard may be incomplete")),
            None => (is_open || worst.is_some())
                .then(|| Cause::new(CacheState::Syncing, "the first lists are being read")),
        }
    }
}

/// The first of the caches that are least to be trusted.
fn worst<'a>(caches: impl Iterator<Item = &'a CacheStatus>) -> Option<&'a CacheStatus> {
    caches.min_by_key(|cache| match cache.state() {
        CacheState::Stale => 1,
        CacheState::Syncing => 2,
        CacheState::Synced if cache.notice().is_some() => 3,
        CacheState::Synced => 4,
        _ => 0,
    })
}

impl Cause {
    fn new(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { reason: reason.to_string(), message: message.into() }
    }

    /// Says what it concerns, in front of the message.
    fn of(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<&Error> for Cause {
    fn from(error: &Error) -> Self {
        Self::new(error.reason(), error.message())
    }
}

/// A condition that holds has its type for a reason. Its time moves only when its status does.
fn condition(
    kind: &str,
    outcome: Outcome,
    generation: Option<i64>,
    old: &[Condition],
) -> Condition {
    let (status, reason, message) = match outcome {
        Ok(message) => ("True", kind.to_owned(), message),
        Err(Cause { reason, message }) => ("False", reason, message),
    };
    let unchanged = old.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason,
        // A selector in it can be as long as a whole message may be.
        message: Error::new(fleetwatch::Reason::InvalidInput, message).to_string(),
        observed_generation: generation,
        last_transition_time: unchanged.map_or_else(now, |old| old.last_transition_time.clone()),
    }
}

/// In whole seconds, as the hub stores it.
pub(super) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
