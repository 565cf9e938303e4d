//! What one replica does next about one member. It makes no request and reads no clock.

use std::time::Duration;

use crate::replicas::leases::Timing;

/// A member without an owner waits this many Lease durations for each replica that ranks higher. So it
/// gets one even if those lack it in their registries.
const DURATIONS_PER_RANK: u32 = 2;

/// What the replica knows of the member.
#[derive(Clone, Debug)]
pub(super) struct Facts {
    pub(super) presence: Presence,
    /// How many replicas the member prefers to this one; `None` if this one is leaving.
    pub(super) rank: Option<usize>,
    pub(super) claim: ClaimState,
    pub(super) successor: Successor,
    /// Whether this replica's own write of the claim has been answered, and it has not given up since.
    pub(super) is_owned: bool,
    /// Whether it has caches, and they have all synced or failed.
    pub(super) is_settled: bool,
    /// For how long it has had caches.
    pub(super) cached_for: Duration,
}

/// Whether the member is in this replica's registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Present,
    Absent,
    /// It is not, but the list of members is incomplete.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClaimState {
    /// It does not exist, or its holder has stopped.
    Vacant { exists: bool, since: Duration },
    /// It names this replica.
    Own,
    /// It names another replica that lives.
    Held { by_same_name: bool },
    /// Its holder's Lease has been deleted, and the holder may not know yet.
    Expiring,
}

/// Which live replica has asked for the member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Successor {
    Nobody,
    This,
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing is due until a Lease or the registry changes.
    Rest,
    /// Time alone may make something due.
    Wait,
    /// End the runs and writes, and stop being the owner.
    Drain,
    Write(Write),
}

/// A change of the member's claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Write {
    Take,
    /// Name this replica as the successor.
    Ask,
    HandOver(String),
    Delete,
}

impl Facts {
    /// Whether the replica needs the member's caches, if the first `copies` replicas keep them.
    pub(super) fn needs_caches(&self, copies: usize) -> bool {
        let is_involved =
            self.is_owned || self.claim == ClaimState::Own || self.successor == Successor::This;
        self.presence == Presence::Present
            && (is_involved || self.rank.is_some_and(|rank| rank < copies))
    }

    /// An owner hands over to whoever asks, whatever its own hashing says. So replicas need not agree
    /// on which of them there are.
    pub(super) fn next_step(&self, timing: &Timing) -> Step {
        let is_present = self.presence == Presence::Present;
        match (self.claim, &self.successor) {
            (_, Successor::Other(_)) if self.is_owned => Step::Drain,
            _ if self.is_owned && is_present => Step::Rest,
            _ if self.is_owned => Step::Drain,

            (ClaimState::Own, Successor::Other(next)) => Step::Write(Write::HandOver(next.clone())),
            (ClaimState::Own, _) if is_present && self.rank.is_some() => Step::Write(Write::Take),
            (ClaimState::Own, _) => Step::Write(Write::Delete),

            (ClaimState::Expiring, _) => Step::Wait,
            (ClaimState::Vacant { exists: false, .. }, _) if !is_present => Step::Rest,
            (ClaimState::Vacant { since, .. }, _) => {
                let turn = |rank| {
                    timing.duration().saturating_mul(DURATIONS_PER_RANK.saturating_mul(rank))
                };
                let rank = self.rank.and_then(|rank| u32::try_from(rank).ok());
                match (rank.is_some_and(|rank| since >= turn(rank)), self.presence) {
                    (true, Presence::Present) => Step::Write(Write::Take),
                    (true, Presence::Absent) => Step::Write(Write::Delete),
                    _ => Step::Wait,
                }
            }

            (ClaimState::Held { by_same_name: false }, Successor::Nobody)
                if is_present && self.rank == Some(0) =>
            {
                match self.is_settled || self.cached_for >= timing.sync {
                    true => Step::Write(Write::Ask),
                    false => Step::Wait,
                }
            }
            (ClaimState::Held { .. }, _) => Step::Rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: ClaimState = ClaimState::Held { by_same_name: false };

    fn facts(rank: usize, claim: ClaimState) -> Facts {
        Facts {
            presence: Presence::Present,
            rank: Some(rank),
            claim,
            successor: Successor::Nobody,
            is_owned: false,
            is_settled: false,
            cached_for: Duration::ZERO,
        }
    }

    fn step(facts: Facts) -> Step {
        facts.next_step(&Timing::default())
    }

    fn vacant(seconds: u64) -> ClaimState {
        ClaimState::Vacant { exists: true, since: Duration::from_secs(seconds) }
    }

    #[test]
    fn a_vacant_member_goes_to_the_first_replica_at_once_and_to_the_next_later() {
        assert_eq!(step(facts(0, vacant(0))), Step::Write(Write::Take));
        assert_eq!(step(facts(1, vacant(23))), Step::Wait);
        assert_eq!(step(facts(1, vacant(24))), Step::Write(Write::Take));
    }

    #[test]
    fn a_successor_asks_once_it_has_synced_or_has_waited_long_enough() {
        assert_eq!(step(facts(0, HELD)), Step::Wait);
        assert_eq!(step(Facts { is_settled: true, ..facts(0, HELD) }), Step::Write(Write::Ask));
        assert_eq!(
            step(Facts { cached_for: Duration::from_secs(20), ..facts(0, HELD) }),
            Step::Write(Write::Ask)
        );
        assert_eq!(step(Facts { is_settled: true, ..facts(1, HELD) }), Step::Rest);
    }

    #[test]
    fn two_replicas_of_one_name_do_not_pass_a_member_back_and_forth() {
        let twin = ClaimState::Held { by_same_name: true };
        assert_eq!(step(Facts { is_settled: true, ..facts(0, twin) }), Step::Rest);
    }

    #[test]
    fn an_owner_drains_before_it_hands_over_even_if_it_ranks_first() {
        let asked =
            Facts { successor: Successor::Other("next".into()), ..facts(0, ClaimState::Own) };
        assert_eq!(step(Facts { is_owned: true, ..asked.clone() }), Step::Drain);
        assert_eq!(step(asked), Step::Write(Write::HandOver("next".into())));
    }

    #[test]
    fn a_claim_is_deleted_only_for_a_member_that_is_known_to_have_left() {
        assert_eq!(step(Facts { presence: Presence::Unknown, ..facts(0, vacant(0)) }), Step::Wait);
        assert_eq!(
            step(Facts { presence: Presence::Absent, ..facts(0, vacant(0)) }),
            Step::Write(Write::Delete)
        );
    }
}
