//! Keeps the caches equal to what the targets ask for, and says what each status should be.
//!
//! A pass looks only at the members that have changed, so its cost does not grow with the fleet.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fleetwatch::{
    ClusterRegistry, ClusterSelector, Error, Federation, Informer, Key, Object, WatchSet,
};
use fleetwatch_hub::{Feed, Hub};
use futures::{FutureExt, StreamExt, stream, stream::BoxStream};
use tokio::{
    sync::watch,
    task::unconstrained,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    plan::{self, Precedents, Site},
    policy::Policy,
    seat::{Review, Seat},
    status::{self, Tally},
    target::Target,
    targets::Targets,
    writer::{Update, Updates},
};

/// The least pause between passes, so that changes which come together cost one write.
const PAUSE: Duration = Duration::from_millis(100);

/// A pass is followed by a pause this many times as long, which bounds its share of a core.
const REST: u32 = 4;

/// Names of members.
type Names = BTreeSet<String>;

pub(super) struct Controller {
    registry: ClusterRegistry,
    policy: Policy,
    member_clusters: Option<Feed>,
    member_changes: BoxStream<'static, Names>,
    entry_changes: BoxStream<'static, BTreeMap<Key, Option<Object>>>,
    targets: Targets,
    /// Each key is a member's name, since what the targets come to differs between members.
    watches: WatchSet,
    precedents: Precedents,
    /// The `MemberCluster` objects, by name.
    entries: HashMap<String, Object>,
    seats: BTreeMap<String, Seat>,
    /// The members whose wildcards follow the precedents.
    borrowers: Names,
    /// The members whose wildcards wait for their first discovery.
    undiscovered: Names,
    /// By the name of the target.
    tallies: HashMap<String, Tally>,
    /// By the name of the member.
    member_updates: BTreeMap<String, Arc<Update>>,
    planned: CancellationToken,
    updates: watch::Sender<Updates>,
}

impl Controller {
    pub(super) fn new(
        hub: &Hub,
        registry: &ClusterRegistry,
        member_clusters: Option<Feed>,
        policy: Policy,
    ) -> Self {
        Self {
            registry: registry.clone(),
            policy,
            member_changes: registry.member_changes(),
            entry_changes: member_clusters.as_ref().map_or(stream::empty().boxed(), Feed::updates),
            member_clusters,
            targets: Targets::new(hub.manager(), registry),
            watches: WatchSet::new(Federation::new(registry.clone())),
            precedents: Precedents::default(),
            entries: HashMap::new(),
            seats: BTreeMap::new(),
            borrowers: Names::new(),
            undiscovered: Names::new(),
            tallies: HashMap::new(),
            member_updates: BTreeMap::new(),
            planned: CancellationToken::new(),
            updates: watch::Sender::default(),
        }
    }

    /// Every cache that the targets ask for.
    pub(super) fn informer(&self) -> Informer {
        self.watches.all()
    }

    /// Completes once the informer has the caches of every member and target that the hub held
    /// at the start. Before that, what it lacks may yet be coming.
    pub(super) fn planned(&self) -> impl Future<Output = ()> + use<> {
        self.planned.clone().cancelled_owned()
    }

    /// The objects whose status in the hub is not what it should be.
    pub(super) fn updates(&self) -> watch::Receiver<Updates> {
        self.updates.subscribe()
    }

    pub(super) async fn run(mut self) {
        let targets = self.targets.changes();
        let entries = self.member_clusters.as_ref().map(Feed::changes);
        let mut changes =
            stream::select_all([targets, self.registry.changes()].into_iter().chain(entries));
        while changes.next().await.is_some() {
            while let Some(Some(())) = changes.next().now_or_never() {}
            let began = Instant::now();
            let members = self.pass();
            tracing::debug!(members, "reviewed");
            sleep(PAUSE.max(began.elapsed() * REST)).await;
        }
    }

    /// Returns how many members it has looked at.
    fn pass(&mut self) -> usize {
        // These are read before the members, which then are at least as new.
        let (is_loaded, unknown) = (self.registry.is_loaded(), self.registry.membership_error());
        let mut due = self.refresh_entries();
        let mut precedents_differ = false;
        if let Some(old) = self.targets.refresh(&self.policy) {
            due.extend(self.retarget(&old));
            precedents_differ = true;
        }
        for name in take(&mut self.member_changes) {
            precedents_differ |= self.refresh_member(&name);
            due.insert(name);
        }
        for name in self.borrowers.iter().take_while(|_| precedents_differ) {
            self.seats.get_mut(name).into_iter().for_each(Seat::discard_plan);
            due.insert(name.clone());
        }
        for name in &due {
            self.replan(name);
            self.review(name);
        }
        if is_loaded {
            self.publish(unknown.as_ref());
        }
        due.len()
    }

    /// Returns the names of the entries that have changed.
    fn refresh_entries(&mut self) -> Names {
        let changes = take(&mut self.entry_changes);
        for (key, entry) in &changes {
            match entry {
                Some(entry) => self.entries.insert(key.name().to_owned(), entry.clone()),
                None => self.entries.remove(key.name()),
            };
        }
        changes.keys().map(|key| key.name().to_owned()).collect()
    }

    /// Follows a change of the targets. Returns the members that it concerns.
    fn retarget(&mut self, old: &[Target]) -> Names {
        let new = self.targets.parsed();
        let fleet: Vec<_> = self.seats.values().map(Seat::site).collect();
        self.precedents = Precedents::new(&fleet, new, &self.policy);
        self.tallies.retain(|name, _| new.iter().any(|target| target.name == *name));
        for target in new {
            self.tallies.entry(target.name.clone()).or_default();
        }
        let mut concerned = Names::new();
        for (name, seat) in &mut self.seats {
            let selects = |target: &&Target| seat.site().is_selected_by(target);
            if !old.iter().filter(selects).eq(new.iter().filter(selects)) {
                seat.discard_plan();
                concerned.insert(name.clone());
            }
        }
        concerned
    }

    /// Takes in a member that has joined, changed or left. Returns whether the precedents differ.
    fn refresh_member(&mut self, name: &str) -> bool {
        let (mut seat, mut old) = (self.seats.remove(name), None);
        if let Some(stopped) = seat.take_if(|seat| seat.is_stopped()) {
            old = Some(stopped.site().clone());
        }
        let mut is_new = false;
        match &mut seat {
            Some(seat) => old = seat.refresh(),
            None => (seat, is_new) = (self.registry.get(name).map(Seat::new), true),
        }
        let mut count = |site: &Site, change| {
            self.precedents.count(site, change, self.targets.parsed(), &self.policy)
        };
        // The new site is counted first, so that what both have never drops to nothing.
        let added = (is_new || old.is_some()) && seat.as_ref().is_some_and(|s| count(s.site(), 1));
        let removed = old.is_some_and(|old| count(&old, -1));

        let borrows = seat.as_ref().is_some_and(|seat| seat.site().catalog.has_unseen());
        include(&mut self.borrowers, name, borrows);
        match seat {
            Some(seat) => drop(self.seats.insert(name.to_owned(), seat)),
            None => drop(self.watches.withdraw(name)),
        }
        added || removed
    }

    fn replan(&mut self, name: &str) {
        let Some(seat) = self.seats.get_mut(name).filter(|seat| seat.needs_plan()) else { return };
        let plan = plan::plan(seat.site(), self.targets.parsed(), &self.precedents, &self.policy);
        let (watches, member) = (plan.watches.iter().cloned(), ClusterSelector::names([name]));
        if let Err(error) = self.watches.declare(name.to_owned(), watches, member) {
            tracing::error!(cluster = name, "cannot start the watches: {error}");
        }
        seat.adopt(plan);
    }

    fn review(&mut self, name: &str) {
        let seat = self.seats.get(name);
        include(&mut self.undiscovered, name, seat.is_some_and(Seat::awaits_discovery));
        let review = seat.and_then(|seat| seat.review(self.entries.get(name)));
        let Review { update, mut standings } = review.unwrap_or_default();
        for (target, tally) in &mut self.tallies {
            tally.set(name, standings.remove(target));
        }
        match update {
            Some(update) => self.member_updates.insert(name.to_owned(), update),
            None => self.member_updates.remove(name),
        };
    }

    fn publish(&self, membership_error: Option<&Error>) {
        if self.undiscovered.is_empty() {
            self.planned.cancel();
        }
        let targets = self.targets.iter().filter_map(|(object, target)| {
            let status = status::of_target(
                object,
                target,
                self.tallies.get(&target.name)?,
                membership_error,
            );
            Update::target(object, status).map(Arc::new)
        });
        self.updates.send_replace(targets.chain(self.member_updates.values().cloned()).collect());
    }
}

/// What a stream of changes has gathered, without waiting for more.
fn take<T: Default>(changes: &mut BoxStream<'static, T>) -> T {
    // Otherwise tokio would hide the changes from a task that has used up its turn.
    unconstrained(changes.next()).now_or_never().flatten().unwrap_or_default()
}

fn include(names: &mut Names, name: &str, is_included: bool) {
    match is_included {
        true => names.insert(name.to_owned()),
        false => names.remove(name),
    };
}
