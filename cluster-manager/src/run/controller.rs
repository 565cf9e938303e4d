//! Keeps the caches equal to what the targets ask for, and says what each status should be.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetwatch::{
    CacheStatus, ClusterRegistry, ClusterSelector, Discovery, Federation, Informer,
    InformerManager, Query, Watch, WatchSet,
};
use fleetwatch_hub::{Feed, Hub, MemberCluster, WatchTarget};
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use kube::ResourceExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    plan::{self, Plan, Precedents, Site},
    policy::Policy,
    status::{self, Observation},
    target::Target,
    writer::Update,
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
    /// The oldest first.
    targets: Vec<Target>,
    seats: BTreeMap<String, Seat>,
    planned: CancellationToken,
    updates: watch::Sender<Arc<[Update]>>,
}

struct Seat {
    manager: InformerManager,
    site: Site,
    /// What the site's catalog was last made from.
    discovery: Option<Discovery>,
    /// `None` while it has to be made anew.
    plan: Option<Plan>,
    /// Held while a wildcard applies, because that keeps discovery closely followed. The changes
    /// themselves also wake the registry's stream.
    following: Option<BoxStream<'static, Discovery>>,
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
            targets: Vec::new(),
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
    pub(super) fn updates(&self) -> watch::Receiver<Arc<[Update]>> {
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
        let objects = self.read_targets();
        if let Some(objects) = &objects {
            self.adopt(objects);
        }
        self.seat_members();
        self.replan();
        let Some(objects) = objects.filter(|_| is_loaded) else {
            self.updates.send_replace(Arc::default());
            return;
        };
        if !self.planned.is_cancelled() && !self.seats.values().any(Seat::awaits_discovery) {
            self.planned.cancel();
        }
        let entries = entries.iter().filter_map(|entry| entry.decode::<MemberCluster>().ok());
        self.updates.send_replace(self.review(entries, objects));
    }

    /// The targets, the oldest first; `None` while they are not known.
    fn read_targets(&self) -> Option<Vec<WatchTarget>> {
        let snapshot = self.watch_targets.snapshot(&Query::all());
        let is_known = |cache: &CacheStatus| {
            cache.state().has_data() || (cache.is_not_served() && self.planned.is_cancelled())
        };
        if !snapshot.report().is_settled() || !snapshot.report().caches().iter().all(is_known) {
            return None;
        }
        let decoded = snapshot.objects().iter().filter_map(|object| {
            let warn = |error: &_| tracing::warn!("{error}; install this release's CRDs");
            object.decode::<WatchTarget>().inspect_err(warn).ok()
        });
        let mut objects: Vec<_> = decoded.collect();
        objects.sort_by_cached_key(|object| (object.creation_timestamp(), object.name_any()));
        Some(objects)
    }

    fn adopt(&mut self, objects: &[WatchTarget]) {
        let parse =
            |object: &WatchTarget| Target::new(&object.name_any(), &object.spec, &self.policy);
        let targets: Vec<_> = objects.iter().map(parse).collect();
        if targets != self.targets {
            self.targets = targets;
            self.seats.values_mut().for_each(|seat| seat.plan = None);
        }
    }

    fn seat_members(&mut self) {
        let mut before = std::mem::take(&mut self.seats);
        let mut any_changed = false;
        for manager in self.registry.members() {
            let known = before.remove(manager.name()).filter(|seat| !seat.manager.is_stopped());
            let mut seat = known.unwrap_or_else(|| Seat::new(manager));
            any_changed |= seat.refresh();
            self.seats.insert(seat.site.name.clone(), seat);
        }
        for name in before.keys() {
            self.watches.withdraw(name);
        }
        if any_changed || !before.is_empty() {
            let borrowers = self.seats.values_mut().filter(|seat| seat.site.catalog.has_unseen());
            borrowers.for_each(|seat| seat.plan = None);
        }
    }

    fn replan(&mut self) {
        let fleet: Vec<_> = self.seats.values().map(|seat| &seat.site).collect();
        let due = self.seats.values().filter(|seat| seat.plan.is_none()).map(|seat| &seat.site);
        let precedents = match due.clone().any(|site| site.catalog.has_unseen()) {
            true => Precedents::new(&fleet, &self.targets, &self.policy),
            false => Precedents::default(),
        };
        let plan = |site| plan::plan(site, &self.targets, &precedents, &self.policy);
        let plans: Vec<_> = due.map(|site| (site.name.clone(), plan(site))).collect();
        for (name, plan) in plans {
            let (watches, member) = (plan.watches.iter().cloned(), ClusterSelector::names([&name]));
            if let Err(error) = self.watches.declare(name.clone(), watches, member) {
                tracing::error!(cluster = name, "cannot start the watches: {error}");
            }
            let Some(seat) = self.seats.get_mut(&name) else { continue };
            let follow =
                || seat.following.take().unwrap_or_else(|| seat.manager.discovery_changes());
            seat.following = plan.has_wildcards.then(follow);
            seat.plan = Some(plan);
        }
    }

    fn review(
        &self,
        entries: impl Iterator<Item = MemberCluster>,
        objects: Vec<WatchTarget>,
    ) -> Arc<[Update]> {
        let observed = self.seats.iter().filter_map(|(name, seat)| {
            Some((name.as_str(), Observation::of(&seat.manager, seat.plan.as_ref()?)))
        });
        let observed: BTreeMap<_, _> = observed.collect();
        let members = entries.filter_map(|entry| {
            let status = status::of_member(&entry, observed.get(&*entry.name_any())?)?;
            Update::member(entry, status)
        });
        let targets = objects.into_iter().zip(&self.targets).filter_map(|(object, target)| {
            let status = status::of_target(&object, target, observed.values());
            Update::target(object, status)
        });
        targets.chain(members).collect()
    }
}

impl Seat {
    fn new(manager: InformerManager) -> Self {
        let site = Site { name: manager.name().to_owned(), ..Site::default() };
        Self { manager, site, discovery: None, plan: None, following: None }
    }

    /// Takes in the member as it is now. Returns whether that calls for a new plan.
    fn refresh(&mut self) -> bool {
        let Self { manager, site, .. } = self;
        let (labels, namespaces) = (manager.labels(), manager.namespaces());
        let mut changed = labels != site.labels || namespaces != site.namespaces;
        (site.labels, site.namespaces) = (labels, namespaces);
        let discovery = manager.discovery();
        if discovery != self.discovery {
            site.catalog = site.catalog.after(discovery.as_ref());
            changed = true;
        }
        self.discovery = discovery;
        if changed {
            self.plan = None;
        }
        changed
    }

    /// Whether a wildcard waits for the outcome of the member's first discovery.
    fn awaits_discovery(&self) -> bool {
        self.following.is_some()
            && self.discovery.is_none()
            && self.manager.discovery_error().is_none()
    }
}
