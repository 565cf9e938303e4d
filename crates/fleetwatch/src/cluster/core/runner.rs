//! The tasks behind a member's caches, and what they need of the member.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use kube::client::Body;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::Core;
use crate::{
    Discovery, Error, Reason, ResourceInfo,
    cluster::{caches::Runner, link::Epoch},
    connect::{ResponseBody, refusal::GRANT_THE_RIGHT},
    informer::{Allowance, Cache, Host, Interruption, Reflector, Upstream},
};

impl Runner for Arc<Core> {
    fn host(&self) -> &Host {
        &self.host
    }

    fn resolve(&self, placeholder: &Cache) -> u64 {
        let round = self.rounds.ask();
        self.link.failure().into_iter().for_each(|error| placeholder.fail(error));
        round
    }

    fn reflect(
        &self,
        cache: &Arc<Cache>,
        resource: &ResourceInfo,
        allowance: &Arc<Allowance>,
        renew: &Arc<Notify>,
    ) -> AbortOnDropHandle<()> {
        let upstream = Supply {
            core: Arc::clone(self),
            epoch: self.link.epoch(),
            cache: Arc::clone(cache),
            renew: Arc::clone(renew),
        };
        let reflector =
            Reflector::new(upstream, cache.clone(), resource.clone(), allowance.clone());
        AbortOnDropHandle::new(self.host.tasks.spawn(reflector.run()))
    }

    fn evict_later(&self, cache: &Arc<Cache>, delay: Duration) -> AbortOnDropHandle<()> {
        let (core, cache) = (Arc::clone(self), Arc::clone(cache));
        AbortOnDropHandle::new(self.host.tasks.spawn(async move {
            sleep(delay).await;
            core.state.lock().caches.evict_if_unused(&cache);
        }))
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
        self.core.state.lock().caches.await_round(&self.cache, round);
    }
}

impl Upstream for Supply {
    async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        self.core.link.send(self.epoch, request).await
    }

    async fn ready(&self, failed: impl FnMut(&Error) + Send) {
        self.core.link.ready(self.epoch, failed).await;
        // The server may have been upgraded since its version was saved.
        let is_saved = self.core.state.lock().discovery.as_ref().is_some_and(Discovery::is_saved);
        if is_saved {
            let answered = self.core.rounds.answered(self.core.rounds.ask());
            let _ = timeout(self.core.host.context.options.ping_timeout / 4, answered).await;
        }
    }

    fn identity(&self) -> String {
        self.core.identity(&self.core.state.lock())
    }

    fn minor_version(&self) -> Option<u32> {
        self.core.state.lock().discovery.as_ref().filter(|own| !own.is_saved())?.minor_version()
    }

    fn moves(&self) -> u64 {
        self.core.link.moves()
    }

    fn is_http1(&self) -> bool {
        self.core.link.is_http1()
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

    async fn failing(&self, error: Error) -> Error {
        match error.reason() {
            Reason::NotServed => {
                let round = self.core.rounds.ask();
                self.await_round(Some(round));
                // Discovery may hang, and the cache must not pass for synced meanwhile.
                let patience = self.core.host.context.options.ping_timeout / 4;
                let _ = timeout(patience, self.core.rounds.answered(round)).await;
            }
            Reason::Forbidden if !self.cache.state().has_data() || self.cache.is_restored() => {
                self.core.deny(self.cache.spec())
            }
            _ => {}
        }
        let ended = !self.core.state.lock().caches.contains(&self.cache);
        if ended {
            // The member has ended this reflector, and has had the last word on its cache.
            return std::future::pending().await;
        }
        let advice = self.core.state.lock().member.forbidden_advice.clone();
        match advice.zip(error.message().strip_suffix(GRANT_THE_RIGHT)) {
            Some((advice, refusal)) => Error::new(error.reason(), format!("{refusal}; {advice}")),
            None => error,
        }
    }

    fn settled(&self, listed: bool) {
        if listed {
            self.await_round(None);
        }
        self.core.finish_moves();
    }
}
