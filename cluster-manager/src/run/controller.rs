//! Gives the hub's targets to the planner, and says what the status of each object should be.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fleetwatch::{ClusterRegistry, Error, Federation, Informer, Key, Object, WatchSet};
use fleetwatch_hub::{Feed, Hub, MemberCluster};
use futures::{StreamExt, stream, stream::BoxStream};
use tokio::sync::watch;

use super::{
    reports::{Report, Reports},
    status::{self, Observation, TargetSummary},
    targets::Targets,
    writer::{Update, Updates},
};
use crate::planner::{self, Names, Planner, Policy};

pub(super) struct Controller {
    registry: ClusterRegistry,
    policy: Policy,
    member_clusters: Option<Feed>,
    entry_changes: BoxStream<'static, BTreeMap<Key, Option<Object>>>,
    targets: Targets,
    planner: Planner,
    /// Every cache that the targets ask for.
    pub(super) informer: Informer,
    /// The `MemberCluster` objects, by name.
    entries: HashMap<String, Object>,
    /// By the name of the target.
    summaries: HashMap<String, TargetSummary>,
    /// By the name of the member.
    member_updates: BTreeMap<String, Arc<Update>>,
    updates: watch::Sender<Updates>,
    sharding: Option<Sharding>,
}

/// What the controller of a sharded replica has besides.
struct Sharding {
    reports: Reports,
    collected: watch::Receiver<Option<Arc<[Report]>>>,
    ownership_changes: BoxStream<'static, Names>,
}

impl Controller {
    pub(super) fn new(
        hub: &Hub,
        registry: &ClusterRegistry,
        member_clusters: Option<Feed>,
        policy: Policy,
    ) -> Self {
        let watches = WatchSet::new(Federation::new(registry.clone()));
        Self {
            registry: registry.clone(),
            entry_changes: member_clusters.as_ref().map_or(stream::empty().boxed(), Feed::updates),
            member_clusters,
            targets: Targets::new(hub.manager(), registry),
            informer: watches.all(),
            planner: Planner::new(registry, watches, policy.clone()),
            policy,
            entries: HashMap::new(),
            summaries: HashMap::new(),
            member_updates: BTreeMap::new(),
            updates: watch::Sender::default(),
            sharding: None,
        }
    }

    /// Makes it report on this replica's own members, and sum up the targets from every replica's report.
    pub(super) fn sharded(self, reports: Option<Reports>) -> Self {
        let sharding = reports.map(|reports| Sharding {
            collected: reports.all.subscribe(),
            ownership_changes: reports.peers.ownership.changes(),
            reports,
        });
        Self { sharding, ..self }
    }

    /// As [`Planner::planned`].
    pub(super) fn planned(&self) -> impl Future<Output = ()> + use<> {
        self.planner.planned().cancelled_owned()
    }

    /// The objects whose status in the hub is not what it should be.
    pub(super) fn updates(&self) -> watch::Receiver<Updates> {
        self.updates.subscribe()
    }

    pub(super) async fn run(mut self) {
        let targets = self.targets.changes();
        let entries = self.member_clusters.as_ref().map(Feed::changes);
        let of_replicas = self.sharding.iter().flat_map(|own| {
            let next = |mut all: watch::Receiver<_>| async {
                all.changed().await.ok().map(|()| ((), all))
            };
            [
                stream::unfold(own.collected.clone(), next).boxed(),
                own.reports.peers.ownership.changes().map(drop).boxed(),
            ]
        });
        let changes = stream::select_all(
            [targets, self.registry.changes()].into_iter().chain(entries).chain(of_replicas),
        );
        planner::on_changes(changes, || {
            let members = self.pass();
            tracing::debug!(members, "reviewed");
        })
        .await;
    }

    /// Returns how many members it has looked at.
    fn pass(&mut self) -> usize {
        // These are read before the members, which then are at least as new.
        let (is_loaded, unknown) = (self.registry.is_loaded(), self.registry.membership_error());
        let mut due = self.refresh_entries();
        let new_targets = self.targets.refresh(&self.policy).then(|| self.targets.parsed());
        if let Some(targets) = new_targets {
            self.summaries.retain(|name, _| targets.iter().any(|target| target.name == *name));
            for target in targets {
                self.summaries.entry(target.name.clone()).or_default();
            }
        }
        let has_new_targets = new_targets.is_some();
        due.extend(self.planner.pass(new_targets));
        due.extend(
            self.sharding.iter_mut().flat_map(|own| planner::take(&mut own.ownership_changes)),
        );
        due.iter().for_each(|name| self.review(name));
        self.summarize_reports(has_new_targets || !due.is_empty());
        if is_loaded {
            self.publish(unknown.as_ref());
        }
        due.len()
    }

    /// Returns the names of the entries that have changed.
    fn refresh_entries(&mut self) -> Names {
        let changes = planner::take(&mut self.entry_changes);
        for (key, entry) in &changes {
            match entry {
                Some(entry) => self.entries.insert(key.name().to_owned(), entry.clone()),
                None => self.entries.remove(key.name()),
            };
        }
        changes.keys().map(|key| key.name().to_owned()).collect()
    }

    /// Works out what a member's state means for its own status, and for that of each target.
    fn review(&mut self, name: &str) {
        let member = self.planner.member(name);
        let seen = member.and_then(|own| Some(Observation::of(&own.manager, own.plan.as_ref()?)));
        let (mut target_states, mut owner) = (seen.as_ref().map(status::target_states), None);
        match &self.sharding {
            None => {
                for (target, summary) in &mut self.summaries {
                    summary.set(name, target_states.as_mut().and_then(|all| all.remove(target)));
                }
            }
            Some(Sharding { reports, .. }) => {
                let members = &mut reports.own.write().members;
                match target_states.filter(|_| seen.as_ref().is_some_and(Observation::is_held)) {
                    Some(target_states) => members.insert(name.to_owned(), target_states),
                    None => members.remove(name),
                };
                owner = Some(&reports.peers.ownership);
            }
        }
        let seen = seen.filter(|_| owner.is_none_or(|own| own.owns(name)));
        let update = seen.zip(self.entries.get(name)).and_then(|(seen, entry)| {
            let object = entry.decode::<MemberCluster>().ok()?;
            let mut status = status::of_member(&object, &seen)?;
            status.owner = owner.map(|own| own.name().to_owned()).unwrap_or_default();
            Update::member(object, status)
        });
        match update {
            Some(update) => self.member_updates.insert(name.to_owned(), update.into()),
            None => self.member_updates.remove(name),
        };
    }

    /// Makes the tallies anew from the replicas' reports, if those or the plans have changed.
    fn summarize_reports(&mut self, have_plans_changed: bool) {
        let Some(Sharding { reports, collected, .. }) = &mut self.sharding else { return };
        let generations = self.targets.iter().map(|(object, target)| {
            (target.name.clone(), (object.metadata.uid.clone(), object.metadata.generation))
        });
        let generations = BTreeMap::from_iter(generations);
        reports.own.write().targets.clone_from(&generations);
        if !have_plans_changed && !collected.has_changed().unwrap_or(false) {
            return;
        }
        self.summaries.clear();
        let Some(all) = collected.borrow_and_update().clone() else { return };
        self.summaries
            .extend(generations.keys().map(|target| (target.clone(), TargetSummary::default())));
        for (member, plan) in self.planner.plans() {
            for (target, summary) in
                self.summaries.iter_mut().filter(|(target, _)| plan.parts.contains_key(*target))
            {
                let copies = all.iter().filter_map(|report| {
                    let is_current = report.targets.get(target) == generations.get(target);
                    Some((
                        &*report.replica,
                        report.members.get(member)?.get(target).filter(|_| is_current),
                    ))
                });
                summary.set_copies(member, copies);
            }
        }
    }

    fn publish(&self, membership_error: Option<&Error>) {
        let targets = self.targets.iter().filter_map(|(object, target)| {
            let summary = self.summaries.get(&target.name)?;
            let status = status::of_target(object, target, summary, membership_error);
            Update::target(object, status).map(Arc::new)
        });
        self.updates.send_replace(targets.chain(self.member_updates.values().cloned()).collect());
    }
}
