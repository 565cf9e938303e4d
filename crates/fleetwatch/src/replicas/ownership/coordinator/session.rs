//! The work of a replica under one identity.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::{BoxStream, FuturesUnordered},
};
use parking_lot::RwLock;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::{
    ClusterRegistry, Event, Events, Informer, Source,
    context::Fence,
    replicas::ownership::{
        Retention, Settings,
        directory::{Change, Directory},
        plan::{ClaimState, Facts, Presence, Step, Successor, Write},
        records, requests,
    },
};

/// How many writes of claims are under way at once.
const MAX_WRITES: usize = 32;

/// What outlasts a session.
pub(super) struct Inputs {
    registry: ClusterRegistry,
    retention: Retention,
    lease_events: Events,
    member_changes: BoxStream<'static, BTreeSet<String>>,
    pub(super) directory: Arc<RwLock<Directory>>,
    /// The members that have caches, and since when.
    cached: BTreeMap<String, Instant>,
    /// Whether every member has been reviewed once.
    has_loaded: bool,
}

pub(super) struct Session<'a> {
    settings: &'a Settings,
    identity: &'a str,
    fence: &'a Fence,
    source: &'a Source,
    inputs: &'a mut Inputs,
    /// The names of the replicas that want members.
    candidates: BTreeSet<String>,
    owned: BTreeSet<String>,
    /// The members whose caches are kept until other replicas have theirs.
    retained: BTreeSet<String>,
    /// The members to look at now.
    due: BTreeSet<String>,
    /// Those to look at again on the next tick.
    waiting: BTreeSet<String>,
    /// Those to look at when another write may start.
    queued: BTreeSet<String>,
    vacant_since: BTreeMap<String, Instant>,
    /// The members with a step whose effect has yet to show.
    pending: BTreeMap<String, Pending>,
    steps: FuturesUnordered<BoxFuture<'a, Finished>>,
    writes: usize,
    /// When the replicas' own Leases are next checked.
    next_cleanup: Instant,
    leaving_since: Option<Instant>,
}

enum Pending {
    InProgress,
    /// The claim was written from this version, which the directory may still show. If the write
    /// failed, it is tried again at `retry`.
    Written {
        from: Option<String>,
        retry: Option<Instant>,
    },
}

enum Finished {
    Drain(String),
    Write { member: String, write: Write, from: Option<String>, has_landed: bool },
    Cleanup,
}

impl Inputs {
    pub(super) fn new(registry: &ClusterRegistry, leases: &Informer, retention: Retention) -> Self {
        Self {
            retention,
            registry: registry.clone(),
            lease_events: leases.events(),
            member_changes: registry.member_changes(),
            directory: Arc::default(),
            cached: BTreeMap::new(),
            has_loaded: false,
        }
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        identity: &'a str,
        fence: &'a Fence,
        source: &'a Source,
        inputs: &'a mut Inputs,
    ) -> Self {
        let (candidates, owned, due, waiting, queued, vacant_since, pending, steps) =
            Default::default();
        Self {
            settings,
            identity,
            fence,
            source,
            inputs,
            candidates,
            owned,
            due,
            waiting,
            queued,
            vacant_since,
            pending,
            steps,
            retained: BTreeSet::new(),
            writes: 0,
            next_cleanup: Instant::now(),
            leaving_since: None,
        }
    }

    /// Returns once the replica is leaving, and its runs have ended.
    pub(super) async fn run(mut self, leaving: &CancellationToken) {
        let timing = self.settings.timing;
        let mut ticks = interval(timing.retry() / 4);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut joined = None;
        while !self.may_leave() {
            tokio::select! {
                biased;
                () = leaving.cancelled(), if self.leaving_since.is_none() => self.leaving_since = Some(Instant::now()),
                Some(finished) = self.steps.next() => self.finish(finished),
                _ = ticks.tick() => self.due.append(&mut self.waiting),
                Some(events) = self.inputs.lease_events.next_batch() => self.observe(&events),
                Some(mut names) = self.inputs.member_changes.next() => self.due.append(&mut names),
            }
            // Replicas that start together see each other first, so that none begins with the whole fleet.
            let has_joined = self.inputs.directory.read().live(self.identity).is_some();
            if has_joined && joined.get_or_insert_with(Instant::now).elapsed() >= timing.retry() {
                self.clean_up();
                self.review();
            }
        }
        let drains =
            join_all(self.owned.iter().map(|member| self.fence.drain(member, timing.drain)));
        tokio::join!(drains, self.steps.count());
    }

    fn may_leave(&self) -> bool {
        let Some(since) = self.leaving_since else { return false };
        let has_successors = self.candidates.iter().any(|name| *name != self.settings.name);
        // Until the directory shows that this replica is leaving, the others have not begun to take over.
        let has_work = self.candidates.contains(&self.settings.name)
            && !self.inputs.cached.is_empty()
            || !(self.owned.is_empty() && self.retained.is_empty() && self.steps.is_empty());
        !has_successors
            || !has_work
            || self.fence.valid_for().is_none()
            || since.elapsed() >= self.settings.timing.sync
    }

    fn observe(&mut self, events: &[Event]) {
        let mut directory = self.inputs.directory.write();
        let mut have_replicas_changed = false;
        for event in events {
            match directory.apply(event, &self.settings.group, &self.settings.timing) {
                Change::Nothing => {}
                Change::Replicas => have_replicas_changed = true,
                Change::Claim(member) => drop(self.due.insert(member)),
            }
        }
        if have_replicas_changed {
            self.candidates = directory.candidates();
            self.due.extend(directory.claimed_members().cloned());
            self.due.extend(self.inputs.registry.members().iter().map(|own| own.name().to_owned()));
        }
    }

    fn review(&mut self) {
        let fleet = self.inputs.registry.fleet();
        // The one source that is still loading is then this replica's own.
        let is_last_to_load = fleet.loading_sources() == 1 && !self.inputs.has_loaded;
        if is_last_to_load {
            self.due.extend(self.inputs.registry.members().iter().map(|own| own.name().to_owned()));
        }
        for member in std::mem::take(&mut self.due) {
            self.review_member(member);
        }
        if is_last_to_load {
            self.inputs.has_loaded = true;
            self.source.mark_loaded();
        }
        while self.writes < MAX_WRITES
            && let Some(member) = self.queued.pop_first()
        {
            self.review_member(member);
        }
    }

    fn review_member(&mut self, member: String) {
        let is_pending = self.is_pending(&member);
        let mut facts = self.facts(&member);
        if facts.is_owned && !is_pending && facts.claim != ClaimState::Own {
            tracing::warn!(cluster = member, "the member's Lease has been changed by someone else");
            self.fence.revoke(&member);
            facts.is_owned = !self.owned.remove(&member);
        }
        let could_stay =
            self.inputs.cached.contains_key(&member) && facts.presence == Presence::Present;
        let is_needed = facts.needs_caches(self.settings.copies);
        let is_retained = could_stay && !is_needed && self.is_retained(&member);
        if is_retained {
            self.retained.insert(member.clone());
            self.waiting.insert(member.clone());
        } else {
            self.retained.remove(&member);
        }
        // A replica that is leaving keeps what it has, so that it can save it.
        let stays = could_stay && (is_pending || self.leaving_since.is_some());
        self.set_cached(&member, is_needed || is_retained || stays);
        match facts.next_step(&self.settings.timing) {
            _ if is_pending => drop(self.waiting.insert(member)),
            Step::Rest => {}
            Step::Drain => self.drain(member),
            Step::Write(_) if self.writes >= MAX_WRITES => drop(self.queued.insert(member)),
            Step::Write(write) if self.fence.valid_for().is_some() => self.write(member, write),
            Step::Wait | Step::Write(_) => drop(self.waiting.insert(member)),
        }
    }

    fn is_retained(&self, member: &str) -> bool {
        let Some(is_needed) = self.inputs.retention.read().clone() else { return false };
        let mut preferred = Vec::from_iter(self.candidates.iter().map(String::as_str));
        preferred.sort_by_key(|name| std::cmp::Reverse((records::score(name, member), *name)));
        preferred.truncate(self.settings.copies);
        is_needed(member, &preferred)
    }

    fn is_pending(&mut self, member: &str) -> bool {
        let is_pending = match self.pending.get(member) {
            None => return false,
            Some(Pending::InProgress) => true,
            Some(Pending::Written { from, retry }) => {
                let directory = self.inputs.directory.read();
                let shown = directory.claim(member).map(|claim| claim.object.resource_version());
                shown == from.as_deref() && retry.is_none_or(|at| Instant::now() < at)
            }
        };
        if !is_pending {
            self.pending.remove(member);
        }
        is_pending
    }

    fn facts(&mut self, member: &str) -> Facts {
        let Inputs { registry, directory, cached, .. } = &*self.inputs;
        let (is_complete, manager) = (registry.membership_error().is_none(), registry.get(member));
        let (directory, name) = (directory.read(), &self.settings.name);
        let claim = directory.claim(member);
        let state = match claim.and_then(|claim| claim.holder.as_deref()) {
            Some(holder) if holder == self.identity => ClaimState::Own,
            Some(holder) if let Some(replica) = directory.live(holder) => {
                ClaimState::Held { by_same_name: replica.name == *name }
            }
            Some(holder) if !directory.has_stopped(holder) => ClaimState::Expiring,
            _ => {
                let since = self.vacant_since.entry(member.to_owned()).or_insert_with(Instant::now);
                ClaimState::Vacant { exists: claim.is_some(), since: since.elapsed() }
            }
        };
        if !matches!(state, ClaimState::Vacant { exists, .. } if exists || manager.is_some()) {
            self.vacant_since.remove(member);
        }
        let own_score = (records::score(name, member), name);
        let better = self
            .candidates
            .iter()
            .filter(|other| (records::score(other, member), *other) > own_score);
        Facts {
            presence: match (&manager, is_complete) {
                (Some(_), _) => Presence::Present,
                (None, true) => Presence::Absent,
                (None, false) => Presence::Unknown,
            },
            rank: self.leaving_since.is_none().then(|| better.count()),
            claim: state,
            successor: match claim.and_then(|claim| claim.successor.as_ref()) {
                Some(next) if next == self.identity => Successor::This,
                Some(next) if directory.live(next).is_some() => Successor::Other(next.clone()),
                _ => Successor::Nobody,
            },
            is_owned: self.owned.contains(member),
            is_settled: cached.contains_key(member)
                && manager.is_some_and(|own| own.report().is_settled()),
            cached_for: cached.get(member).map_or(Duration::ZERO, Instant::elapsed),
        }
    }

    fn set_cached(&mut self, member: &str, is_cached: bool) {
        if is_cached != self.inputs.cached.contains_key(member) {
            match is_cached {
                true => self.inputs.cached.insert(member.to_owned(), Instant::now()),
                false => self.inputs.cached.remove(member),
            };
            self.inputs.registry.fleet().set_cached(member, is_cached);
        }
    }

    fn drain(&mut self, member: String) {
        self.owned.remove(&member);
        self.pending.insert(member.clone(), Pending::InProgress);
        let (fence, limit) = (self.fence, self.settings.timing.drain);
        self.steps.push(Box::pin(async move {
            fence.drain(&member, limit).await;
            Finished::Drain(member)
        }));
    }

    fn write(&mut self, member: String, write: Write) {
        let stored = self.inputs.directory.read().claim(&member).map(|claim| claim.object.clone());
        let from = stored.as_ref().map(|own| own.resource_version().to_owned());
        self.pending.insert(member.clone(), Pending::InProgress);
        self.writes += 1;
        let (settings, identity) = (self.settings, self.identity);
        self.steps.push(Box::pin(async move {
            let has_landed =
                requests::write_claim(settings, identity, &member, stored, &write).await;
            Finished::Write { member, write, from, has_landed }
        }));
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Cleanup => {
                self.next_cleanup = Instant::now() + self.settings.timing.retry() / 4
            }
            Finished::Drain(member) => {
                tracing::info!(cluster = member, "this replica has given up the member");
                self.pending.remove(&member);
                self.due.insert(member);
            }
            Finished::Write { member, write, from, has_landed } => {
                if has_landed && write == Write::Take {
                    tracing::info!(cluster = member, "this replica owns the member");
                    self.owned.insert(member.clone());
                    self.set_cached(&member, true);
                    self.fence.hold(&member);
                }
                let retry = (!has_landed).then(|| Instant::now() + self.settings.timing.retry());
                self.pending.insert(member.clone(), Pending::Written { from, retry });
                self.writes -= 1;
                self.due.insert(member);
            }
        }
    }

    /// Revokes the Leases of silent replicas, and deletes those that have ended.
    fn clean_up(&mut self) {
        let Some(in_touch_for) =
            self.fence.valid_for().filter(|_| self.next_cleanup <= Instant::now())
        else {
            return;
        };
        let (directory, settings) = (self.inputs.directory.read(), self.settings);
        let silent = directory
            .silent(in_touch_for)
            .filter(|own| own.identity.as_deref() != Some(self.identity));
        let leases = silent.chain(directory.obsolete());
        let requests =
            Vec::from_iter(leases.map(|own| requests::retire(settings, own.object.clone())));
        if !requests.is_empty() {
            self.next_cleanup = Instant::now() + settings.timing.duration();
            self.steps.push(join_all(requests).map(|_| Finished::Cleanup).boxed());
        }
    }
}
