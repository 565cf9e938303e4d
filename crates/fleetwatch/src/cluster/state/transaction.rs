//! Binds watches to caches, and moves a watch when it comes to need other ones.

use std::{collections::BTreeMap, sync::Arc};

use super::{Binding, MemberState, WatchRequest};
use crate::{
    Discovery, Watch,
    cluster::plan,
    event::Spec,
    informer::{Cache, CacheSet, CacheSetUpdate},
};

/// Changes to a member's bindings, which readers see in one step at the [commit](Self::commit).
pub(in crate::cluster) struct Transaction<'a> {
    state: &'a mut MemberState,
    /// Holds every cache that some watch shows.
    all: &'a Arc<CacheSet>,
    update: CacheSetUpdate,
    released: Vec<Released>,
    /// Whether watches move at once, even to caches that have no data yet.
    pub(in crate::cluster) at_once: bool,
    /// Whether subscribers hear again of the objects in each cache that is affected but stays.
    pub(in crate::cluster) replay: bool,
}

/// A cache that a watch no longer uses. It is given back to the pool only after the commit, so that
/// a cache which passes from one watch to another keeps running.
pub(in crate::cluster) struct Released {
    pub(in crate::cluster) cache: Arc<Cache>,
    /// Whether the watch itself has ended. Only then may the same cache soon be wanted again.
    pub(in crate::cluster) may_linger: bool,
}

impl<'a> Transaction<'a> {
    pub(in crate::cluster) fn new(state: &'a mut MemberState, all: &'a Arc<CacheSet>) -> Self {
        let (update, released) = (CacheSetUpdate::default(), Vec::new());
        Self { state, all, update, released, at_once: false, replay: false }
    }

    pub(in crate::cluster) fn add(&mut self, WatchRequest { watch, cache_set }: &WatchRequest) {
        let is_new = !self.state.bindings.contains_key(watch);
        let binding = self.state.bindings.entry(watch.clone()).or_default();
        binding
            .cache_sets
            .entry(Arc::as_ptr(cache_set).addr())
            .or_insert((Arc::clone(cache_set), 0))
            .1 += 1;
        self.update.count(cache_set, &binding.shown, 1);
        if is_new {
            self.rebind(watch);
        }
    }

    pub(in crate::cluster) fn remove(&mut self, WatchRequest { watch, cache_set }: &WatchRequest) {
        let address = Arc::as_ptr(cache_set).addr();
        let Some(binding) = self.state.bindings.get_mut(watch) else { return };
        let Some((_, count)) = binding.cache_sets.get_mut(&address) else { return };
        *count -= 1;
        if *count == 0 {
            binding.cache_sets.swap_remove(&address);
        }
        self.update.count(cache_set, &binding.shown, -1);
        if binding.cache_sets.is_empty()
            && let Some(Binding { shown, next, .. }) = self.state.bindings.remove(watch)
        {
            self.update.count(self.all, &shown, -1);
            let unused = shown.into_iter().chain(next);
            self.released.extend(unused.map(|cache| Released { cache, may_linger: true }));
        }
    }

    pub(in crate::cluster) fn rebind_all(&mut self) {
        let watches: Vec<_> = self.state.bindings.keys().cloned().collect();
        watches.iter().for_each(|watch| self.rebind(watch));
    }

    /// Stores the result of a round of discovery, and binds every watch again by it.
    pub(in crate::cluster) fn discover(&mut self, round: u64, discovery: &Discovery) {
        if let Some(before) = &self.state.discovery {
            self.state.caches.renew_omitted(before, discovery);
        }
        (self.state.discovery, self.state.round) = (Some(discovery.clone()), Some(round));
        self.state.discovery_error = None;
        self.state.retry_denied_lists();
        self.rebind_all();
        self.state.caches.explain_placeholders(round, Ok(discovery));
    }

    /// Resolves the watches by the discovery that was saved before a restart. It may be out of
    /// date, so a resource that it lacks is not reported as not served.
    pub(in crate::cluster) fn restore(
        &mut self,
        discovery: Discovery,
        notes: BTreeMap<String, String>,
    ) {
        (self.state.discovery, self.state.notes) = (Some(discovery), notes);
        self.rebind_all();
    }

    /// Forgets the cluster and stops every cache. The watches stay, bound to nothing.
    pub(in crate::cluster) fn forget_cluster(&mut self) {
        let state = &mut *self.state;
        for binding in state.bindings.values_mut() {
            binding.show(Vec::new(), self.all, &mut self.update);
            (binding.resource, binding.next) = (None, Vec::new());
        }
        (state.discovery, state.discovery_error, state.round) = (None, None, None);
        state.denied.clear();
        state.notes.clear();
        state.caches.clear();
    }

    pub(in crate::cluster) fn drop_watches(&mut self) {
        self.state.bindings.clear();
    }

    /// Works out which caches `watch` needs now. It moves to them at once, or else once they have
    /// data.
    fn rebind(&mut self, watch: &Watch) {
        let MemberState { member, discovery, round, caches, denied, bindings, .. } =
            &mut *self.state;
        let Some(binding) = bindings.get_mut(watch) else { return };
        let answers_404 = binding.shown.iter().any(|cache| caches.answers_404(cache, *round));
        let resource =
            plan::resolve(watch, discovery.as_ref(), binding.resource.as_ref(), answers_404);
        let specs = plan::specs(watch, member, resource.as_ref(), denied);
        let unchanged = binding.shown.iter().map(|cache| cache.spec()).eq(&specs);
        let wanted: Vec<_> = match unchanged {
            true => Vec::new(),
            false => specs.into_iter().map(|spec| caches.acquire(spec)).collect(),
        };
        let superseded = std::mem::take(&mut binding.next);
        self.released
            .extend(superseded.into_iter().map(|cache| Released { cache, may_linger: false }));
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
            if resource.is_none() {
                // The last round has shown that the resource is gone, so its placeholders need
                // not wait for another one to say so.
                wanted.iter().for_each(|placeholder| caches.await_round(placeholder, None));
            }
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
        let hidden = binding.show(wanted, self.all, &mut self.update);
        self.released.extend(hidden.into_iter().map(|cache| Released { cache, may_linger: false }));
    }

    /// Shows the changes to readers and subscribers. The caller has to release the result.
    #[must_use]
    pub(in crate::cluster) fn commit(self) -> Vec<Released> {
        self.update.commit(&self.state.member.name, self.replay);
        self.released
    }
}

/// Whether a watch should move from the `shown` caches to the `wanted` ones now. It does if it has
/// no data to lose, or once the new caches have settled and have as much.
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
    /// Puts `caches` into each of the binding's cache sets, and returns the caches that they
    /// replace.
    fn show(
        &mut self,
        caches: Vec<Arc<Cache>>,
        all: &Arc<CacheSet>,
        update: &mut CacheSetUpdate,
    ) -> Vec<Arc<Cache>> {
        for (cache_set, count) in
            self.cache_sets.values().map(|(cache_set, count)| (cache_set, *count)).chain([(all, 1)])
        {
            update.count(cache_set, &self.shown, -count);
            update.count(cache_set, &caches, count);
        }
        std::mem::replace(&mut self.shown, caches)
    }
}
