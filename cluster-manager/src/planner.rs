//! Keeps each member's caches equal to what some targets ask for, wildcards included.
//!
//! A pass looks only at the members that have changed, so its cost does not grow with the fleet.

mod catalog;
mod member;
mod plan;
mod policy;
mod target;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fleetwatch::{ClusterRegistry, ClusterSelector, WatchSet};
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::plan::{MemberInfo, WildcardMatches};
pub(crate) use self::{
    member::TrackedMember,
    plan::{Plan, TargetPlan},
    policy::Policy,
    target::Target,
};

/// The least pause between passes, so that changes which come together are one pass.
const PAUSE: Duration = Duration::from_millis(100);

/// A pass is followed by a pause this many times as long, which bounds its share of a core.
const REST: u32 = 4;

/// Names of members.
pub(crate) type Names = BTreeSet<String>;

pub(crate) struct Planner {
    registry: ClusterRegistry,
    policy: Policy,
    member_changes: BoxStream<'static, Names>,
    /// The oldest first.
    targets: Vec<Target>,
    /// Each key is a member's name, since what the targets come to differs between members.
    watches: WatchSet,
    fleet_matches: WildcardMatches,
    members: BTreeMap<String, TrackedMember>,
    /// The members that have never described some API group. There, their wildcards match what
    /// those of the other members do.
    partly_known: Names,
    /// The members whose wildcards wait for their first discovery.
    undiscovered: Names,
    planned: CancellationToken,
}

impl Planner {
    pub(crate) fn new(registry: &ClusterRegistry, watches: WatchSet, policy: Policy) -> Self {
        Self {
            registry: registry.clone(),
            policy,
            member_changes: registry.member_changes(),
            targets: Vec::new(),
            watches,
            fleet_matches: WildcardMatches::default(),
            members: BTreeMap::new(),
            partly_known: Names::new(),
            undiscovered: Names::new(),
            planned: CancellationToken::new(),
        }
    }

    /// Cancelled once the set has the caches of every member and target that there were at the
    /// start. Before that, what it lacks may yet be coming.
    pub(crate) fn planned(&self) -> CancellationToken {
        self.planned.clone()
    }

    pub(crate) fn member(&self, name: &str) -> Option<&TrackedMember> {
        self.members.get(name)
    }

    pub(crate) fn plans(&self) -> impl Iterator<Item = (&String, &Plan)> {
        self.members.iter().filter_map(|(name, member)| Some((name, member.plan.as_ref()?)))
    }

    /// Takes in the members that have changed, and the targets if those have. Returns the members
    /// that either concerns.
    pub(crate) fn pass(&mut self, targets: Option<&[Target]>) -> Names {
        // This is read before the members, which then are at least as new.
        let is_loaded = self.registry.is_loaded();
        let mut due = targets.map(|new| self.set_targets(new)).unwrap_or_default();
        let mut matches_differ = targets.is_some();
        for name in take(&mut self.member_changes) {
            matches_differ |= self.refresh_member(&name);
            due.insert(name);
        }
        for name in self.partly_known.iter().take_while(|_| matches_differ) {
            self.members.entry(name.clone()).and_modify(|member| member.plan = None);
            due.insert(name.clone());
        }
        due.iter().for_each(|name| self.replan(name));
        if is_loaded && self.undiscovered.is_empty() {
            self.planned.cancel();
        }
        due
    }

    /// Returns the members that the change concerns.
    fn set_targets(&mut self, new: &[Target]) -> Names {
        let old = std::mem::replace(&mut self.targets, new.to_vec());
        let fleet: Vec<_> = self.members.values().map(|member| &member.info).collect();
        self.fleet_matches = WildcardMatches::new(&fleet, new, &self.policy);
        let mut concerned = Names::new();
        for (name, member) in &mut self.members {
            let selects = |target: &&Target| member.info.is_selected_by(target);
            if !old.iter().filter(selects).eq(new.iter().filter(selects)) {
                member.plan = None;
                concerned.insert(name.clone());
            }
        }
        concerned
    }

    /// Takes in a member that has joined, changed or left. Returns whether the wildcards now match
    /// other resources across the fleet.
    fn refresh_member(&mut self, name: &str) -> bool {
        let (mut member, mut old) = (self.members.remove(name), None);
        if let Some(stopped) = member.take_if(|member| member.manager.is_stopped()) {
            old = Some(stopped.info);
        }
        let mut is_new = false;
        match &mut member {
            Some(member) => old = member.refresh(),
            None => (member, is_new) = (self.registry.get(name).map(TrackedMember::new), true),
        }
        let mut count = |info: &MemberInfo, change| {
            self.fleet_matches.count(info, change, &self.targets, &self.policy)
        };
        // The new state is counted first, so that what both have never drops to nothing.
        let added =
            (is_new || old.is_some()) && member.as_ref().is_some_and(|own| count(&own.info, 1));
        let removed = old.is_some_and(|old| count(&old, -1));

        let is_partly_known = member.as_ref().is_some_and(|own| own.info.catalog.has_unseen());
        include(&mut self.partly_known, name, is_partly_known);
        match member {
            Some(member) => drop(self.members.insert(name.to_owned(), member)),
            None => drop(self.watches.withdraw(name)),
        }
        added || removed
    }

    fn replan(&mut self, name: &str) {
        if let Some(member) = self.members.get_mut(name).filter(|member| member.plan.is_none()) {
            let plan = plan::plan(&member.info, &self.targets, &self.fleet_matches, &self.policy);
            let (watches, only) = (plan.watches.iter().cloned(), ClusterSelector::names([name]));
            if let Err(error) = self.watches.declare(name.to_owned(), watches, only) {
                tracing::error!(cluster = name, "cannot start the watches: {error}");
            }
            member.set_plan(plan);
        }
        let is_waiting = self.members.get(name).is_some_and(TrackedMember::awaits_discovery);
        include(&mut self.undiscovered, name, is_waiting);
    }
}

/// Runs `pass` after each change, with pauses, until the changes end.
pub(crate) async fn on_changes(
    mut changes: impl Stream<Item = ()> + Unpin,
    mut pass: impl FnMut(),
) {
    while changes.next().await.is_some() {
        while let Some(Some(())) = changes.next().now_or_never() {}
        let began = Instant::now();
        pass();
        sleep(PAUSE.max(began.elapsed() * REST)).await;
    }
}

/// What a stream of changes has gathered, without waiting for more.
pub(crate) fn take<T: Default>(changes: &mut BoxStream<'static, T>) -> T {
    // Otherwise tokio would hide the changes from a task that has used up its turn.
    unconstrained(changes.next()).now_or_never().flatten().unwrap_or_default()
}

fn include(names: &mut Names, name: &str, is_included: bool) {
    match is_included {
        true => names.insert(name.to_owned()),
        false => names.remove(name),
    };
}
