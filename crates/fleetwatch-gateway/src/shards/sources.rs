//! Which replica's copy of each member is read. It does no I/O.
//!
//! For one resource, a member has one *source* at a time, and keeps it until another copy is better.
//! The changes of two copies are never spliced: when the source is replaced, the watches that select
//! the member end with 410. A new source must have reached the newest change that the old one served.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

use fleetwatch::{CacheState, CacheStatus};
use foldhash::{HashMap, quality::FixedState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use super::{mirror::Mirror, peer::PeerId};
use crate::{members::Members, resource::ResourceKey, store::Progress};

/// How many changes of source a watch can be behind.
const MAX_SWITCHES: usize = 16_384;

/// The mirror lags, and copies notice an outage at different times. So it has to show a better copy
/// for this long before watches are moved.
const SWITCH_DELAY: Duration = Duration::from_secs(3);

/// A synced copy that stays behind for this long is read anyway, since the member's versions go back
/// when its etcd is restored.
const CATCH_UP_TIME: Duration = Duration::from_mins(1);

/// A synced copy that was behind gets another chance with the open watches after this time.
const RETRY_TIME: Duration = Duration::from_secs(15);

/// A member that has left keeps its source for longer than any log keeps its last changes.
const FORGET_TIME: Duration = Duration::from_mins(15);

pub(crate) struct Sources {
    own: PeerId,
    by_resource: Mutex<HashMap<ResourceKey, Arc<Mutex<Table>>>>,
}

/// The sources of one resource.
#[derive(Default)]
struct Table {
    routes: BTreeMap<Arc<str>, Route>,
    /// How many switches there have been.
    epoch: u64,
    /// The latest of them.
    switches: VecDeque<Switch>,
    signal: watch::Sender<()>,
}

struct Route {
    /// `None` while no copy can be read.
    source: Option<PeerId>,
    /// The member's version of the newest change that has been served, and who served it.
    newest_served: (u64, PeerId),
    /// Since when no copy has been read although one was wanted.
    unserved_since: Option<Instant>,
    /// Since when the mirror has shown a better copy.
    better_copy_since: Option<Instant>,
    /// Since when the mirror has lacked the member.
    absent_since: Option<Instant>,
    /// The copies that the last request found to be behind `newest_served`, and when it did.
    behind: Vec<(Freshness, PeerId, Instant)>,
    /// Until it is set, a member that is not in this replica's registry is joining, and not leaving.
    was_in_registry: bool,
}

struct Switch {
    member: Arc<str>,
    /// The new source, if the member had none before. Watches that follow that replica need no 410.
    first: Option<PeerId>,
}

/// How good a copy of one resource is, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Freshness {
    /// Its replica cannot tell yet whether the resource is to be cached in that member.
    NotYetKnown,
    /// The resource is not cached in that member.
    NotCached,
    Empty,
    Restored,
    Stale,
    Current,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) peer: PeerId,
    pub(crate) freshness: Freshness,
    pub(crate) progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// The answer has what this replica says of the member, even if that is nothing.
    From(PeerId),
    /// No copy can be read, for this reason.
    Missing(&'static str),
    /// The member has left.
    Gone,
}

/// What one watch knows of the sources.
pub(crate) struct SourceWatch {
    table: Arc<Mutex<Table>>,
    members: Members,
    /// The replicas whose changes it follows.
    peers: Vec<PeerId>,
    pub(crate) epoch: u64,
    signal: watch::Receiver<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    Deliver,
    /// The change comes from a copy that is not the source.
    Skip,
    Expire,
}

impl Freshness {
    /// `None` without caches.
    pub(crate) fn of<'a>(caches: impl Iterator<Item = &'a CacheStatus> + Clone) -> Option<Self> {
        let is_current = |own: &CacheStatus| {
            own.state() == CacheState::Synced || (own.is_not_served() && !own.state().has_data())
        };
        caches.clone().next()?;
        Some(if caches.clone().all(is_current) {
            Self::Current
        } else if caches.clone().any(CacheStatus::is_restored) {
            Self::Restored
        } else if caches.clone().any(|own| own.state().has_data()) {
            Self::Stale
        } else {
            Self::Empty
        })
    }

    fn has_data(self) -> bool {
        self >= Self::Restored
    }
}

impl Sources {
    pub(super) fn new(own: PeerId) -> Self {
        Self { own, by_resource: Mutex::default() }
    }

    /// Picks a copy of each member, given with whether it is in this replica's registry. Also returns
    /// the epoch in which those are the sources, and whether a member has just lost its source.
    pub(crate) fn choose<'a>(
        &self,
        resource: &ResourceKey,
        members: impl Iterator<Item = (&'a Arc<str>, bool, Vec<Candidate>)>,
    ) -> (Vec<Choice>, u64, bool) {
        let table = self.table(resource);
        let (mut table, mut has_lost) = (table.lock(), false);
        let choices = members.map(|(member, is_in_registry, candidates)| {
            let had_source = table.source(member).is_some();
            let choice = table.choose(member, is_in_registry, &candidates, self.own);
            has_lost |= had_source && table.source(member).is_none();
            choice
        });
        (choices.collect(), table.epoch, has_lost)
    }

    /// `None` if a watch that follows `peers` from `epoch` would miss something of `members`.
    pub(crate) fn watch(
        &self,
        resource: &ResourceKey,
        members: Members,
        peers: Vec<PeerId>,
        epoch: u64,
        is_live: impl Fn(PeerId) -> bool,
    ) -> Option<SourceWatch> {
        let table = self.table(resource);
        let signal = table.lock().signal.subscribe();
        let mut watch = SourceWatch { table, members, peers, epoch, signal };
        let mut elsewhere = watch
            .sources()
            .into_iter()
            .map(|(_, source)| source)
            .filter(|own| !watch.peers.contains(own));
        (!elsewhere.any(is_live) && watch.is_unbroken()).then_some(watch)
    }

    /// Gives members a source where no request has, so that open watches hear of it.
    pub(super) fn review(&self, mirror: &Mirror) {
        let tables = Vec::from_iter(
            self.by_resource.lock().iter().map(|(key, table)| (key.clone(), Arc::clone(table))),
        );
        let mut known = BTreeSet::new();
        mirror.for_each_member(|member, _| {
            known.insert(Arc::clone(member));
        });
        for (resource, table) in &tables {
            let mut copies = Vec::new();
            if table.lock().signal.receiver_count() > 0 {
                mirror.for_each_member(|member, holders| {
                    let with_data = holders.filter_map(|(peer, caches)| {
                        let of_resource = caches
                            .iter()
                            .filter(|own| own.resource().is_some_and(|own| resource.names(own)));
                        Some((Freshness::of(of_resource).filter(|own| own.has_data())?, peer))
                    });
                    copies.push((Arc::clone(member), Vec::from_iter(with_data)));
                });
            }
            let mut table = table.lock();
            for (member, copies) in &copies {
                let is_live =
                    table.source(member).is_some_and(|source| mirror.peer(source).is_some());
                table.review(member, copies, is_live);
            }
            table.routes.retain(|member, route| {
                route.absent_since.take_if(|_| known.contains(member));
                known.contains(member)
                    || route.absent_since.get_or_insert_with(Instant::now).elapsed() < FORGET_TIME
            });
        }
    }

    fn table(&self, resource: &ResourceKey) -> Arc<Mutex<Table>> {
        Arc::clone(self.by_resource.lock().entry(resource.clone()).or_default())
    }
}

impl Table {
    fn source(&self, member: &str) -> Option<PeerId> {
        self.routes.get(member)?.source
    }

    fn choose(
        &mut self,
        member: &Arc<str>,
        is_in_registry: bool,
        candidates: &[Candidate],
        own: PeerId,
    ) -> Choice {
        if let Some(route) = self.routes.get_mut(member) {
            let behind = candidates.iter().filter(|copy| !route.admits(copy));
            route.behind = behind.map(|copy| (copy.freshness, copy.peer, Instant::now())).collect();
            route.was_in_registry |= is_in_registry;
        }
        let (route, source) = (self.routes.get(member), self.source(member));
        let newest = candidates.iter().map(|copy| copy.progress.newest_change).max();
        let preference = |copy: &&Candidate| {
            (
                copy.freshness,
                Some(copy.peer) == source,
                // The reader may have seen the newest copy through another replica.
                Some(copy.progress.complete_to) >= newest,
                copy.peer == own,
                FixedState::default().hash_one((member, copy.peer)),
            )
        };
        let readable = candidates.iter().filter(|copy| {
            copy.freshness.has_data() && route.is_none_or(|route| route.admits(copy))
        });
        match (readable.max_by_key(preference), candidates.iter().max_by_key(preference)) {
            // Replicas hear of a departure at different times, and the member must not come back.
            (best, _)
                if !is_in_registry
                    && route.is_some_and(|route| route.was_in_registry)
                    && best.is_none_or(|best| Some(best.peer) != source) =>
            {
                Choice::Gone
            }
            (Some(best), _) => {
                let route = self.route_to(member, best.peer);
                route.newest_served = match route.newest_served {
                    // Answers can overtake each other, so the version from one copy only rises.
                    (version, peer)
                        if peer == best.peer || best.progress.complete_to >= version =>
                    {
                        (version.max(best.progress.newest_change), best.peer)
                    }
                    _ => (best.progress.newest_change, best.peer),
                };
                route.unserved_since = None;
                route.was_in_registry |= is_in_registry;
                Choice::From(best.peer)
            }
            (None, Some(best)) if best.freshness == Freshness::NotCached => {
                // If the source says so itself, its own changes have told the watches.
                if self.routes.remove(member).is_some() && source != Some(best.peer) {
                    self.record(member, None);
                }
                Choice::From(best.peer)
            }
            (None, best) => {
                self.withdraw(member);
                match best {
                    Some(best) if best.freshness == Freshness::Empty => Choice::From(best.peer),
                    Some(best) if best.freshness == Freshness::NotYetKnown => {
                        Choice::Missing("it has not said yet what it serves")
                    }
                    Some(_) => {
                        Choice::Missing("its copy is catching up with one that was read before")
                    }
                    None => Choice::Missing("no answering replica holds it"),
                }
            }
        }
    }

    /// `copies` are those that the mirror shows with data.
    fn review(&mut self, member: &Arc<str>, copies: &[(Freshness, PeerId)], is_source_live: bool) {
        let source = self.source(member);
        let best = copies
            .iter()
            .filter(|copy| {
                self.routes.get(member).is_none_or(|route| !route.is_still_behind(**copy))
            })
            .max_by_key(|(freshness, peer)| (*freshness, Some(*peer) == source))
            .map(|(_, peer)| *peer);
        let is_due = match self.routes.get_mut(member) {
            Some(route) if best.is_none() || best == source => {
                return route.better_copy_since = None;
            }
            Some(route) if is_source_live => {
                route.better_copy_since.get_or_insert_with(Instant::now).elapsed() >= SWITCH_DELAY
            }
            _ => true,
        };
        if let Some(best) = best.filter(|_| is_due) {
            self.route_to(member, best);
        }
    }

    fn route_to(&mut self, member: &Arc<str>, peer: PeerId) -> &mut Route {
        let is_first = !self.routes.contains_key(member);
        if self.source(member) != Some(peer) {
            self.record(member, is_first.then_some(peer));
        }
        let new = || Route {
            source: None,
            newest_served: (0, peer),
            unserved_since: None,
            better_copy_since: None,
            absent_since: None,
            behind: Vec::new(),
            was_in_registry: false,
        };
        let route = self.routes.entry(Arc::clone(member)).or_insert_with(new);
        if route.source.replace(peer) != Some(peer) {
            route.better_copy_since = None;
        }
        route
    }

    fn withdraw(&mut self, member: &Arc<str>) {
        let Some(route) = self.routes.get_mut(member) else { return };
        route.unserved_since.get_or_insert_with(Instant::now);
        if route.source.take().is_some() {
            self.record(member, None);
        }
    }

    fn record(&mut self, member: &Arc<str>, first: Option<PeerId>) {
        self.epoch += 1;
        self.switches.push_back(Switch { member: Arc::clone(member), first });
        if self.switches.len() > MAX_SWITCHES {
            self.switches.pop_front();
        }
        self.signal.send_replace(());
    }
}

impl Route {
    /// Moving the watches to such a copy would only make them list, and be refused it again.
    fn is_still_behind(&self, (now, peer): (Freshness, PeerId)) -> bool {
        self.behind.iter().any(|&(then, own, at)| {
            own == peer && now <= then && (now < Freshness::Current || at.elapsed() < RETRY_TIME)
        })
    }

    fn admits(&self, copy: &Candidate) -> bool {
        let (version, served_by) = self.newest_served;
        copy.peer == served_by
            || copy.progress.complete_to >= version
            || (copy.freshness == Freshness::Current
                && self.unserved_since.is_some_and(|since| since.elapsed() >= CATCH_UP_TIME))
    }
}

impl SourceWatch {
    /// The source of each of its members that has one.
    pub(crate) fn sources(&self) -> Vec<(Arc<str>, PeerId)> {
        let table = self.table.lock();
        let routes = table.routes.iter().filter(|(member, _)| self.members.contains(member));
        routes.filter_map(|(member, route)| Some((Arc::clone(member), route.source?))).collect()
    }

    /// Returns once a member has a source whose changes would not continue what has been sent.
    pub(crate) async fn broken(&mut self) {
        while self.is_unbroken() && self.signal.changed().await.is_ok() {}
    }

    /// Decides what becomes of a change of `member` that `peer` has sent, which has this version in the member.
    pub(crate) fn classify(&mut self, member: &str, peer: PeerId, version: u64) -> Disposition {
        let table = Arc::clone(&self.table);
        let mut table = table.lock();
        // The first copy to send anything of a new member sends all of it.
        if !table.routes.contains_key(member) {
            table.route_to(&member.into(), peer);
        }
        let is_unbroken = self.advance_epoch(&table);
        match table.routes.get_mut(member).filter(|_| is_unbroken) {
            Some(route) if route.source == Some(peer) => {
                route.newest_served.0 = route.newest_served.0.max(version);
                Disposition::Deliver
            }
            Some(route) if route.source.is_some_and(|source| self.peers.contains(&source)) => {
                Disposition::Skip
            }
            _ => Disposition::Expire,
        }
    }

    fn is_unbroken(&mut self) -> bool {
        self.advance_epoch(&Arc::clone(&self.table).lock())
    }

    /// Moves on to the table's epoch, unless a switch since then breaks the watch.
    fn advance_epoch(&mut self, table: &Table) -> bool {
        let unseen = usize::try_from(table.epoch - self.epoch).unwrap_or(usize::MAX);
        let is_harmless = |own: &Switch| {
            !self.members.contains(&own.member)
                || own.first.is_some_and(|peer| self.peers.contains(&peer))
        };
        let is_unbroken = unseen <= table.switches.len()
            && table.switches.iter().rev().take(unseen).all(is_harmless);
        if is_unbroken {
            self.epoch = table.epoch;
        }
        is_unbroken
    }
}
