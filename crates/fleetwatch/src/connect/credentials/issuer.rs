//! When to ask an exec plugin or an OIDC provider for new credentials.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use super::{exec, oidc, turns::Turns};
use crate::{
    Error,
    connect::{
        Settings,
        flight::{Flight, Outcome},
        profile::Provider,
    },
    context::Tasks,
};

/// Credentials are renewed this long before they expire, so that none expires on its way.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// The seconds for which a failure or a refused grant stands, by the runs since a server last
/// accepted one. Otherwise every retry of every cache would start a process.
const PAUSES: [u64; 7] = [0, 0, 1, 2, 4, 8, 15];

/// The issuers in use. Contexts with the same plugin or the same OIDC login share one, so that
/// fifty of them do not run it fifty times, nor spend a single-use refresh token twice.
pub(crate) struct Issuers {
    known: Mutex<HashMap<Arc<Provider>, Weak<Issuer>>>,
    pub(super) turns: Turns,
    /// Owns the runs, which no single member may end.
    tasks: Tasks,
}

pub(super) struct Issuer {
    provider: Arc<Provider>,
    settings: Settings,
    latest: Flight<Arc<Grant>>,
    runs_unaccepted: AtomicUsize,
    history: Arc<History>,
}

/// What one run leaves for the next.
#[derive(Default)]
struct History {
    plugin: exec::Record,
    session: oidc::Session,
}

/// Credentials that were issued.
pub(super) struct Grant {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    /// By the wall clock, which goes on while a laptop sleeps.
    renew_at: Option<Timestamp>,
    refused: AtomicBool,
}

impl Issuers {
    pub(crate) fn new(tasks: &Tasks) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            known: Mutex::default(),
            turns: Turns::new(cores.clamp(4, 16)),
            tasks: tasks.clone(),
        }
    }

    pub(super) fn get(&self, provider: &Arc<Provider>, settings: &Settings) -> Arc<Issuer> {
        let mut issuers = self.known.lock();
        if let Some(issuer) = issuers.get(provider).and_then(Weak::upgrade) {
            return issuer;
        }
        let issuer = Arc::new(Issuer {
            provider: provider.clone(),
            settings: settings.owned_by(&self.tasks),
            latest: Flight::default(),
            runs_unaccepted: AtomicUsize::new(0),
            history: Arc::default(),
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
            let (provider, settings, history) =
                (self.provider.clone(), self.settings.clone(), self.history.clone());
            async move {
                match &*provider {
                    Provider::Exec(plugin) => exec::run(plugin, &history.plugin, &settings).await,
                    Provider::Oidc(login) => {
                        history.session.grant(login, previous.is_some(), &settings).await
                    }
                }
                .map(Arc::new)
            }
        };
        self.latest.get(&self.settings.tasks, |last| self.stands(last), start).await
    }

    pub(super) fn accepted(&self, grant: &Grant) {
        // Otherwise a healthy member would keep cutting short the pauses of one that is refused.
        if !grant.refused.load(Relaxed) {
            self.runs_unaccepted.store(0, Relaxed);
        }
    }

    fn stands(&self, last: &Outcome<Arc<Grant>>) -> bool {
        let pause = PAUSES[self.runs_unaccepted.load(Relaxed).min(PAUSES.len() - 1)];
        let is_good =
            last.result.as_ref().is_ok_and(|grant| !grant.refused.load(Relaxed) && !grant.is_due());
        is_good || last.finished.elapsed() < Duration::from_secs(pause)
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        let mut issuers = self.settings.issuers.known.lock();
        // A new issuer may already have taken the place.
        if issuers.get(&self.provider).is_some_and(|issuer| issuer.strong_count() == 0) {
            issuers.remove(&self.provider);
        }
    }
}

impl Grant {
    pub(super) fn new(
        authorization: Option<HeaderValue>,
        identity: Option<Arc<CertifiedKey>>,
        expiry: Option<Timestamp>,
    ) -> Self {
        let renew_at = expiry.map(|expiry| {
            let margin = (expiry.duration_since(Timestamp::now()) / 2)
                .clamp(SignedDuration::ZERO, RENEWAL_MARGIN);
            expiry.checked_sub(margin).unwrap_or(expiry)
        });
        Self { authorization, identity, renew_at, refused: AtomicBool::new(false) }
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Timestamp::now())
    }

    pub(super) fn refuse(&self) {
        self.refused.store(true, Relaxed);
    }
}
