//! The caches of one member, each shared by the watches that resolve to it.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Discovery, plan};
use crate::{
    Error, ResourceInfo,
    event::Spec,
    informer::{Allowance, Cache, Host},
};

/// Starts the background work of a member's caches. It is called under the member's lock.
pub(super) trait Runner {
    fn host(&self) -> &Host;

    /// Asks for a round of discovery on behalf of a placeholder, and returns the round's number.
    fn resolve(&self, placeholder: &Cache) -> u64;

    /// Starts the reflector that fills `cache`. It opens its watch anew when `renew` is notified.
    fn reflect(
        &self,
        cache: &Arc<Cache>,
        resource: &ResourceInfo,
        allowance: &Arc<Allowance>,
        renew: &Arc<Notify>,
    ) -> AbortOnDropHandle<()>;

    /// Calls [`Caches::evict_if_unused`] after `delay`.
    fn evict_later(&self, cache: &Arc<Cache>, delay: Duration) -> AbortOnDropHandle<()>;
}

pub(super) struct Caches {
    entries: IndexMap<Spec, Entry>,
    allowance: Arc<Allowance>,
}

struct Entry {
    cache: Arc<Cache>,
    users: usize,
    /// A round of discovery that began after the resource answered 404, or after the placeholder
    /// was made. Earlier rounds cannot say that the resource is not served.
    awaits_round: Option<u64>,
    renew: Arc<Notify>,
    reflector: Option<AbortOnDropHandle<()>>,
    linger: Option<AbortOnDropHandle<()>>,
}

impl Caches {
    pub(super) fn new(allowance: Arc<Allowance>) -> Self {
        Self { entries: IndexMap::default(), allowance }
    }

    pub(super) fn get(&self, spec: &Spec) -> Option<&Arc<Cache>> {
        self.entries.get(spec).map(|entry| &entry.cache)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Cache>> {
        self.entries.values().map(|entry| &entry.cache)
    }

    /// The cache for `spec`, started if it is new. Each call needs a [`release`](Self::release).
    pub(super) fn acquire(&mut self, runner: &dyn Runner, spec: Spec) -> Arc<Cache> {
        let allowance = &self.allowance;
        let entry = self
            .entries
            .entry(spec)
            .or_insert_with_key(|spec| Entry::start(runner, spec, allowance));
        entry.users += 1;
        entry.linger = None;
        Arc::clone(&entry.cache)
    }

    /// With `may_linger`, a cache that has lost its last user waits a while for another.
    pub(super) fn release(&mut self, runner: &dyn Runner, cache: &Arc<Cache>, may_linger: bool) {
        let Some(entry) = self.entry(cache) else { return };
        entry.users -= 1;
        if entry.users > 0 {
            return;
        }
        let linger = runner.host().context.options.linger;
        if may_linger && entry.reflector.is_some() && !linger.is_zero() {
            entry.linger = Some(runner.evict_later(cache, linger));
        } else {
            self.evict_if_unused(cache);
        }
    }

    /// Whether the resource answered 404 before `round` began.
    pub(super) fn answers_404(&self, cache: &Cache, round: Option<u64>) -> bool {
        let awaited = self.entries.get(cache.spec()).and_then(|entry| entry.awaits_round);
        cache.spec().resource.is_some()
            && awaited.zip(round).is_some_and(|(own, round)| own <= round)
    }

    /// Tells the placeholders why they are not resolved.
    pub(super) fn judge_placeholders(&self, round: u64, outcome: Result<&Discovery, &Error>) {
        let placeholders =
            self.entries.values().filter(|entry| entry.cache.spec().resource.is_none());
        for Entry { cache, awaits_round, .. } in placeholders {
            let watch = &cache.spec().watch;
            match outcome {
                // This round has resolved it, so it is about to be released.
                Ok(discovery) if plan::resolve(watch, Some(discovery), None, false).is_some() => {}
                Ok(discovery) if awaits_round.is_none_or(|awaited| awaited <= round) => {
                    cache.refuse(discovery.explain(watch.resource()));
                }
                // What was last known of the resource stands through an outage, as objects do.
                Err(error) if !cache.status().is_not_served() => cache.fail(error.clone()),
                _ => {}
            }
        }
    }

    /// Lets the next judgement count for a placeholder that a round of discovery itself brought.
    pub(super) fn expedite(&mut self, placeholder: &Arc<Cache>) {
        self.await_round(placeholder, None);
    }

    /// Has each resource that discovery has just dropped asked again, in case the server left its
    /// watch open.
    pub(super) fn question_omitted(&self, before: &Discovery, now: &Discovery) {
        for (spec, entry) in &self.entries {
            let lists =
                |discovery: &Discovery| discovery.find(spec.watch.resource(), None).is_some();
            if entry.reflector.is_some() && !lists(now) && lists(before) {
                entry.renew.notify_one();
            }
        }
    }

    /// Sets the round of discovery that may say that the cache's resource is no longer served.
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

impl Entry {
    fn start(runner: &dyn Runner, spec: &Spec, allowance: &Arc<Allowance>) -> Self {
        let cache = Arc::new(Cache::new(spec.clone(), runner.host().signal.clone()));
        let renew = Arc::<Notify>::default();
        let (mut awaits_round, mut reflector) = (None, None);
        match (&spec.resource, spec.namespace().map_or(Ok(()), plan::check_namespace)) {
            (None, _) => awaits_round = Some(runner.resolve(&cache)),
            (Some(_), Err(error)) => cache.fail(error),
            (Some(resource), Ok(())) => {
                reflector = Some(runner.reflect(&cache, resource, allowance, &renew));
            }
        }
        Self { cache, users: 0, awaits_round, renew, reflector, linger: None }
    }
}
