//! Keeps one manager for each claimed name, with the watches of whoever selects it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    claims::{Claims, SourceId},
    interests::{Interest, Interests},
    source_state::{self, SourceState},
};
use crate::{
    ClusterSelector, Error, InformerManager, Member, Options, Reason,
    cluster::{Core, Demand},
    connect::Settings,
    context::Context,
    informer::Host,
};

/// The source of the members that are inserted directly. It outranks all others.
pub(super) const PROGRAM: SourceId = 0;

pub(crate) struct Fleet {
    pub(crate) host: Arc<Host>,
    settings: Settings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sources: Vec<SourceState>,
    claims: Claims,
    seats: BTreeMap<Arc<str>, Seat>,
    interests: Interests,
    /// The only members to cache, if replicas divide them.
    share: Option<BTreeSet<Arc<str>>>,
}

struct Seat {
    member: Member,
    manager: InformerManager,
}

impl Fleet {
    pub(super) fn new(options: Options) -> Self {
        let host = Host::new(Context::new(options));
        let settings = Settings::new(&host.context.options, &host.tasks);
        let program = SourceState::new("the program", true);
        let state = State { sources: vec![program], ..State::default() };
        Self { host, settings, state: Mutex::new(state) }
    }

    pub(super) fn get(&self, name: &str) -> Option<InformerManager> {
        self.state
            .lock()
            .seats
            .get(name)
            .map(|seat| seat.manager.clone())
            .filter(|m| !m.is_stopped())
    }

    pub(super) fn members(&self, selector: &ClusterSelector) -> Vec<InformerManager> {
        let state = self.state.lock();
        let selected = state.seats.values().filter(|Seat { member, manager }| {
            selector.matches(&member.name, &member.labels) && !manager.is_stopped()
        });
        selected.map(|seat| seat.manager.clone()).collect()
    }

    pub(super) fn cores(&self) -> Vec<Arc<Core>> {
        self.members(&ClusterSelector::all())
            .iter()
            .map(|member| Arc::clone(member.core()))
            .collect()
    }

    /// Adds and removes interests, in one step for each member.
    pub(crate) fn exchange(
        &self,
        added: &[Arc<Interest>],
        removed: &[Arc<Interest>],
        replay: bool,
    ) {
        let mut state = self.state.lock();
        if self.host.tasks.is_cancelled() {
            return;
        }
        added.iter().for_each(|interest| state.interests.insert(interest));
        removed.iter().for_each(|interest| state.interests.remove(interest));

        // For each member that is concerned, the demands that it gains and those that it loses.
        let mut changes = BTreeMap::<&str, (&InformerManager, [Vec<&Demand>; 2])>::new();
        for (side, interests) in [added, removed].into_iter().enumerate() {
            for interest in interests.iter().filter(|interest| !interest.demands.is_empty()) {
                let seats = interest.candidates(&state.seats).into_iter();
                for Seat { member, manager } in seats.filter(|seat| interest.selects(&seat.member))
                {
                    let (_, demands) =
                        changes.entry(&member.name).or_insert((manager, [vec![], vec![]]));
                    demands[side].extend(&interest.demands);
                }
            }
        }
        for (manager, [added, removed]) in changes.into_values() {
            manager.core().exchange(None, added.into_iter(), removed.into_iter(), replay);
        }
    }

    /// From now on a member is cached only after [`set_cached`](Self::set_cached) says so.
    pub(crate) fn divide(&self) {
        let mut state = self.state.lock();
        state.share = Some(BTreeSet::new());
        state.seats.values().for_each(|seat| seat.manager.core().set_suspended(true));
    }

    pub(crate) fn set_cached(&self, name: &str, is_cached: bool) {
        let State { share: Some(share), seats, .. } = &mut *self.state.lock() else { return };
        let has_changed = if is_cached { share.insert(name.into()) } else { share.remove(name) };
        if let Some(seat) = seats.get(name).filter(|_| has_changed) {
            seat.manager.core().set_suspended(!is_cached);
        }
    }

    /// How many sources have yet to say which members there are.
    pub(crate) fn loading_sources(&self) -> usize {
        self.state.lock().sources.iter().filter(|source| !source.loaded).count()
    }

    pub(super) fn add_source(&self, name: &str) -> SourceId {
        let mut state = self.state.lock();
        state.sources.push(SourceState::new(name, false));
        self.review_sources(&state.sources);
        state.sources.len() - 1
    }

    pub(super) fn update_source(&self, source: SourceId, update: impl FnOnce(&mut SourceState)) {
        let mut state = self.state.lock();
        let Some(own) = state.sources.get_mut(source) else { return };
        let known: Vec<_> = own.reports().cloned().collect();
        update(own);
        for problem in own.reports().filter(|problem| !known.contains(problem)) {
            tracing::warn!(source = own.name, reason = %problem.reason(), "{problem}");
        }
        if !known.is_empty() && own.reports().next().is_none() {
            tracing::info!(source = own.name, "the source has recovered");
        }
        self.review_sources(&state.sources);
    }

    fn review_sources(&self, sources: &[SourceState]) {
        self.host.set_membership(source_state::membership(sources));
        self.host.signal.raise();
    }

    pub(super) fn insert(&self, source: SourceId, member: Member) {
        let name = Arc::clone(&member.name);
        self.claim(|claims| {
            if source == PROGRAM {
                // It has one claim to a name, whatever the origin.
                claims.remove(source, &name);
            }
            claims.insert(source, member);
            [name]
        });
    }

    pub(super) fn remove(&self, source: SourceId, name: &str) {
        self.claim(|claims| {
            claims.remove(source, name);
            [name.into()]
        });
    }

    /// Edits the claims, and then seats the winners of the names that `edit` returns.
    pub(super) fn claim<N>(&self, edit: impl FnOnce(&mut Claims) -> N)
    where
        N: IntoIterator<Item = Arc<str>>,
    {
        let mut state = self.state.lock();
        if self.host.tasks.is_cancelled() {
            return;
        }
        for name in edit(&mut state.claims) {
            self.seat(&mut state, name);
        }
        self.host.signal.raise();
    }

    fn seat(&self, state: &mut State, name: Arc<str>) {
        let State { claims, seats, interests, share, .. } = state;
        let Some(member) = claims.winner(&name) else {
            return seats
                .remove(&name)
                .into_iter()
                .for_each(|seat| seat.manager.core().shut_down());
        };
        match seats.get_mut(&name).filter(|seat| !seat.manager.is_stopped()) {
            Some(seat) if seat.member == *member => {}
            Some(seat) => {
                let old = std::mem::replace(&mut seat.member, member.clone());
                let added = interests.demands(member, Some(&old));
                let removed = interests.demands(&old, Some(member));
                seat.manager.core().exchange(Some(member.clone()), added, removed, false);
            }
            None => {
                let core = Core::new(member.clone(), self.host.child(&name), &self.settings);
                core.set_suspended(share.as_ref().is_some_and(|share| !share.contains(&name)));
                let manager = InformerManager::start(core);
                let added = interests.demands(member, None);
                manager.core().exchange(None, added, [].into_iter(), false);
                seats.insert(name, Seat { member: member.clone(), manager });
            }
        }
    }

    pub(super) fn problems(&self) -> Vec<Error> {
        let state = self.state.lock();
        let mut problems: Vec<_> =
            state.sources.iter().flat_map(|s| s.reports().cloned()).collect();
        problems.extend(state.claims.clashes(|source| state.sources[source].name.clone()));
        let mut by_id = BTreeMap::new();
        for (name, seat) in state.seats.iter().filter(|(_, seat)| !seat.manager.is_stopped()) {
            let Some(id) = seat.manager.health().cluster_id().map(str::to_owned) else { continue };
            let first = *by_id.entry(id).or_insert(name);
            if first != name {
                let message = format!(
                    "the members {first:?} and {name:?} are the same cluster, so its objects may show twice"
                );
                problems.push(Error::new(Reason::Conflict, message));
            }
        }
        problems
    }

    pub(super) fn shut_down(&self) {
        let mut state = self.state.lock();
        self.host.tasks.cancel();
        let ended = std::mem::take(&mut *state);
        ended.seats.values().for_each(|seat| seat.manager.core().shut_down());
        drop(state);
        self.host.close_views();
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.shut_down();
    }
}
