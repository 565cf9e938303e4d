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
    status::{self, Observation, Tally},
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
    tallies: HashMap<String, Tally>,
    /// By the name of the member.
    member_updates: BTreeMap<String, Arc<Update>>,
    updates: watch::Sender<Updates>,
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
            tallies: HashMap::new(),
            member_updates: BTreeMap::new(),
            updates: watch::Sender::default(),
        }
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
        let changes =
            stream::select_all([targets, self.registry.changes()].into_iter().chain(entries));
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
            self.tallies.retain(|name, _| targets.iter().any(|target| target.name == *name));
            for target in targets {
                self.tallies.entry(target.name.clone()).or_default();
            }
        }
        due.extend(self.planner.pass(new_targets));
        due.iter().for_each(|name| self.review(name));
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
        let mut standings = seen.as_ref().map(status::standings).unwrap_or_default();
        for (target, tally) in &mut self.tallies {
            tally.set(name, standings.remove(target));
        }
        let update = seen.zip(self.entries.get(name)).and_then(|(seen, entry)| {
            let object = entry.decode::<MemberCluster>().ok()?;
            let status = status::of_member(&object, &seen)?;
            Update::member(object, status)
        });
        match update {
            Some(update) => self.member_updates.insert(name.to_owned(), update.into()),
            None => self.member_updates.remove(name),
        };
    }

    fn publish(&self, membership_error: Option<&Error>) {
        let targets = self.targets.iter().filter_map(|(object, target)| {
            let tally = self.tallies.get(&target.name)?;
            let status = status::of_target(object, target, tally, membership_error);
            Update::target(object, status).map(Arc::new)
        });
        self.updates.send_replace(targets.chain(self.member_updates.values().cloned()).collect());
    }
}
