//! The caches of one member, each shared by the watches that resolve to it.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use indexmap::IndexMap;
use kube::client::Body;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Core, Discovery, link::Epoch, plan};
use crate::{
    Error, Reason,
    connect::ResponseBody,
    event::Spec,
    informer::{Allowance, Cache, Interruption, Reflector, Upstream},
};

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

    /// The cache for `spec`, started if it is new. Each call needs a [`release`](Self::release).
    pub(super) fn acquire(&mut self, core: &Arc<Core>, spec: Spec) -> Arc<Cache> {
        let allowance = &self.allowance;
        let entry =
            self.entries.entry(spec).or_insert_with_key(|spec| Entry::start(core, spec, allowance));
        entry.users += 1;
        entry.linger = None;
        Arc::clone(&entry.cache)
    }

    /// With `may_linger`, a cache that has lost its last user waits a while for another.
    pub(super) fn release(&mut self, core: &Arc<Core>, cache: &Arc<Cache>, may_linger: bool) {
        let Some(entry) = self.entry(cache) else { return };
        entry.users -= 1;
        if entry.users > 0 {
            return;
        }
        let linger = core.host.context.options.linger;
        if may_linger && entry.reflector.is_some() && !linger.is_zero() {
            let (owner, cache) = (Arc::clone(core), Arc::clone(cache));
            entry.linger = Some(AbortOnDropHandle::new(core.host.tasks.spawn(async move {
                sleep(linger).await;
                owner.state.lock().caches.evict_if_unused(&cache);
            })));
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
        if let Some(entry) = self.entry(placeholder) {
            entry.awaits_round = None;
        }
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

    fn evict_if_unused(&mut self, cache: &Arc<Cache>) {
        if self.entry(cache).is_some_and(|entry| entry.users == 0) {
            self.entries.swap_remove(cache.spec());
        }
    }

    fn entry(&mut self, cache: &Arc<Cache>) -> Option<&mut Entry> {
        self.entries.get_mut(cache.spec()).filter(|entry| Arc::ptr_eq(&entry.cache, cache))
    }
}

impl Entry {
    fn start(core: &Arc<Core>, spec: &Spec, allowance: &Arc<Allowance>) -> Self {
        let cache = Arc::new(Cache::new(spec.clone(), core.host.signal.clone()));
        let renew = Arc::<Notify>::default();
        let (mut awaits_round, mut reflector) = (None, None);
        match (&spec.resource, spec.namespace().map_or(Ok(()), plan::check_namespace)) {
            (None, _) => {
                awaits_round = Some(core.rounds.ask());
                core.link.failure().into_iter().for_each(|error| cache.fail(error));
            }
            (Some(_), Err(error)) => cache.fail(error),
            (Some(resource), Ok(())) => {
                let upstream = Supply {
                    core: Arc::clone(core),
                    epoch: core.link.epoch(),
                    cache: Arc::clone(&cache),
                    renew: Arc::clone(&renew),
                };
                let task =
                    Reflector::new(upstream, cache.clone(), resource.clone(), allowance.clone());
                reflector = Some(AbortOnDropHandle::new(core.host.tasks.spawn(task.run())));
            }
        }
        Self { cache, users: 0, awaits_round, renew, reflector, linger: None }
    }
}

/// The member, as one reflector sees it.
struct Supply {
    core: Arc<Core>,
    epoch: Epoch,
    cache: Arc<Cache>,
    renew: Arc<Notify>,
}

impl Supply {
    fn await_round(&self, round: Option<u64>) {
        if let Some(entry) = self.core.state.lock().caches.entry(&self.cache) {
            entry.awaits_round = round;
        }
    }
}

impl Upstream for Supply {
    async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        self.core.link.send(self.epoch, request).await
    }

    async fn ready(&self, failed: impl FnMut(&Error) + Send) {
        self.core.link.ready(self.epoch, failed).await;
    }

    fn moves(&self) -> u64 {
        self.core.link.moves()
    }

    fn doubt(&self) {
        self.core.link.doubt();
    }

    fn interruption(&self) -> BoxFuture<'static, Interruption> {
        let (of_link, renew) = (self.core.link.interruption(), Arc::clone(&self.renew));
        async move {
            tokio::select! {
                biased;
                interruption = of_link => interruption,
                () = renew.notified() => Interruption::Renew,
            }
        }
        .boxed()
    }

    async fn failing(&self, error: &Error) {
        match error.reason() {
            Reason::NotServed => {
                let round = self.core.rounds.ask();
                self.await_round(Some(round));
                // Discovery may hang, and the cache must not pass for synced meanwhile.
                let patience = self.core.host.context.options.ping_timeout / 4;
                let _ = tokio::time::timeout(patience, self.core.rounds.answered(round)).await;
            }
            Reason::Forbidden if !self.cache.state().has_data() => {
                self.core.deny(self.cache.spec())
            }
            _ => {}
        }
        let ended = self.core.state.lock().caches.entry(&self.cache).is_none();
        if ended {
            // The member has ended this reflector, and has had the last word on its cache.
            std::future::pending().await
        }
    }

    fn settled(&self, listed: bool) {
        if listed {
            self.await_round(None);
        }
        self.core.finish_moves();
    }
}
