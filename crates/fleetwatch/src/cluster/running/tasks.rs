//! The tasks that fill and evict a member's caches, and what a reflector needs from its member.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use kube::client::Body;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::RunningMember;
use crate::{
    Discovery, Error, Reason,
    cluster::{cache_pool::NewCache, transport::Epoch},
    connect::{ResponseBody, refusal::GRANT_THE_RIGHT},
    informer::{Cache, Interruption, Reflector, Upstream},
};

impl RunningMember {
    pub(super) fn spawn_reflector(self: &Arc<Self>, new: NewCache) -> AbortOnDropHandle<()> {
        let NewCache { cache, resource, member_context, renew } = new;
        let upstream = MemberUpstream {
            running: Arc::clone(self),
            epoch: self.transport.epoch(),
            cache: Arc::clone(&cache),
            renew,
        };
        let reflector = Reflector::new(upstream, cache, resource, member_context);
        AbortOnDropHandle::new(self.host.tasks.spawn(reflector.run()))
    }

    /// Evicts `cache` after `delay`, unless it has a user by then.
    pub(super) fn spawn_eviction(
        self: &Arc<Self>,
        cache: &Arc<Cache>,
        delay: Duration,
    ) -> AbortOnDropHandle<()> {
        let (running, cache) = (Arc::clone(self), Arc::clone(cache));
        AbortOnDropHandle::new(self.host.tasks.spawn(async move {
            sleep(delay).await;
            running.state.lock().caches.evict_if_unused(&cache);
        }))
    }
}

/// The member, as one reflector sees it.
struct MemberUpstream {
    running: Arc<RunningMember>,
    epoch: Epoch,
    cache: Arc<Cache>,
    renew: Arc<Notify>,
}

impl MemberUpstream {
    fn await_round(&self, round: Option<u64>) {
        self.running.state.lock().caches.await_round(&self.cache, round);
    }

    /// Waits for a round of discovery, but only briefly. Discovery may hang, and the reflector must
    /// not be held up for long while its cache still says that it is synced.
    async fn wait_for_discovery(&self, round: u64) {
        let limit = self.running.host.context.options.ping_timeout / 4;
        let _ = timeout(limit, self.running.rounds.answered(round)).await;
    }
}

impl Upstream for MemberUpstream {
    async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        self.running.transport.send(self.epoch, request).await
    }

    async fn ready(&self, failed: impl FnMut(&Error) + Send) {
        self.running.transport.ready(self.epoch, failed).await;
        // The server may have been upgraded since its version was saved. That version decides how
        // protobuf is converted, so it is read again first.
        let is_saved =
            self.running.state.lock().discovery.as_ref().is_some_and(Discovery::is_saved);
        if is_saved {
            self.wait_for_discovery(self.running.rounds.ask()).await;
        }
    }

    fn identity(&self) -> String {
        self.running.identity(&self.running.state.lock())
    }

    fn minor_version(&self) -> Option<u32> {
        self.running.state.lock().discovery.as_ref().filter(|own| !own.is_saved())?.minor_version()
    }

    fn address_changes(&self) -> u64 {
        self.running.transport.address_changes()
    }

    fn is_http1(&self) -> bool {
        self.running.transport.is_http1()
    }

    fn request_probe(&self) {
        self.running.transport.request_probe();
    }

    fn interruption(&self) -> BoxFuture<'static, Interruption> {
        let (of_transport, renew) =
            (self.running.transport.interruption(), Arc::clone(&self.renew));
        async move {
            tokio::select! {
                biased;
                interruption = of_transport => interruption,
                () = renew.notified() => Interruption::Renew,
            }
        }
        .boxed()
    }

    async fn handle_failure(&self, error: Error) -> Error {
        match error.reason() {
            Reason::NotServed => {
                let round = self.running.rounds.ask();
                self.await_round(Some(round));
                self.wait_for_discovery(round).await;
            }
            Reason::Forbidden if !self.cache.state().has_data() || self.cache.is_restored() => {
                self.running.fall_back_to_namespace(self.cache.spec())
            }
            _ => {}
        }
        let ended = !self.running.state.lock().caches.contains(&self.cache);
        if ended {
            // The cache has left the pool, so this task is about to be aborted. It must not
            // overwrite the status that the member has given the cache.
            return std::future::pending().await;
        }
        let advice = self.running.state.lock().member.forbidden_advice.clone();
        match advice.zip(error.message().strip_suffix(GRANT_THE_RIGHT)) {
            Some((advice, refusal)) => Error::new(error.reason(), format!("{refusal}; {advice}")),
            None => error,
        }
    }

    fn settled(&self, listed: bool) {
        if listed {
            self.await_round(None);
        }
        self.running.finish_moves();
    }
}
