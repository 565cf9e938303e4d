//! Keeps the caches equal to what the targets ask for, and says what each status should be.
//!
//! A pass glances at every member, but plans and reviews only those that have changed.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use fleetwatch::{
    CacheStatus, ClusterRegistry, ClusterSelector, Federation, Informer, Object, Query, Watch,
    WatchSet,
};
use fleetwatch_hub::{Feed, Hub, WatchTarget};
use futures::{FutureExt, StreamExt, stream};
use kube::ResourceExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    plan::{self, Precedents},
    policy::Policy,
    seat::Seat,
    status,
    target::Target,
    writer::{Update, Updates},
};

/// The least pause between passes, so that changes which come together cost one write.
const PAUSE: Duration = Duration::from_millis(100);

/// A pass is followed by a pause this many times as long, which bounds its share of a core.
const REST: u32 = 4;

pub(super) struct Controller {
    registry: ClusterRegistry,
    policy: Policy,
    member_clusters: Option<Feed>,
    watch_targets: Informer,
    /// Each key is a member's name, since what the targets come to differs between members.
    watches: WatchSet,
    /// The hub's targets as they were last read, by name.
    read: Vec<Object>,
    /// Those that could be decoded, the oldest first.
    objects: Vec<WatchTarget>,
    /// What each of those asks for.
    targets: Vec<Target>,
    /// `None` while no member needs them, and after a change to a target.
    precedents: Option<Precedents>,
    seats: BTreeMap<String, Seat>,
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
            member_clusters,
            watch_targets: hub.manager().informer(Watch::of::<WatchTarget>()),
            watches: WatchSet::new(Federation::new(registry.clone())),
            read: Vec::new(),
            objects: Vec::new(),
            targets: Vec::new(),
            precedents: None,
            seats: BTreeMap::new(),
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
        let targets = self.watch_targets.events().map(drop).boxed();
        let entries = self.member_clusters.as_ref().map(Feed::changes);
        let mut changes =
            stream::select_all([targets, self.registry.changes()].into_iter().chain(entries));
        while changes.next().await.is_some() {
            while let Some(Some(())) = changes.next().now_or_never() {}
            let began = Instant::now();
            self.pass();
            sleep(PAUSE.max(began.elapsed() * REST)).await;
        }
    }

    fn pass(&mut self) {
        // These are read before the members, which then are at least as new.
        let is_loaded = self.registry.is_loaded();
        let entries = self.member_clusters.as_ref().map(Feed::entries).unwrap_or_default();
        let has_targets = self.read_targets();
        self.seat_members();
        self.replan();
        if !is_loaded || !has_targets {
            self.updates.send_replace(Arc::default());
            return;
        }
        if !self.planned.is_cancelled() && !self.seats.values().any(Seat::awaits_discovery) {
            self.planned.cancel();
        }
        let updates = self.review(&entries);
        self.updates.send_replace(updates);
    }

    /// Takes in the targets, and returns whether they are known.
    fn read_targets(&mut self) -> bool {
        let snapshot = self.watch_targets.snapshot(&Query::all());
        let is_known = |cache: &CacheStatus| {
            cache.state().has_data() || (cache.is_not_served() && self.planned.is_cancelled())
        };
        if !snapshot.report().is_settled() || !snapshot.report().caches().iter().all(is_known) {
            return false;
        }
        let mut read: Vec<_> = snapshot.into_iter().collect();
        read.sort_by(|a, b| a.name().cmp(b.name()));
        if read.len() != self.read.len() || read.iter().zip(&self.read).any(|(a, b)| !a.ptr_eq(b)) {
            self.read = read;
            self.parse_targets();
        }
        true
    }

    fn parse_targets(&mut self) {
        let decoded = self.read.iter().filter_map(|object| {
            let warn = |error: &_| tracing::warn!("{error}; install this release's CRDs");
            object.decode::<WatchTarget>().inspect_err(warn).ok()
        });
        self.objects = decoded.collect();
        self.objects.sort_by_cached_key(|object| (object.creation_timestamp(), object.name_any()));
        let parse =
            |object: &WatchTarget| Target::new(&object.name_any(), &object.spec, &self.policy);
        let targets: Vec<_> = self.objects.iter().map(parse).collect();
        if targets != self.targets {
            (self.targets, self.precedents) = (targets, None);
            self.seats.values_mut().for_each(Seat::discard_plan);
        }
    }

    fn seat_members(&mut self) {
        let mut before = std::mem::take(&mut self.seats);
        let mut any_changed = false;
        for manager in self.registry.members() {
            let known = before.remove_entry(manager.name()).filter(|(_, seat)| !seat.is_stopped());
            let (name, mut seat) =
                known.unwrap_or_else(|| (manager.name().to_owned(), Seat::new(manager)));
            any_changed |= seat.refresh();
            self.seats.insert(name, seat);
        }
        for name in before.keys() {
            self.watches.withdraw(name);
        }
        if any_changed || !before.is_empty() || self.precedents.is_none() {
            self.find_precedents();
        }
    }

    /// Has the members that follow the precedents planned anew, if those are not what they were.
    fn find_precedents(&mut self) {
        let borrows = |seat: &Seat| seat.site().catalog.has_unseen();
        let precedents = self.seats.values().any(borrows).then(|| {
            let fleet: Vec<_> = self.seats.values().map(Seat::site).collect();
            Precedents::new(&fleet, &self.targets, &self.policy)
        });
        if precedents != self.precedents {
            self.precedents = precedents;
            self.seats.values_mut().filter(|seat| borrows(seat)).for_each(Seat::discard_plan);
        }
    }

    fn replan(&mut self) {
        let none = Precedents::default();
        let precedents = self.precedents.as_ref().unwrap_or(&none);
        for (name, seat) in self.seats.iter_mut().filter(|(_, seat)| seat.needs_plan()) {
            let plan = plan::plan(seat.site(), &self.targets, precedents, &self.policy);
            let (watches, member) = (plan.watches.iter().cloned(), ClusterSelector::names([name]));
            if let Err(error) = self.watches.declare(name.clone(), watches, member) {
                tracing::error!(cluster = name, "cannot start the watches: {error}");
            }
            seat.adopt(plan);
        }
    }

    fn review(&mut self, entries: &[Object]) -> Updates {
        let entries: HashMap<_, _> = entries.iter().map(|entry| (entry.name(), entry)).collect();
        let seats = self.seats.iter_mut();
        let reviews: Vec<_> =
            seats.filter_map(|(name, seat)| seat.review(entries.get(&**name).copied())).collect();
        let targets = self.objects.iter().zip(&self.targets).filter_map(|(object, target)| {
            let standings = reviews.iter().filter_map(|review| review.standings.get(&target.name));
            Update::target(object, status::of_target(object, target, standings)).map(Arc::new)
        });
        targets.chain(reviews.iter().filter_map(|review| review.update.clone())).collect()
    }
}
