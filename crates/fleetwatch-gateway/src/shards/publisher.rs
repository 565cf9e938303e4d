//! What this replica tells the others about its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    io,
    sync::Arc,
    time::Duration,
};

use fleetwatch::{CacheStatus, ClusterRegistry, Discovery, GroupResource, InformerManager};
use foldhash::quality::FixedState;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::peer::PeerId;
use crate::{
    backend::{self, Local, MemberCatalog},
    body::{Content, Sink},
    definition::Definition,
    members::Labels,
    roster::Summary,
};

/// A feed has an update at least this often, which shows that its replica lives.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

/// Changes that come this close together are one update. The store also takes a moment to follow.
const SPACING: Duration = Duration::from_millis(50);

/// Watches that depend on a member's discovery are taken to have been declared this long after it.
const PLANNING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Publisher {
    id: PeerId,
    name: String,
    members: watch::Sender<Arc<BTreeMap<Arc<str>, Arc<Published>>>>,
}

struct Published {
    catalog: MemberCatalog,
    summary: Summary,
    is_held: bool,
    /// A hash of its discovery, and since when it has had any.
    discovered: Option<(u64, Instant)>,
}

/// One chunk of a feed.
#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) id: PeerId,
    pub(super) name: String,
    /// The members that have changed. One that the replica no longer holds is `None`.
    pub(super) members: Vec<(Arc<str>, Option<MemberUpdate>)>,
    /// By their hashes, those that no member had before this update. Most members share one.
    pub(super) discoveries: BTreeMap<u64, Discovery>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct MemberUpdate {
    pub(super) is_held: bool,
    pub(super) summary: Summary,
    pub(super) caches: Arc<Vec<CacheStatus>>,
    pub(super) labels: Arc<Labels>,
    /// Each with the group and the plural of its resource.
    pub(super) definitions: Vec<(String, String, Option<Arc<Definition>>)>,
    pub(super) discovery: Option<u64>,
}

impl Publisher {
    pub(super) fn new(id: PeerId, name: &str) -> Self {
        Self { id, name: name.to_owned(), members: watch::Sender::default() }
    }

    /// Whether a resource that `member` has no cache of is sure not to be wanted there.
    pub(crate) fn is_planned(&self, member: &str) -> bool {
        let members = self.members.borrow();
        members
            .get(member)
            .and_then(|own| own.discovered)
            .is_some_and(|(_, since)| since.elapsed() >= PLANNING_TIME)
    }

    pub(super) async fn run(&self, registry: &ClusterRegistry, backend: &Local) {
        let mut changes = registry.member_changes();
        // A registry that stops loses every member, and none of them has left.
        while !registry.is_stopped() {
            let changed = changes.next().now_or_never().flatten().unwrap_or_default();
            self.refresh(registry, backend, &changed);
            // No event tells when the store or a definition has changed, so all are compared each time.
            if let Ok(Some(changed)) = timeout(HEARTBEAT, changes.next()).await {
                sleep(SPACING).await;
                self.refresh(registry, backend, &changed);
                sleep(SPACING).await;
            }
        }
    }

    fn refresh(&self, registry: &ClusterRegistry, backend: &Local, changed: &BTreeSet<String>) {
        let old = Arc::clone(&self.members.borrow());
        let current = |member: &InformerManager| {
            let (known, catalog) = (old.get_key_value(member.name()), backend.describe(member));
            match known {
                Some((name, own)) if !changed.contains(member.name()) && own.has(&catalog) => {
                    (Arc::clone(name), Arc::clone(own))
                }
                _ => (
                    member.name().into(),
                    Arc::new(Published::new(member, catalog, known.map(|(_, own)| &**own))),
                ),
            }
        };
        let new = BTreeMap::from_iter(registry.members().iter().map(current));
        let is_same = new.len() == old.len()
            && new.values().zip(old.values()).all(|(a, b)| Arc::ptr_eq(a, b));
        if !is_same && !registry.is_stopped() {
            self.members.send_replace(Arc::new(new));
        }
    }

    /// Every member, and then each change. Only this replica itself hears of those that it does not hold.
    pub(crate) fn feed(&self, reader: Option<PeerId>) -> Content {
        let feed = Feed {
            id: self.id,
            name: self.name.clone(),
            has_unheld: reader == Some(self.id),
            members: self.members.subscribe(),
            sent: BTreeMap::new(),
        };
        Content::streamed(|sink| feed.run(sink))
    }
}

impl Published {
    fn new(member: &InformerManager, catalog: MemberCatalog, old: Option<&Self>) -> Self {
        let before = old.and_then(|old| Some((old.catalog.discovery.as_ref()?, old.discovered?)));
        let discovered = catalog.discovery.as_ref().map(|now| match before {
            Some((then, discovered)) if then == now => discovered,
            _ => {
                let hash =
                    FixedState::default().hash_one(serde_json::to_vec(now).unwrap_or_default());
                (hash, before.map_or_else(Instant::now, |(_, (_, since))| since))
            }
        });
        Self {
            catalog,
            summary: Summary::of(member),
            is_held: backend::is_held(member),
            discovered,
        }
    }

    /// Whether what can change without an event is still the same.
    fn has(&self, now: &MemberCatalog) -> bool {
        let MemberCatalog { caches, labels, definitions, .. } = &self.catalog;
        (Arc::ptr_eq(caches, &now.caches) || (caches.is_empty() && now.caches.is_empty()))
            && *labels == now.labels
            && *definitions == now.definitions
    }

    fn update(&self) -> MemberUpdate {
        let MemberCatalog { caches, labels, definitions, .. } = self.catalog.clone();
        let named = |(resource, definition): (GroupResource, _)| {
            (resource.group().to_owned(), resource.plural().to_owned(), definition)
        };
        MemberUpdate {
            is_held: self.is_held,
            summary: self.summary.clone(),
            caches,
            labels,
            definitions: definitions.into_iter().map(named).collect(),
            discovery: self.discovered.map(|(hash, _)| hash),
        }
    }
}

struct Feed {
    id: PeerId,
    name: String,
    has_unheld: bool,
    members: watch::Receiver<Arc<BTreeMap<Arc<str>, Arc<Published>>>>,
    sent: BTreeMap<Arc<str>, Arc<Published>>,
}

impl Feed {
    async fn run(mut self, sink: Sink) -> io::Result<()> {
        let mut has_changed = true;
        loop {
            let (id, name) = (self.id, self.name.clone());
            let mut update = Update { id, name, members: Vec::new(), discoveries: BTreeMap::new() };
            if has_changed {
                self.add_changes(&mut update);
            }
            sink.send_json(&update).await?;
            match timeout(HEARTBEAT, self.members.changed()).await {
                Ok(Err(_)) => return Ok(()),
                waited => has_changed = waited.is_ok(),
            }
        }
    }

    fn add_changes(&mut self, update: &mut Update) {
        let all = Arc::clone(&self.members.borrow_and_update());
        let shown = all.iter().filter(|(_, own)| own.is_held || self.has_unheld);
        let now = BTreeMap::from_iter(shown.map(|(name, own)| (Arc::clone(name), Arc::clone(own))));
        let known =
            BTreeSet::from_iter(self.sent.values().filter_map(|own| Some(own.discovered?.0)));
        for (name, member) in &now {
            if self.sent.remove(name).is_none_or(|sent| !Arc::ptr_eq(&sent, member)) {
                update.members.push((Arc::clone(name), Some(member.update())));
                let hash =
                    member.discovered.map(|(hash, _)| hash).filter(|hash| !known.contains(hash));
                update.discoveries.extend(hash.zip(member.catalog.discovery.clone()));
            }
        }
        update
            .members
            .extend(std::mem::replace(&mut self.sent, now).into_keys().map(|gone| (gone, None)));
    }
}
