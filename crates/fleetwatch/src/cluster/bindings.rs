//! Ties each watch to its caches in one member, and moves it when their meaning changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Discovery, Member,
    caches::{Caches, Runner},
    plan,
};
use crate::{
    Error, GroupResource, ResourceInfo, Watch,
    event::Spec,
    informer::{Allowance, Cache, Exchange, View},
};

/// A view's wish to hold a watch's caches.
#[derive(Clone)]
pub(crate) struct Demand {
    pub(crate) watch: Watch,
    pub(crate) view: Arc<View>,
}

/// Everything about a member that changes, under one lock.
pub(super) struct State {
    pub(super) member: Member,
    pub(super) discovery: Option<Discovery>,
    /// Why the last round of discovery failed, if it did.
    pub(super) discovery_error: Option<Error>,
    /// The number of the round that gave `discovery`.
    round: Option<u64>,
    pub(super) caches: Caches,
    pub(super) denied: plan::Denied,
    /// What users of the member want saved with its caches.
    pub(super) notes: BTreeMap<String, String>,
    bindings: BTreeMap<Watch, Binding>,
}

#[derive(Default)]
struct Binding {
    /// Each view, and how many demands it has made.
    views: IndexMap<usize, (Arc<View>, isize)>,
    resource: Option<ResourceInfo>,
    shown: Vec<Arc<Cache>>,
    /// The caches that replace those shown as soon as they have listed, so that readers are
    /// never without data.
    next: Vec<Arc<Cache>>,
}

/// One pass over bindings. Its changes show together, at the end.
pub(super) struct Pass<'a> {
    runner: &'a dyn Runner,
    /// Holds every cache that some watch shows.
    all: &'a Arc<View>,
    state: &'a mut State,
    exchange: Exchange,
    /// Released at the end, so that a cache which only changes hands keeps running.
    released: Vec<(Arc<Cache>, bool)>,
    /// Whether watches move at once, even to caches that have no data yet.
    pub(super) at_once: bool,
    pub(super) replay: bool,
}

impl State {
    pub(super) fn new(member: Member, allowance: Arc<Allowance>) -> Self {
        Self {
            member,
            discovery: None,
            discovery_error: None,
            round: None,
            caches: Caches::new(allowance),
            denied: BTreeSet::new(),
            notes: BTreeMap::new(),
            bindings: BTreeMap::new(),
        }
    }

    pub(super) fn pass<'a>(&'a mut self, runner: &'a dyn Runner, all: &'a Arc<View>) -> Pass<'a> {
        let (exchange, released) = (Exchange::default(), Vec::new());
        Pass { runner, all, state: self, exchange, released, at_once: false, replay: false }
    }

    /// The running caches that `watch` would use; none unless all of them run.
    pub(super) fn caches_for(&self, watch: &Watch) -> Vec<Arc<Cache>> {
        if let Some(binding) = self.bindings.get(watch) {
            return binding.shown.clone();
        }
        let resource = plan::resolve(watch, self.discovery.as_ref(), None, false);
        let specs = plan::specs(watch, &self.member, resource.as_ref(), &self.denied);
        specs
            .iter()
            .map(|spec| self.caches.get(spec).cloned())
            .collect::<Option<_>>()
            .unwrap_or_default()
    }

    /// The version in which some watch caches `resource`.
    pub(super) fn cached_version(&self, resource: &GroupResource) -> Option<&ResourceInfo> {
        let mut cached = self.bindings.values().filter_map(|binding| binding.resource.as_ref());
        cached.find(|info| info.group_resource() == resource)
    }

    pub(super) fn is_moving(&self) -> bool {
        self.bindings.values().any(|binding| !binding.next.is_empty())
    }

    /// Has each forbidden list of all namespaces tried again, if its fallback can serve meanwhile.
    ///
    /// Rights may have been granted since, and a server that is starting may not have loaded them.
    fn review_denials(&mut self) {
        let Self { denied, bindings, .. } = self;
        denied.retain(|(resource, scope)| {
            bindings.iter().any(|(watch, binding)| {
                watch.scope() == scope
                    && binding.resource.as_ref().is_some_and(|own| own.group_resource() == resource)
                    && !binding.shown.iter().any(|cache| cache.state().has_data())
            })
        });
    }

    /// Whether a change to a CRD could concern a watch. A CRD's group has a dot.
    pub(super) fn depends_on_definitions(&self) -> bool {
        let depends =
            |b: &Binding| b.resource.as_ref().is_none_or(|info| info.group().contains('.'));
        self.discovery.is_some() && self.bindings.values().any(depends)
    }
}

impl Pass<'_> {
    pub(super) fn add(&mut self, Demand { watch, view }: &Demand) {
        let is_new = !self.state.bindings.contains_key(watch);
        let binding = self.state.bindings.entry(watch.clone()).or_default();
        binding.views.entry(Arc::as_ptr(view).addr()).or_insert((Arc::clone(view), 0)).1 += 1;
        self.exchange.count(view, &binding.shown, 1);
        if is_new {
            self.rebind(watch);
        }
    }

    pub(super) fn remove(&mut self, Demand { watch, view }: &Demand) {
        let address = Arc::as_ptr(view).addr();
        let Some(binding) = self.state.bindings.get_mut(watch) else { return };
        let Some((_, count)) = binding.views.get_mut(&address) else { return };
        *count -= 1;
        if *count == 0 {
            binding.views.swap_remove(&address);
        }
        self.exchange.count(view, &binding.shown, -1);
        if binding.views.is_empty()
            && let Some(Binding { shown, next, .. }) = self.state.bindings.remove(watch)
        {
            self.exchange.count(self.all, &shown, -1);
            self.released.extend(shown.into_iter().chain(next).map(|cache| (cache, true)));
        }
    }

    pub(super) fn rebind_all(&mut self) {
        let watches: Vec<_> = self.state.bindings.keys().cloned().collect();
        watches.iter().for_each(|watch| self.rebind(watch));
    }

    /// Takes in a round of discovery.
    pub(super) fn discover(&mut self, round: u64, discovery: &Discovery) {
        if let Some(before) = &self.state.discovery {
            self.state.caches.question_omitted(before, discovery);
        }
        (self.state.discovery, self.state.round) = (Some(discovery.clone()), Some(round));
        self.state.discovery_error = None;
        self.state.review_denials();
        self.rebind_all();
        self.state.caches.judge_placeholders(round, Ok(discovery));
    }

    /// Resolves the watches by a saved discovery, which cannot tell that anything is not served.
    pub(super) fn restore(&mut self, discovery: Discovery, notes: BTreeMap<String, String>) {
        (self.state.discovery, self.state.notes) = (Some(discovery), notes);
        self.rebind_all();
    }

    /// Forgets the cluster and stops every cache. The watches stay, bound to nothing.
    pub(super) fn forget_cluster(&mut self) {
        let state = &mut *self.state;
        for binding in state.bindings.values_mut() {
            binding.show(Vec::new(), self.all, &mut self.exchange);
            (binding.resource, binding.next) = (None, Vec::new());
        }
        (state.discovery, state.discovery_error, state.round) = (None, None, None);
        state.denied.clear();
        state.notes.clear();
        state.caches = Caches::new(Allowance::new(&self.runner.host().context));
    }

    pub(super) fn drop_watches(&mut self) {
        self.state.bindings.clear();
    }

    fn rebind(&mut self, watch: &Watch) {
        let State { member, discovery, round, caches, denied, bindings, .. } = &mut *self.state;
        let Some(binding) = bindings.get_mut(watch) else { return };
        let answers_404 = binding.shown.iter().any(|cache| caches.answers_404(cache, *round));
        let resource =
            plan::resolve(watch, discovery.as_ref(), binding.resource.as_ref(), answers_404);
        let specs = plan::specs(watch, member, resource.as_ref(), denied);
        let unchanged = binding.shown.iter().map(|cache| cache.spec()).eq(&specs);
        let wanted: Vec<_> = match unchanged {
            true => Vec::new(),
            false => specs.into_iter().map(|spec| caches.acquire(self.runner, spec)).collect(),
        };
        let superseded = std::mem::take(&mut binding.next);
        self.released.extend(superseded.into_iter().map(|cache| (cache, false)));
        if unchanged {
            binding.resource = resource;
            return;
        }
        if !self.at_once && resource.is_some() && !is_ready(&binding.shown, &wanted, answers_404) {
            binding.next = wanted;
            return;
        }

        if let Some((old, discovery)) = binding.resource.as_ref().zip(discovery.as_ref())
            && answers_404
        {
            wanted.iter().filter(|_| resource.is_none()).for_each(|cache| caches.expedite(cache));
            // If another version is served, the objects still exist and are merely unwatched.
            if discovery.find(&old.group_resource().clone().into(), None).is_none() {
                binding
                    .shown
                    .iter()
                    .for_each(|cache| cache.clear(discovery.explain(watch.resource())));
            }
        }
        let is_fallback = |spec: &Spec| {
            spec.namespace().is_some()
                && watch.scope().namespaces().is_empty()
                && member.namespaces.is_empty()
        };
        wanted.iter().filter(|cache| is_fallback(cache.spec())).for_each(|c| c.mark_as_fallback());
        binding.resource = resource;
        let hidden = binding.show(wanted, self.all, &mut self.exchange);
        self.released.extend(hidden.into_iter().map(|cache| (cache, false)));
    }

    pub(super) fn commit(self) {
        let Self { runner, state, exchange, released, replay, .. } = self;
        exchange.commit(&state.member.name, replay);
        for (cache, may_linger) in released {
            state.caches.release(runner, &cache, may_linger);
        }
    }
}

/// Whether readers are better served by `wanted` than by `shown`.
fn is_ready(shown: &[Arc<Cache>], wanted: &[Arc<Cache>], shown_answers_404: bool) -> bool {
    // A restored cache may be older than the one that it would replace.
    let has_data = |cache: &&Arc<Cache>| cache.state().has_data() && !cache.is_restored();
    let with_data = |caches: &[Arc<Cache>]| caches.iter().filter(has_data).count();
    let settled = wanted.iter().all(|cache| cache.condition().is_settled());
    with_data(shown) == 0
        || (settled
            && (shown_answers_404 || with_data(wanted) >= with_data(shown).min(wanted.len())))
}

impl Binding {
    /// Gives its views `caches`, and returns those that they had.
    fn show(
        &mut self,
        caches: Vec<Arc<Cache>>,
        all: &Arc<View>,
        exchange: &mut Exchange,
    ) -> Vec<Arc<Cache>> {
        for (view, count) in
            self.views.values().map(|(view, count)| (view, *count)).chain([(all, 1)])
        {
            exchange.count(view, &self.shown, -count);
            exchange.count(view, &caches, count);
        }
        std::mem::replace(&mut self.shown, caches)
    }
}
