//! What to present to a server at this moment.

mod exec;
mod export;
mod files;
mod grant;
mod issuer;
mod kuberc;
mod oidc;
mod plugin_limiter;
mod process;

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) use self::issuer::Issuers;
use self::{files::Loaded, grant::Grant, issuer::Issuer};
use super::{
    blocking,
    dial::Route,
    profile::Profile,
    single_flight::SingleFlight,
    tls::{self, Roots, SystemRoots, Tls},
};
use crate::{Error, context::Tasks};

/// Files are read again when a request finds them this old. Reading, unlike watching, follows
/// every way of replacing a file, and costs an idle member nothing.
const FILE_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Credentials {
    profile: Arc<Profile>,
    needs_tls: bool,
    system_roots: Arc<SystemRoots>,
    tasks: Tasks,
    files: SingleFlight<Arc<Loaded>>,
    issuer: Option<Arc<Issuer>>,
    /// The grant that this member's server last accepted. Members may share an issuer, and this
    /// member keeps using the grant until it is due for renewal. So another member's server, by
    /// refusing it, cannot make this one wait for the plugin or fail with it.
    last_good_grant: Mutex<Option<Arc<Grant>>>,
    tls: Mutex<Option<(TlsInputs, Tls)>>,
    /// The token file's last content that the server accepted. Half a token looks like a whole
    /// one, so only the server can tell that the file is not finished.
    last_good_token: Mutex<Option<HeaderValue>>,
}

/// What a TLS configuration was made of: the roots and the client's certificate chain.
type TlsInputs = (Roots, Option<Vec<rustls::pki_types::CertificateDer<'static>>>);

/// The credentials of one request.
pub(super) struct Presented {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) tls: Option<Tls>,
    grant: Option<Arc<Grant>>,
}

impl Credentials {
    pub(super) fn new(profile: &Arc<Profile>, route: &Route, issuers: &Arc<Issuers>) -> Self {
        Self {
            profile: profile.clone(),
            needs_tls: route.needs_tls(),
            system_roots: route.settings.system_roots.clone(),
            tasks: route.settings.tasks.clone(),
            files: SingleFlight::default(),
            issuer: profile.login.provider.as_ref().map(|provider| issuers.get(provider)),
            last_good_grant: Mutex::default(),
            tls: Mutex::default(),
            last_good_token: Mutex::default(),
        }
    }

    pub(super) async fn current(&self) -> Result<Presented, Error> {
        self.present(FILE_LIFETIME).await
    }

    /// Other credentials to try after a refusal, if there are any.
    pub(super) async fn instead_of(&self, refused: &Presented) -> Result<Option<Presented>, Error> {
        let fresh = self.present(Duration::ZERO).await?;
        let generation = |presented: &Presented| presented.tls.as_ref().map(|tls| tls.generation);
        if fresh.authorization != refused.authorization || generation(&fresh) != generation(refused)
        {
            return Ok(Some(fresh));
        }
        let last_good = self.last_good_token.lock().clone();
        Ok(last_good.map(|token| Presented { authorization: Some(token), ..fresh }))
    }

    pub(super) fn accepted(&self, presented: &Presented) {
        if let (Some(issuer), Some(grant)) = (&self.issuer, &presented.grant) {
            issuer.accepted(grant);
            *self.last_good_grant.lock() = Some(grant.clone());
        }
        if self.profile.login.token_file.is_some() {
            self.last_good_token.lock().clone_from(&presented.authorization);
        }
    }

    pub(super) fn refused(&self, presented: &Presented) {
        if let Some(grant) = &presented.grant {
            grant.refuse();
            self.last_good_grant.lock().take_if(|good| Arc::ptr_eq(good, grant));
        }
        self.last_good_token
            .lock()
            .take_if(|token| Some(&*token) == presented.authorization.as_ref());
    }

    async fn present(&self, file_lifetime: Duration) -> Result<Presented, Error> {
        if !self.needs_tls {
            return Ok(Presented {
                authorization: self.profile.login.authorization.clone(),
                tls: None,
                grant: None,
            });
        }
        let loaded = self.load(file_lifetime).await?;
        let last_good = self.last_good_grant.lock().clone().filter(|grant| !grant.is_due());
        let grant = match (last_good, &self.issuer) {
            (None, Some(issuer)) => Some(issuer.grant().await?),
            (last_good, _) => last_good,
        };
        let granted = grant.as_deref();
        let authorization =
            granted.and_then(|grant| grant.authorization.clone()).or(loaded.authorization.clone());
        let identity = granted.and_then(|grant| grant.identity.clone()).or(loaded.identity.clone());

        let ingredients =
            (loaded.roots.clone(), identity.as_ref().map(|identity| identity.cert.clone()));
        let unchanged = |made: &Option<(TlsInputs, Tls)>| {
            made.as_ref().filter(|(old, _)| *old == ingredients).map(|(_, tls)| tls.clone())
        };
        if let Some(tls) = unchanged(&self.tls.lock()) {
            return Ok(Presented { authorization, tls: Some(tls), grant });
        }
        let config = tls::config(&loaded.roots, identity, &self.system_roots).await?;
        let mut made = self.tls.lock();
        // Requests that start together must get the same generation of the TLS configuration, or
        // each would open a connection of its own.
        let tls = unchanged(&made).unwrap_or_else(|| Tls {
            config,
            generation: made.as_ref().map_or(0, |(_, tls)| tls.generation + 1),
        });
        *made = Some((ingredients, tls.clone()));
        Ok(Presented { authorization, tls: Some(tls), grant })
    }

    async fn load(&self, lifetime: Duration) -> Result<Arc<Loaded>, Error> {
        let (now, can_change) = (Instant::now(), files::are_named_by(&self.profile));
        let start = |previous: Option<Arc<Loaded>>| {
            let profile = self.profile.clone();
            async move {
                blocking(move || files::load(&profile, previous.as_deref()).map(Arc::new)).await?
            }
        };
        self.files
            .get(
                &self.tasks,
                |last| last.result.is_ok() && (!can_change || now < last.started + lifetime),
                start,
            )
            .await
    }
}
