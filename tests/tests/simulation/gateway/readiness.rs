//! What a gateway may keep waiting at its start, and for how long.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetwatch::{CacheId, CacheState, Event, Informer};
use fleetwatch_gateway::Gateway;
use futures::{FutureExt, StreamExt};
use http::{Request, header};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::client::TOKEN;

pub(super) const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// Follows the caches as the gateway does, to know when it has to have opened.
pub(super) struct Readiness {
    syncs: Arc<Mutex<Syncs>>,
    _task: AbortOnDropHandle<()>,
}

struct Syncs {
    latest: Instant,
    /// The member of each cache that is synced, and since when it is.
    synced: HashMap<CacheId, (String, Instant)>,
}

impl Readiness {
    pub(super) fn start(informer: &Informer) -> Self {
        let syncs = Arc::new(Mutex::new(Syncs { latest: Instant::now(), synced: HashMap::new() }));
        let (mut events, noted) = (informer.events(), Arc::clone(&syncs));
        let task = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                let (Syncs { latest, synced }, now) = (&mut *noted.lock(), Instant::now());
                match event {
                    Event::State(cache) if cache.state().has_data() => {
                        *latest = now;
                        if cache.state() == CacheState::Synced {
                            synced
                                .entry(cache.id().clone())
                                .or_insert((cache.cluster().into(), now));
                        }
                    }
                    Event::State(cache) | Event::Detached(cache) => drop(synced.remove(cache.id())),
                    _ => {}
                }
            }
        });
        Self { syncs, _task: AbortOnDropHandle::new(task) }
    }

    /// No member keeps another's view closed, nor the fleet's for longer than the timeout.
    pub(super) fn check(&self, gateway: &Gateway, informer: &Informer) {
        let Syncs { latest, synced } = &*self.syncs.lock();
        let is_overdue = latest.elapsed() > READY_TIMEOUT + Duration::from_millis(2);
        assert!(gateway.is_ready() || !is_overdue, "the gateway waits without progress");
        // A cache that is detached has left the report before its subscribers hear of that.
        for cache in informer.report().caches() {
            let Some((member, since)) = synced.get(cache.id()) else { continue };
            if cache.state() == CacheState::Synced && !since.elapsed().is_zero() {
                let request = Request::get(format!("/clusters/{member}/readyz"));
                let request = request.header(header::AUTHORIZATION, format!("Bearer {TOKEN}"));
                let answer = gateway.clone().oneshot(request.body(String::new()).unwrap());
                let Ok(answer) = tokio::task::unconstrained(answer).now_or_never().unwrap();
                assert_eq!(answer.status(), 200, "{member} has synced, but its view is closed");
            }
        }
    }
}
