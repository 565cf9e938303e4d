//! How members get into a registry.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use super::{claims::SourceId, fleet::Fleet};
use crate::{Error, Member, Reason};

/// One supplier of members, such as a set of kubeconfigs or an inventory in a hub.
///
/// ```
/// use fleetwatch::{ClusterRegistry, Error, Member};
///
/// # async fn read_inventory() -> Result<Vec<Member>, Error> { Ok(Vec::new()) }
/// # fn example(registry: ClusterRegistry) {
/// registry.feed("inventory", async |source| {
///     match read_inventory().await {
///         Ok(members) => source.replace(members),
///         Err(error) => source.set_problems(vec![error]),
///     }
///     source.mark_loaded();
/// });
/// # }
/// ```
///
/// Sync waits wait until every source is [marked as loaded](Self::mark_loaded), so that an empty
/// registry is not taken for a synced one. A source that has [problems](Self::set_problems) lets a
/// settled wait end, but leaves the fleet unknown: reports are not synced, and lookups in members
/// that are not there give [`Unknown`](crate::Lookup::Unknown). Each call has taken effect when it returns.
///
/// # Cancellation and drop
///
/// Dropping a source leaves its members and problems in place, and marks it as loaded unless a
/// panic dropped it. A source does not keep its registry running; after that has stopped, its
/// methods do nothing.
///
/// # Clashes
///
/// Of two claims to one name the earlier source wins, then the [older](Member::created) member,
/// then the one inserted first. The other is among the registry's
/// [problems](crate::ClusterRegistry::problems), and takes over if the winner leaves.
pub struct Source {
    fleet: Weak<Fleet>,
    id: SourceId,
}

impl Source {
    pub(super) fn new(fleet: &Arc<Fleet>, name: &str) -> Self {
        Self { id: fleet.add_source(name), fleet: Arc::downgrade(fleet) }
    }

    /// Adds a member, or updates this source's member of the same name and origin, as
    /// [`ClusterRegistry::insert`](crate::ClusterRegistry::insert) describes.
    pub fn insert(&self, member: Member) {
        self.with_fleet(|fleet| fleet.insert(self.id, member));
    }

    /// Withdraws this source's members of that name.
    pub fn remove(&self, name: &str) {
        self.with_fleet(|fleet| fleet.remove(self.id, name));
    }

    /// Makes these the source's only members. Those that it already has carry on undisturbed.
    pub fn replace(&self, members: impl IntoIterator<Item = Member>) {
        let members = members.into_iter().collect();
        self.with_fleet(|fleet| fleet.edit_claims(|claims| claims.replace(self.id, members)));
    }

    /// Says that the first load is complete. Call it even if that load failed, with its
    /// [problems](Self::set_problems), unless waiting for the source is what users would want.
    pub fn mark_loaded(&self) {
        self.with_fleet(|fleet| fleet.update_source(self.id, |source| source.loaded = true));
    }

    /// Replaces the list of what this source could not read. These are among the registry's
    /// [problems](crate::ClusterRegistry::problems), and new ones are logged.
    ///
    /// While it has any, other than a [`Reason::Conflict`], the members are
    /// [not all known](crate::ClusterRegistry::membership_error).
    pub fn set_problems(&self, problems: Vec<Error>) {
        self.with_fleet(|fleet| fleet.update_source(self.id, |source| source.problems = problems));
    }

    /// As [`set_problems`](Self::set_problems), for what hides no member, such as an entry of an
    /// inventory whose cluster is still being made. The two lists are kept apart.
    pub fn set_warnings(&self, warnings: Vec<Error>) {
        self.with_fleet(|fleet| fleet.update_source(self.id, |source| source.warnings = warnings));
    }

    /// Sets both lists from one.
    pub(super) fn report(&self, all: Vec<Error>, hides_members: impl Fn(&Error) -> bool) {
        let both = all.into_iter().partition(hides_members);
        self.with_fleet(|fleet| {
            fleet.update_source(self.id, |source| (source.problems, source.warnings) = both);
        });
    }

    fn with_fleet(&self, act: impl FnOnce(&Fleet)) {
        if let Some(fleet) = self.fleet.upgrade() {
            act(&fleet);
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => self.set_problems(vec![Error::new(
                Reason::Stopped,
                "a source of members has panicked",
            )]),
            false => self.mark_loaded(),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
