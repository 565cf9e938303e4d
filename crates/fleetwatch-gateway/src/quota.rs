//! A limit on how much goes on at once, shared fairly among users.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use tokio_util::sync::CancellationToken;

use crate::{failure::Failure, identity::UserKey};

/// One in this many places is kept from the user who holds the most.
const RESERVE: usize = 20;

/// A user who is alone may take all places but a small reserve, which serves the others as they
/// come. If that runs out too, a user takes a place from whoever holds at least two more, until
/// their shares are equal. There is no queue, only a quick refusal that names the limit.
#[derive(Clone, Debug)]
pub(crate) struct Quota(Arc<Places>);

#[derive(Debug)]
struct Places {
    limit: usize,
    what: &'static str,
    used: AtomicUsize,
    next_id: AtomicU64,
    /// Each user's permits, oldest first.
    holders: DashMap<UserKey, BTreeMap<u64, CancellationToken>>,
}

/// One place, until it is dropped or revoked.
#[derive(Debug)]
pub(crate) struct Permit {
    places: Arc<Places>,
    user: UserKey,
    id: u64,
    revoked: CancellationToken,
}

impl Quota {
    pub(crate) fn new(limit: usize, what: &'static str) -> Self {
        let (used, next_id, holders) = Default::default();
        Self(Arc::new(Places { limit, what, used, next_id, holders }))
    }

    pub(crate) fn admit(&self, user: UserKey) -> Result<Permit, Failure> {
        let places = &self.0;
        if !places.take_below(places.limit - places.limit / RESERVE) && !places.make_room(&user) {
            return Err(self.refusal());
        }
        let (id, revoked) = (places.next_id.fetch_add(1, Relaxed), CancellationToken::new());
        places.holders.entry(user.clone()).or_default().insert(id, revoked.clone());
        Ok(Permit { places: Arc::clone(places), user, id, revoked })
    }

    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub(crate) fn refusal(&self) -> Failure {
        let Places { limit, what, .. } = *self.0;
        Failure::too_many(format!(
            "the gateway is at its limit of {limit} {what}, or you have your share of it; try again"
        ))
    }
}

impl Places {
    fn take_below(&self, ceiling: usize) -> bool {
        self.used.fetch_update(Relaxed, Relaxed, |used| (used < ceiling).then(|| used + 1)).is_ok()
    }

    /// Finds a place in the reserve, or takes the newest of the user who has the most.
    fn make_room(&self, user: &UserKey) -> bool {
        let own = self.holders.get(user).map_or(0, |permits| permits.len());
        let counts = self.holders.iter().map(|holder| (holder.len(), holder.key().clone()));
        let (most, largest) = counts.max_by_key(|(count, _)| *count).unwrap_or((0, user.clone()));
        if (own == 0 || own < most) && self.take_below(self.limit) {
            return true;
        }
        let holder = self.holders.get_mut(&largest).filter(|permits| permits.len() > own + 1);
        let newest = holder.and_then(|mut permits| permits.pop_last());
        newest.map(|(_, revoked)| revoked.cancel()).is_some()
    }
}

impl Permit {
    /// Returns if the place has been given to another user. The holder must then stop.
    pub(crate) async fn revoked(&self) {
        self.revoked.cancelled().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.places.holders.remove_if_mut(&self.user, |_, permits| {
            // The place of a revoked permit is already another's.
            if permits.remove(&self.id).is_some() {
                self.places.used.fetch_sub(1, Relaxed);
            }
            permits.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(quota: &Quota, user: &str) -> Vec<Permit> {
        std::iter::from_fn(|| quota.admit(UserKey::Named(user.into())).ok()).collect()
    }

    fn held(permits: &[Permit]) -> usize {
        permits.iter().filter(|permit| !permit.revoked.is_cancelled()).count()
    }

    #[test]
    fn a_user_alone_gets_nearly_all_and_loses_nothing_to_a_small_one() {
        let quota = Quota::new(400, "places");
        let greedy = take_all(&quota, "greedy");
        let small: Vec<_> = (0..20).map(|_| quota.admit(UserKey::Owner).unwrap()).collect();
        assert_eq!((held(&greedy), held(&small), quota.used()), (380, 20, 400));
    }

    #[test]
    fn users_who_all_want_more_end_with_equal_shares() {
        let quota = Quota::new(400, "places");
        let users = ["a", "b", "c", "d"].map(|user| take_all(&quota, user));
        assert_eq!(users.each_ref().map(|permits| held(permits)), [100; 4]);
        drop(users);
        assert_eq!((quota.used(), quota.0.holders.len()), (0, 0));
    }

    #[test]
    fn a_users_only_place_is_never_taken() {
        let quota = Quota::new(40, "places");
        let only: Vec<_> = (0..50)
            .filter_map(|n| quota.admit(UserKey::Named(n.to_string().into())).ok())
            .collect();
        assert_eq!((only.len(), held(&only)), (40, 40));
    }
}
