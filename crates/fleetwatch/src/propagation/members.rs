//! What a propagator knows of each member.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    CacheState, Federation, Informer, InformerManager,
    reconcile::{Gain, Gate},
};

/// After each change to the members, every hub object is run again. So changes that come this close
/// together are handled as one.
const SPACING: Duration = Duration::from_millis(100);

/// Replicas hear of a new member at different times. So a member counts as having left only once it
/// has been missing for this long.
pub(super) const DEPARTURE_TIME: Duration = Duration::from_secs(30);

pub(super) struct Members {
    fleet: Federation,
    related: Vec<Informer>,
    gate: Gate,
    known: Mutex<BTreeMap<String, Known>>,
    missing_since: Mutex<BTreeMap<String, Instant>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Known {
    /// Changes when the member's pairs are to run again.
    revision: u64,
    condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Condition {
    labels: Arc<BTreeMap<String, String>>,
    is_ready: bool,
    /// Whether the member has answered or failed, and so has each related cache.
    is_settled: bool,
    is_synced: bool,
}

/// A member whose pairs this replica runs.
pub(super) struct Owned {
    pub(super) name: String,
    pub(super) labels: Arc<BTreeMap<String, String>>,
    pub(super) is_in_fleet: bool,
    pub(super) is_settled: bool,
    pub(super) revision: u64,
}

impl Members {
    pub(super) fn new(fleet: Federation, related: Vec<Informer>, gate: Gate) -> Self {
        Self { fleet, related, gate, known: Mutex::default(), missing_since: Mutex::default() }
    }

    pub(super) fn get(&self, name: &str) -> Option<InformerManager> {
        self.fleet.registry().get(name)
    }

    pub(super) fn owned(&self) -> Vec<Owned> {
        let known = self.known.lock();
        let owned = known.iter().filter(|(name, _)| self.gate.admits(name));
        let describe = |(name, Known { revision, condition }): (&String, &Known)| Owned {
            name: name.clone(),
            labels: Arc::clone(&condition.labels),
            is_in_fleet: self.fleet.selects(name, &condition.labels),
            is_settled: condition.is_settled,
            revision: *revision,
        };
        owned.map(describe).collect()
    }

    /// For how long `name` has been missing from the registry, if it is. Only the time counts in
    /// which the members were all known.
    pub(super) fn missing_for(&self, name: &str) -> Option<Duration> {
        let (is_complete, is_missing) =
            (self.fleet.registry().membership_error().is_none(), self.get(name).is_none());
        let mut missing_since = self.missing_since.lock();
        if is_complete && is_missing {
            return Some(
                missing_since.entry(name.to_owned()).or_insert_with(Instant::now).elapsed(),
            );
        }
        missing_since.remove(name);
        is_missing.then_some(Duration::ZERO)
    }

    /// Follows the registry, and yields whenever every hub object should be looked at again.
    pub(super) fn changes(self: &Arc<Self>) -> BoxStream<'static, ()> {
        let (members, registry) = (Arc::clone(self), self.fleet.registry());
        let changes = registry.member_changes().map(|names| (names, false));
        let gains = self.gate.gains().map({
            let members = Arc::clone(self);
            move |gain| match gain {
                Gain::Leadership => (members.known.lock().keys().cloned().collect(), true),
                Gain::Members(names) => (names, true),
            }
        });
        let updates = stream::select(changes, gains).filter_map(move |(names, is_gained)| {
            let changed = names.iter().filter(|name| members.update(name, is_gained)).count();
            std::future::ready((changed > 0).then_some(()))
        });
        let spaced = stream::unfold((updates, false), async |(mut updates, is_repeat)| {
            if is_repeat {
                sleep(SPACING).await;
            }
            updates.next().await.map(|()| ((), (updates, true)))
        });
        spaced.boxed()
    }

    /// Returns whether anything has changed.
    fn update(&self, name: &str, is_gained: bool) -> bool {
        let Some(condition) = self.get(name).map(|member| self.condition(&member)) else {
            return self.known.lock().remove(name).is_some();
        };
        self.missing_since.lock().remove(name);
        let mut known = self.known.lock();
        let has_changed = is_gained || known.get(name).is_none_or(|old| old.condition != condition);
        if has_changed {
            // A member that leaves and returns must not get its old revision back.
            known.insert(name.to_owned(), Known { revision: fastrand::u64(..), condition });
        }
        has_changed
    }

    fn condition(&self, member: &InformerManager) -> Condition {
        let of_member = |informer: &Informer| {
            informer.cache_set().with_caches_of(member.name(), |caches| {
                Vec::from_iter(caches.map(|cache| cache.condition()))
            })
        };
        let (caches, health) =
            (Vec::from_iter(self.related.iter().flat_map(of_member)), member.health());
        Condition {
            labels: member.labels().into(),
            is_ready: health.is_ready(),
            is_settled: (health.is_ready() || health.error().is_some())
                && caches.iter().all(|own| own.is_settled()),
            is_synced: caches.iter().all(|own| own.state == CacheState::Synced),
        }
    }
}
