//! When to ask an exec plugin or an OIDC provider for new credentials.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{exec, grant::Grant, oidc, plugin_limiter::PluginLimiter};
use crate::{
    Error,
    connect::{
        dial::DialSettings,
        profile::Provider,
        single_flight::{Outcome, SingleFlight},
    },
};

/// For how many seconds a failure or a refused grant is returned again instead of asking the
/// issuer. The index is the number of runs since a server last accepted a grant. Without these
/// pauses, every retry of every cache would start a process.
const PAUSES: [u64; 7] = [0, 0, 1, 2, 4, 8, 15];

/// The issuers in use. Contexts with the same plugin or the same OIDC login share one, so that
/// fifty of them do not run it fifty times, nor spend a single-use refresh token twice.
pub(in crate::connect) struct Issuers {
    known: Mutex<HashMap<Arc<Provider>, Weak<Issuer>>>,
    plugin_limiter: PluginLimiter,
    /// How long an exec plugin, or an OIDC refresh, may take.
    timeout: Duration,
    /// The runs are spawned among its tasks, which are the registry's. A run may serve several
    /// members, so stopping one of them must not end it.
    dial: DialSettings,
}

pub(super) struct Issuer {
    provider: Arc<Provider>,
    issuers: Arc<Issuers>,
    latest: SingleFlight<Arc<Grant>>,
    runs_unaccepted: AtomicUsize,
    state: Arc<IssuerState>,
}

/// What is remembered of an issuer from one run to the next.
#[derive(Default)]
struct IssuerState {
    plugin: exec::Record,
    session: oidc::Session,
}

impl Issuers {
    pub(in crate::connect) fn new(timeout: Duration, dial: DialSettings) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            known: Mutex::default(),
            plugin_limiter: PluginLimiter::new(cores.clamp(4, 16)),
            timeout,
            dial,
        }
    }

    pub(super) fn get(self: &Arc<Self>, provider: &Arc<Provider>) -> Arc<Issuer> {
        let mut issuers = self.known.lock();
        if let Some(issuer) = issuers.get(provider).and_then(Weak::upgrade) {
            return issuer;
        }
        let issuer = Arc::new(Issuer {
            provider: provider.clone(),
            issuers: self.clone(),
            latest: SingleFlight::default(),
            runs_unaccepted: AtomicUsize::new(0),
            state: Arc::default(),
        });
        issuers.insert(provider.clone(), Arc::downgrade(&issuer));
        issuer
    }
}

impl fmt::Debug for Issuers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Issuers").finish_non_exhaustive()
    }
}

impl Issuer {
    pub(super) async fn grant(&self) -> Result<Arc<Grant>, Error> {
        let start = |previous: Option<Arc<Grant>>| {
            self.runs_unaccepted.fetch_add(1, Relaxed);
            let (provider, issuers, state) =
                (self.provider.clone(), self.issuers.clone(), self.state.clone());
            async move {
                let Issuers { plugin_limiter, timeout, dial, .. } = &*issuers;
                match &*provider {
                    Provider::Exec(plugin) => {
                        exec::run(plugin, &state.plugin, plugin_limiter, *timeout).await
                    }
                    Provider::Oidc(login) => {
                        state.session.grant(login, previous.is_some(), *timeout, dial).await
                    }
                }
                .map(Arc::new)
            }
        };
        self.latest.get(&self.issuers.dial.tasks, |last| self.is_reusable(last), start).await
    }

    pub(super) fn accepted(&self, grant: &Grant) {
        // A grant that another server has refused does not reset the pauses. Otherwise a healthy
        // member would keep cutting short those of a member that is refused.
        if !grant.is_refused() {
            self.runs_unaccepted.store(0, Relaxed);
        }
    }

    fn is_reusable(&self, last: &Outcome<Arc<Grant>>) -> bool {
        let pause = PAUSES[self.runs_unaccepted.load(Relaxed).min(PAUSES.len() - 1)];
        let is_good =
            last.result.as_ref().is_ok_and(|grant| !grant.is_refused() && !grant.is_due());
        is_good || last.finished.elapsed() < Duration::from_secs(pause)
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        let mut issuers = self.issuers.known.lock();
        // A new issuer may already have taken the place.
        if issuers.get(&self.provider).is_some_and(|issuer| issuer.strong_count() == 0) {
            issuers.remove(&self.provider);
        }
    }
}
