//! The task that keeps the store equal to an informer's caches.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use fleetwatch::{Batch, Batches, CacheStatus, ClusterRegistry, Event, Informer};
use foldhash::HashMap;
use futures::{
    FutureExt, StreamExt,
    future::{join_all, select},
};
use indexmap::IndexMap;
use parking_lot::RwLock;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    Member, Startup, Store,
    collection::Collection,
    relabel::relabel,
    startup::{Progress, members_known},
    update::Update,
};
use crate::{
    readiness::{Phase, Readiness},
    resource::ResourceKey,
    version::Version,
};

const SWEEP: Duration = Duration::from_secs(5);

/// Is told a member's caches whenever one of them has come or gone.
type Reshaped = dyn FnMut(&Arc<str>, &[CacheStatus]) + Send;

pub(crate) struct Writer {
    registry: ClusterRegistry,
    informer: Informer,
    batches: Batches,
    store: Arc<RwLock<Store>>,
    readiness: Readiness,
    reshaped: Box<Reshaped>,
    collections: HashMap<Arc<str>, Vec<Collection>>,
    /// Until the first sync is over.
    progress: Option<Progress>,
}

/// The informer has ended.
struct Ended;

impl Writer {
    pub(crate) fn new(
        registry: ClusterRegistry,
        informer: Informer,
        store: Arc<RwLock<Store>>,
        readiness: Readiness,
        reshaped: Box<Reshaped>,
    ) -> Self {
        let (batches, collections, progress) = (informer.batches(), HashMap::default(), None);
        Self { registry, informer, batches, store, readiness, reshaped, collections, progress }
    }

    pub(crate) async fn run(mut self, startup: Startup) {
        let _ = self.run_phases(startup).await;
    }

    async fn run_phases(&mut self, startup: Startup) -> Result<(), Ended> {
        let ended =
            self.progress.insert(Progress::default()).ended(self.informer.clone(), startup.timeout);
        let first_sync = ended.shared();
        self.follow_until(join_all(startup.holds)).await?;
        let known = pin!(members_known(self.registry.clone()));
        self.follow_until(select(known, first_sync.clone())).await?;
        self.readiness.enter(Phase::Syncing);
        self.open_fleet_view_if_restored();
        self.follow_until(first_sync).await?;
        self.progress = None;
        self.readiness.enter(Phase::Serving);
        self.follow_until(pending::<()>()).await
    }

    /// Applies batches until `end` completes, and then those that are queued by that time.
    async fn follow_until(&mut self, end: impl Future) -> Result<(), Ended> {
        let (mut end, mut sweeps) = (pin!(end), interval(SWEEP));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut changes = self.registry.changes().fuse();
        let mut changed_members = self.registry.member_changes().fuse();
        loop {
            let (mut items, is_last) = tokio::select! {
                biased;
                _ = &mut end => (Vec::new(), true),
                _ = sweeps.tick() => {
                    self.sweep();
                    continue;
                }
                // These take an item too, so that a stream of such changes cannot starve the items.
                Some(names) = changed_members.next() => {
                    for member in names.iter().filter_map(|name| self.registry.get(name)) {
                        relabel(&self.store, member.name(), member.labels());
                        tokio::task::coop::consume_budget().await;
                    }
                    (Vec::from_iter(self.batches.next().now_or_never().flatten()), false)
                }
                Some(()) = changes.next() => {
                    (Vec::from_iter(self.batches.next().now_or_never().flatten()), false)
                }
                item = self.batches.next() => (vec![item.ok_or(Ended)?], false),
            };
            // The error is read before the queue is taken, so the store never loses it too early.
            let membership_error = self.registry.membership_error();
            let is_membership_new = self.store.read().membership_error != membership_error;
            if is_last
                || is_membership_new
                || items.iter().flatten().flat_map(Batch::events).any(ends_a_cache)
            {
                self.take_queued(&mut items);
            }
            // A registry that stops reports every object as gone, and none of them is.
            if self.registry.is_stopped() {
                return Err(Ended);
            }
            self.apply(items).await;
            if is_membership_new {
                self.store.write().membership_error = membership_error;
            }
            if is_last {
                return Ok(());
            }
            // A member that always has more must not keep the thread from requests.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Takes all that is queued, so that a change which spans members shows whole.
    fn take_queued(&mut self, items: &mut Vec<Vec<Batch>>) {
        // This waits for the registry to finish such a change. Members then take turns, so one
        // item of each is enough, however busy they are.
        let turns = self.registry.members().len() + self.collections.len() + 1;
        let queued = std::iter::from_fn(|| self.batches.next().now_or_never().flatten());
        items.extend(queued.take(turns));
    }

    async fn apply(&mut self, items: Vec<Vec<Batch>>) {
        // Each member's changes get consecutive versions, so that entries of the log never overlap.
        let mut by_member = IndexMap::<Arc<str>, Vec<Batch>>::new();
        for batches in items {
            let first = batches.iter().flat_map(Batch::events).next();
            let Some(cluster) = first.map(|event| event.cluster().into()) else { continue };
            by_member.entry(cluster).or_default().extend(batches);
        }
        if by_member.is_empty() {
            return;
        }
        let (mut version, mut updates) = (self.store.read().version, Vec::new());
        for (cluster, batches) in by_member {
            let update = self.prepare(cluster, &batches, &mut version).await;
            let is_member = update.has_lost_data() && self.registry.get(&update.cluster).is_some();
            updates.push((update, is_member));
        }

        let mut store = self.store.write();
        updates.iter_mut().for_each(|(update, _)| update.commit_state(&mut store));
        store.version = version;
        for (update, is_member) in &mut updates {
            update.commit_changes(&mut store, *is_member);
        }
        let trimmed = store.log.trim();
        drop(store);
        drop((updates, trimmed));
        self.open_fleet_view_if_restored();
    }

    fn open_fleet_view_if_restored(&self) {
        if self.readiness.phase() == Phase::Syncing
            && self.progress.as_ref().is_some_and(|own| own.has_restored)
        {
            tracing::info!("serving saved data in the fleet view while the caches catch up");
            self.readiness.enter(Phase::Restored);
        }
    }

    async fn prepare(
        &mut self,
        cluster: Arc<str>,
        batches: &[Batch],
        version: &mut Version,
    ) -> Update {
        let is_serving = self.progress.is_none();
        let known = |own: &Member| (Arc::clone(&own.caches), Arc::clone(&own.labels));
        let known = self.store.read().members.get(&cluster).map(known);
        let labels = || self.registry.get(&cluster).map(|own| own.labels()).unwrap_or_default();
        let state = known.unwrap_or_else(|| (Arc::default(), labels().into()));
        let mut update = Update::new(Arc::clone(&cluster), state, is_serving);
        let collections = self.collections.entry(Arc::clone(&cluster)).or_default();
        update.apply(batches, collections, version).await;
        if update.is_reshaped {
            (self.reshaped)(&cluster, update.caches());
        }
        if update.caches().is_empty() {
            self.collections.remove(&cluster);
        }
        if let Some(progress) = &mut self.progress {
            for event in batches.iter().flat_map(Batch::events) {
                if let Event::State(cache) = event {
                    progress.note(cache);
                }
            }
        }
        update
    }

    fn sweep(&self) {
        let cached: Vec<_> =
            self.store.read().resources().into_values().map(ResourceKey::of).collect();
        let mut store = self.store.write();
        let trimmed = store.log.sweep(|resource| cached.binary_search(resource).is_ok());
        drop(store);
        drop(trimmed);
    }
}

/// However the task ends, no one is to be served from a store that has stopped moving.
impl Drop for Writer {
    fn drop(&mut self) {
        self.readiness.enter(Phase::Stopped("the gateway's caches have been stopped"));
    }
}

fn ends_a_cache(event: &Event) -> bool {
    matches!(event, Event::Detached(cache) if cache.resource().is_some())
}
