//! The caches of one member, each shared by the watches that resolve to it.
//!
//! The pool starts no task. Its owner starts them and hands over their handles, so that a cache's
//! tasks end when the cache leaves the pool.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Discovery, plan, rounds::DiscoveryRounds, transport::MemberTransport};
use crate::{
    Error, ResourceInfo,
    event::Spec,
    informer::{Cache, Host, MemberContext},
};

/// A member's caches, with a count of the users of each.
///
/// A watch whose resource has not been found in discovery gets a *placeholder*. That is an empty
/// cache without a reflector, whose status says why the resource is not watched.
pub(super) struct CachePool {
    entries: IndexMap<Spec, Entry>,
    /// The new caches whose reflectors have yet to be started.
    unstarted: Vec<NewCache>,
    member_context: Arc<MemberContext>,
    host: Arc<Host>,
    transport: Arc<MemberTransport>,
    rounds: Arc<DiscoveryRounds>,
}

/// What it takes to start the reflector of a cache.
pub(super) struct NewCache {
    pub(super) cache: Arc<Cache>,
    pub(super) resource: ResourceInfo,
    pub(super) member_context: Arc<MemberContext>,
    /// Notified when the reflector should close its watch and open a new one.
    pub(super) renew: Arc<Notify>,
}

struct Entry {
    cache: Arc<Cache>,
    users: usize,
    /// The first round of discovery that began after the resource answered 404, or after the
    /// placeholder was made. An earlier round may be too old to know the resource, so it is not
    /// taken as proof that the resource is not served.
    awaits_round: Option<u64>,
    renew: Arc<Notify>,
    reflector: Option<AbortOnDropHandle<()>>,
    /// Runs while the cache has no user, and evicts it unless one comes in time.
    eviction_timer: Option<AbortOnDropHandle<()>>,
}

impl CachePool {
    pub(super) fn new(
        host: &Arc<Host>,
        transport: &Arc<MemberTransport>,
        rounds: &Arc<DiscoveryRounds>,
    ) -> Self {
        Self {
            entries: IndexMap::default(),
            unstarted: Vec::new(),
            member_context: MemberContext::new(&host.context),
            host: Arc::clone(host),
            transport: Arc::clone(transport),
            rounds: Arc::clone(rounds),
        }
    }

    /// Stops every cache, and forgets what their reflectors have learnt about the server.
    pub(super) fn clear(&mut self) {
        *self = Self::new(&self.host, &self.transport, &self.rounds);
    }

    pub(super) fn get(&self, spec: &Spec) -> Option<&Arc<Cache>> {
        self.entries.get(spec).map(|entry| &entry.cache)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Cache>> {
        self.entries.values().map(|entry| &entry.cache)
    }

    /// Returns the cache for `spec`, which it makes if there is none. Each call needs a
    /// [`release`](Self::release).
    pub(super) fn acquire(&mut self, spec: Spec) -> Arc<Cache> {
        let position = self.entries.get_index_of(&spec).unwrap_or_else(|| self.insert(spec));
        let entry = &mut self.entries[position];
        entry.users += 1;
        entry.eviction_timer = None;
        Arc::clone(&entry.cache)
    }

    /// Adds a cache without users, and returns its position in `entries`.
    fn insert(&mut self, spec: Spec) -> usize {
        let cache = Arc::new(Cache::new(spec.clone(), self.host.signal.clone()));
        let (renew, mut awaits_round) = (Arc::<Notify>::default(), None);
        match (&spec.resource, spec.namespace().map_or(Ok(()), plan::check_namespace)) {
            (None, _) => {
                // Discovery is read again to find the resource. If the member is down, the
                // placeholder says so at once.
                awaits_round = Some(self.rounds.ask());
                self.transport.failure().into_iter().for_each(|error| cache.fail(error));
            }
            (Some(_), Err(error)) => cache.fail(error),
            (Some(resource), Ok(())) => self.unstarted.push(NewCache {
                cache: Arc::clone(&cache),
                resource: resource.clone(),
                member_context: Arc::clone(&self.member_context),
                renew: Arc::clone(&renew),
            }),
        }
        let entry =
            Entry { cache, users: 0, awaits_round, renew, reflector: None, eviction_timer: None };
        self.entries.insert_full(spec, entry).0
    }

    /// The caches that have been made since the last call, and that need a reflector.
    pub(super) fn take_unstarted(&mut self) -> Vec<NewCache> {
        std::mem::take(&mut self.unstarted)
    }

    pub(super) fn set_reflector(&mut self, cache: &Arc<Cache>, task: AbortOnDropHandle<()>) {
        if let Some(entry) = self.entry(cache) {
            entry.reflector = Some(task);
        }
    }

    /// Counts one user less. A cache that has lost its last user is evicted, unless `may_linger`
    /// lets it wait for another. The result is then how long it may wait, and the caller has to
    /// [set a timer](Self::set_eviction_timer).
    #[must_use]
    pub(super) fn release(&mut self, cache: &Arc<Cache>, may_linger: bool) -> Option<Duration> {
        let linger = self.host.context.options.linger;
        let entry = self.entry(cache)?;
        entry.users -= 1;
        if entry.users == 0 && may_linger && entry.reflector.is_some() && !linger.is_zero() {
            return Some(linger);
        }
        self.evict_if_unused(cache);
        None
    }

    pub(super) fn set_eviction_timer(&mut self, cache: &Arc<Cache>, task: AbortOnDropHandle<()>) {
        if let Some(entry) = self.entry(cache) {
            entry.eviction_timer = Some(task);
        }
    }

    /// Whether the cache's resource answered 404 before `round` began.
    pub(super) fn answers_404(&self, cache: &Cache, round: Option<u64>) -> bool {
        let awaited = self.entries.get(cache.spec()).and_then(|entry| entry.awaits_round);
        cache.spec().resource.is_some()
            && awaited.zip(round).is_some_and(|(own, round)| own <= round)
    }

    /// Gives each placeholder an error that says why this round of discovery has not resolved it.
    pub(super) fn explain_placeholders(&self, round: u64, outcome: Result<&Discovery, &Error>) {
        let placeholders =
            self.entries.values().filter(|entry| entry.cache.spec().resource.is_none());
        for Entry { cache, awaits_round, .. } in placeholders {
            let watch = &cache.spec().watch;
            match outcome {
                // This round has resolved it, so it is about to be released.
                Ok(discovery) if plan::resolve(watch, Some(discovery), None, false).is_some() => {}
                Ok(discovery) if awaits_round.is_none_or(|awaited| awaited <= round) => {
                    cache.set_error(discovery.explain(watch.resource()));
                }
                // A resource that is known not to be served keeps that status through an outage,
                // just as a cache keeps its objects.
                Err(error) if !cache.status().is_not_served() => cache.fail(error.clone()),
                _ => {}
            }
        }
    }

    /// Has the watch of each resource that discovery has just dropped opened again. The server may
    /// have left the old watch open, and only a new request shows whether the resource is gone.
    pub(super) fn renew_omitted(&self, before: &Discovery, now: &Discovery) {
        for (spec, entry) in &self.entries {
            let lists =
                |discovery: &Discovery| discovery.find(spec.watch.resource(), None).is_some();
            if entry.reflector.is_some() && !lists(now) && lists(before) {
                entry.renew.notify_one();
            }
        }
    }

    /// Sets the first round of discovery that may say that the cache's resource is not served.
    /// With `None`, the cache waits for no round.
    pub(super) fn await_round(&mut self, cache: &Arc<Cache>, round: Option<u64>) {
        if let Some(entry) = self.entry(cache) {
            entry.awaits_round = round;
        }
    }

    pub(super) fn contains(&self, cache: &Arc<Cache>) -> bool {
        self.get(cache.spec()).is_some_and(|own| Arc::ptr_eq(own, cache))
    }

    pub(super) fn evict_if_unused(&mut self, cache: &Arc<Cache>) {
        if self.entry(cache).is_some_and(|entry| entry.users == 0) {
            self.entries.swap_remove(cache.spec());
        }
    }

    fn entry(&mut self, cache: &Arc<Cache>) -> Option<&mut Entry> {
        self.entries.get_mut(cache.spec()).filter(|entry| Arc::ptr_eq(&entry.cache, cache))
    }
}
