//! Keeps one manager for each claimed name, with the watches of whoever selects it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    claims::{NameClaims, SourceId},
    interests::{Interest, Interests},
    source_state::{self, SourceState},
};
use crate::{
    ClusterSelector, Error, InformerManager, Member, Options, Reason,
    cluster::{RunningMember, WatchRequest},
    connect::Settings,
    context::Context,
    informer::Host,
};

/// The source of the members that are inserted directly. It outranks all others.
pub(super) const PROGRAM: SourceId = 0;

pub(crate) struct Fleet {
    pub(crate) host: Arc<Host>,
    settings: Settings,
    state: Mutex<FleetState>,
}

#[derive(Default)]
struct FleetState {
    sources: Vec<SourceState>,
    claims: NameClaims,
    entries: BTreeMap<Arc<str>, MemberEntry>,
    interests: Interests,
    /// The only members to cache, if replicas divide them.
    owned_members: Option<BTreeSet<Arc<str>>>,
}

struct MemberEntry {
    member: Member,
    manager: InformerManager,
}

impl Fleet {
    pub(super) fn new(options: Options) -> Self {
        let host = Host::new(Context::new(options));
        let settings = Settings::new(&host.context.options, &host.tasks);
        let program = SourceState::new("the program", true);
        let state = FleetState { sources: vec![program], ..FleetState::default() };
        Self { host, settings, state: Mutex::new(state) }
    }

    pub(super) fn get(&self, name: &str) -> Option<InformerManager> {
        self.state
            .lock()
            .entries
            .get(name)
            .map(|entry| entry.manager.clone())
            .filter(|m| !m.is_stopped())
    }

    pub(super) fn members(&self, selector: &ClusterSelector) -> Vec<InformerManager> {
        let state = self.state.lock();
        let selected = state.entries.values().filter(|MemberEntry { member, manager }| {
            selector.matches(&member.name, &member.labels) && !manager.is_stopped()
        });
        selected.map(|entry| entry.manager.clone()).collect()
    }

    pub(super) fn running_members(&self) -> Vec<Arc<RunningMember>> {
        self.members(&ClusterSelector::all())
            .iter()
            .map(|member| Arc::clone(member.running()))
            .collect()
    }

    /// Adds and removes interests, in one step for each member.
    pub(crate) fn update_watches(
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

        // For each member that is concerned, the watches that it gains and those that it loses.
        let mut changes = BTreeMap::<&str, (&InformerManager, [Vec<&WatchRequest>; 2])>::new();
        for (side, interests) in [added, removed].into_iter().enumerate() {
            for interest in interests.iter().filter(|interest| !interest.requests.is_empty()) {
                let entries = interest.candidates(&state.entries).into_iter();
                for MemberEntry { member, manager } in
                    entries.filter(|entry| interest.selects(&entry.member))
                {
                    let (_, requests) =
                        changes.entry(&member.name).or_insert((manager, [vec![], vec![]]));
                    requests[side].extend(&interest.requests);
                }
            }
        }
        for (manager, [added, removed]) in changes.into_values() {
            manager.running().update_watches(None, added.into_iter(), removed.into_iter(), replay);
        }
    }

    /// From now on a member is cached only after [`set_cached`](Self::set_cached) says so.
    pub(crate) fn divide(&self) {
        let mut state = self.state.lock();
        state.owned_members = Some(BTreeSet::new());
        state.entries.values().for_each(|entry| entry.manager.running().set_suspended(true));
    }

    pub(crate) fn set_cached(&self, name: &str, is_cached: bool) {
        let FleetState { owned_members: Some(owned_members), entries, .. } =
            &mut *self.state.lock()
        else {
            return;
        };
        let has_changed =
            if is_cached { owned_members.insert(name.into()) } else { owned_members.remove(name) };
        if let Some(entry) = entries.get(name).filter(|_| has_changed) {
            entry.manager.running().set_suspended(!is_cached);
        }
    }

    /// How many sources have yet to say which members there are.
    pub(crate) fn loading_sources(&self) -> usize {
        self.state.lock().sources.iter().filter(|source| !source.loaded).count()
    }

    pub(super) fn add_source(&self, name: &str) -> SourceId {
        let mut state = self.state.lock();
        state.sources.push(SourceState::new(name, false));
        self.publish_membership(&state.sources);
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
        self.publish_membership(&state.sources);
    }

    fn publish_membership(&self, sources: &[SourceState]) {
        self.host.set_membership(source_state::membership(sources));
        self.host.signal.raise();
    }

    pub(super) fn insert(&self, source: SourceId, member: Member) {
        let name = Arc::clone(&member.name);
        self.edit_claims(|claims| {
            if source == PROGRAM {
                // The program's new member replaces its old one of that name, even if their origins
                // differ.
                claims.remove(source, &name);
            }
            claims.insert(source, member);
            [name]
        });
    }

    pub(super) fn remove(&self, source: SourceId, name: &str) {
        self.edit_claims(|claims| {
            claims.remove(source, name);
            [name.into()]
        });
    }

    /// Edits the claims, and then updates the manager of each name that `edit` returns.
    pub(super) fn edit_claims<N>(&self, edit: impl FnOnce(&mut NameClaims) -> N)
    where
        N: IntoIterator<Item = Arc<str>>,
    {
        let mut state = self.state.lock();
        if self.host.tasks.is_cancelled() {
            return;
        }
        for name in edit(&mut state.claims) {
            self.sync_manager(&mut state, name);
        }
        self.host.signal.raise();
    }

    /// Starts, updates or stops the manager of `name`, so that it matches the member that has won
    /// the name.
    fn sync_manager(&self, state: &mut FleetState, name: Arc<str>) {
        let FleetState { claims, entries, interests, owned_members, .. } = state;
        let Some(member) = claims.winner(&name) else {
            return entries
                .remove(&name)
                .into_iter()
                .for_each(|entry| entry.manager.running().shut_down());
        };
        match entries.get_mut(&name).filter(|entry| !entry.manager.is_stopped()) {
            Some(entry) if entry.member == *member => {}
            Some(entry) => {
                let old = std::mem::replace(&mut entry.member, member.clone());
                let added = interests.requests(member, Some(&old));
                let removed = interests.requests(&old, Some(member));
                entry.manager.running().update_watches(Some(member.clone()), added, removed, false);
            }
            None => {
                let running =
                    RunningMember::new(member.clone(), self.host.child(&name), &self.settings);
                running.set_suspended(
                    owned_members.as_ref().is_some_and(|owned| !owned.contains(&name)),
                );
                let manager = InformerManager::start(running);
                let added = interests.requests(member, None);
                manager.running().update_watches(None, added, [].into_iter(), false);
                entries.insert(name, MemberEntry { member: member.clone(), manager });
            }
        }
    }

    pub(super) fn problems(&self) -> Vec<Error> {
        let state = self.state.lock();
        let mut problems: Vec<_> =
            state.sources.iter().flat_map(|s| s.reports().cloned()).collect();
        problems.extend(state.claims.clashes(|source| state.sources[source].name.clone()));
        let mut by_id = BTreeMap::new();
        for (name, entry) in state.entries.iter().filter(|(_, entry)| !entry.manager.is_stopped()) {
            let Some(id) = entry.manager.health().cluster_id().map(str::to_owned) else { continue };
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
        ended.entries.values().for_each(|entry| entry.manager.running().shut_down());
        drop(state);
        self.host.close_cache_sets();
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.shut_down();
    }
}
