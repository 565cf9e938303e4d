//! Which replicas are answering, and what each has said of its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetwatch::{CacheState, CacheStatus};
use futures::{StreamExt, stream, stream::BoxStream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::peer::{Peer, PeerId};
use crate::{
    backend::{Catalog, MemberCatalog},
    members::Members,
    roster::Summary,
};

pub(crate) struct Mirror {
    own: PeerId,
    pub(crate) catalog: Catalog,
    fleet: RwLock<Fleet>,
    attempts: watch::Sender<Attempts>,
    /// The members whose summary may have changed, until the roster has heard of them.
    changed: Arc<(Mutex<BTreeSet<String>>, Notify)>,
}

#[derive(Default)]
struct Fleet {
    peers: BTreeMap<PeerId, Arc<Peer>>,
    members: BTreeMap<Arc<str>, Copies>,
}

#[derive(Default)]
struct Copies {
    by_peer: BTreeMap<PeerId, MemberCopy>,
    /// Whether the catalog has what a holder said. That outlasts the holder, so that a resource which
    /// only this member has is not forgotten, and reads as having no data.
    was_held: bool,
}

/// One member, as one replica has it.
pub(super) struct MemberCopy {
    pub(super) is_held: bool,
    pub(super) summary: Summary,
    pub(super) catalog: MemberCatalog,
}

#[derive(Default, PartialEq, Eq)]
struct Attempts {
    /// Whether the registry had loaded when the addresses were read.
    is_loaded: bool,
    /// Whether each other replica answers; `None` until the first attempt has ended.
    by_address: BTreeMap<String, Option<bool>>,
}

impl Mirror {
    pub(super) fn new(own: PeerId) -> Self {
        Self {
            own,
            catalog: Catalog::new(),
            fleet: RwLock::default(),
            attempts: watch::Sender::default(),
            changed: Arc::default(),
        }
    }

    pub(super) fn own_id(&self) -> PeerId {
        self.own
    }

    /// The replicas to ask about `members`.
    pub(crate) fn peers_for(&self, members: &Members) -> Vec<Arc<Peer>> {
        let Fleet { peers, members: all } = &*self.fleet.read();
        let Some(named) = members.named() else { return peers.values().cloned().collect() };
        let copies = named.iter().filter_map(|name| all.get(name.as_str()));
        let holders = BTreeSet::from_iter(copies.flat_map(|own| own.held().map(|(id, _)| id)));
        holders.iter().filter_map(|id| peers.get(id)).cloned().collect()
    }

    pub(crate) fn peer(&self, id: PeerId) -> Option<Arc<Peer>> {
        self.fleet.read().peers.get(&id).cloned()
    }

    pub(crate) fn summary(&self, member: &str) -> Summary {
        let fleet = self.fleet.read();
        let best = fleet.members.get(member).and_then(Copies::best);
        best.map_or_else(Summary::unheld, |own| own.summary.clone())
    }

    /// Yields the names of the members whose [`summary`](Self::summary) may have changed. There can
    /// be one such stream.
    pub(crate) fn changes(&self) -> BoxStream<'static, BTreeSet<String>> {
        let next = async |changed: Arc<(Mutex<_>, Notify)>| {
            changed.1.notified().await;
            let names = std::mem::take(&mut *changed.0.lock());
            Some((names, changed))
        };
        stream::unfold(Arc::clone(&self.changed), next).boxed()
    }

    /// Returns once each replica that there was at the start has answered or failed.
    pub(crate) fn settled(&self) -> impl Future<Output = ()> + use<> {
        let mut attempts = self.attempts.subscribe();
        async move {
            drop(
                attempts
                    .wait_for(|all| all.is_loaded && all.by_address.values().all(Option::is_some))
                    .await,
            )
        }
    }

    /// How many other replicas have a Lease, and how many of those do not answer.
    pub(crate) fn peer_counts(&self) -> (usize, usize) {
        let all = &self.attempts.borrow().by_address;
        (all.len(), all.values().filter(|answers| **answers == Some(false)).count())
    }

    pub(crate) fn unheld_members(&self) -> usize {
        self.fleet.read().members.values().filter(|own| own.best().is_none()).count()
    }

    /// Whether this replica has data of `member` that one of the replicas of these names lacks.
    pub(super) fn has_more_than(&self, member: &str, others: &[&str]) -> bool {
        let Fleet { peers, members } = &*self.fleet.read();
        let Some(copies) = members.get(member) else { return false };
        let filled = |is_it: &dyn Fn(PeerId) -> bool| {
            copies
                .held()
                .filter(|(id, _)| is_it(*id))
                .map(|(_, own)| own.filled_caches())
                .max()
                .unwrap_or(0)
        };
        let own = filled(&|id| id == self.own);
        others
            .iter()
            .any(|name| filled(&|id| peers.get(&id).is_some_and(|peer| peer.name == *name)) < own)
    }

    /// Shows `look` each member, with the caches of each replica that holds it.
    pub(super) fn for_each_member(
        &self,
        mut look: impl FnMut(&Arc<str>, &mut dyn Iterator<Item = (PeerId, &[CacheStatus])>),
    ) {
        for (name, copies) in &self.fleet.read().members {
            look(name, &mut copies.held().map(|(id, own)| (id, &own.catalog.caches[..])));
        }
    }

    pub(super) fn expect(&self, addresses: BTreeSet<String>, is_loaded: bool) {
        self.attempts.send_if_modified(|old| {
            let known =
                |address: String| (old.by_address.get(&address).copied().flatten(), address);
            let by_address = addresses
                .into_iter()
                .map(known)
                .map(|(answers, address)| (address, answers))
                .collect();
            let new = Attempts { is_loaded, by_address };
            std::mem::replace(old, new) != *old
        });
    }

    pub(super) fn note_attempt(&self, address: &str, answers: bool) {
        self.attempts.send_modify(|all| {
            all.by_address.insert(address.to_owned(), Some(answers));
        });
    }

    /// Returns `false` if the replica is there already, or is this one under another address.
    pub(super) fn join(&self, peer: &Arc<Peer>) -> bool {
        let peers = &mut self.fleet.write().peers;
        let is_new = !peers.contains_key(&peer.id) && (peer.id == self.own) == peer.is_local();
        if is_new {
            peers.insert(peer.id, Arc::clone(peer));
        }
        is_new
    }

    pub(super) fn leave(&self, peer: PeerId) {
        let mut fleet = self.fleet.write();
        fleet.peers.remove(&peer);
        let its = fleet.members.iter().filter(|(_, own)| own.by_peer.contains_key(&peer));
        for name in Vec::from_iter(its.map(|(name, _)| Arc::clone(name))) {
            self.set(&mut fleet, peer, name, None);
        }
    }

    pub(super) fn update(&self, peer: PeerId, members: Vec<(Arc<str>, Option<MemberCopy>)>) {
        let mut fleet = self.fleet.write();
        members.into_iter().for_each(|(name, shown)| self.set(&mut fleet, peer, name, shown));
    }

    fn set(&self, fleet: &mut Fleet, peer: PeerId, name: Arc<str>, shown: Option<MemberCopy>) {
        let copies = fleet.members.entry(Arc::clone(&name)).or_default();
        match shown {
            Some(shown) => copies.by_peer.insert(peer, shown),
            None => copies.by_peer.remove(&peer),
        };
        copies.was_held |= copies.best().is_some();
        match (copies.best(), copies.by_peer.get(&self.own)) {
            (None, Some(_)) if copies.was_held => {}
            (best, own) => self.catalog.set(&name, best.or(own).map(|shown| &shown.catalog)),
        }
        if copies.by_peer.is_empty() {
            fleet.members.remove(&name);
        }
        self.changed.0.lock().insert(name.to_string());
        self.changed.1.notify_one();
    }
}

impl Copies {
    fn held(&self) -> impl Iterator<Item = (PeerId, &MemberCopy)> {
        self.by_peer.iter().filter(|(_, own)| own.is_held).map(|(id, own)| (*id, own))
    }

    fn best(&self) -> Option<&MemberCopy> {
        let synced = |own: &MemberCopy| {
            own.catalog.caches.iter().filter(|cache| cache.state() == CacheState::Synced).count()
        };
        self.held()
            .map(|(_, own)| own)
            .max_by_key(|own| (synced(own), own.filled_caches(), own.catalog.discovery.is_some()))
    }
}

impl MemberCopy {
    fn filled_caches(&self) -> usize {
        self.catalog
            .caches
            .iter()
            .filter(|cache| cache.state().has_data() && !cache.is_restored())
            .count()
    }
}
