//! Certificates, keys, and the rustls configuration made of them.

mod extensions;
pub(super) mod fault;
mod pem;
mod verifier;

use std::sync::Arc;

use rustls::{
    ClientConfig, InconsistentKeys,
    client::{Resumption, danger::ServerCertVerifier},
    crypto::{self, CryptoProvider},
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::sync::OnceCell;

pub(super) use self::pem::{Certificates, certificates, private_key, whole_certificates};
use self::verifier::Verifier;
use super::{blocking, invalid};
use crate::Error;

/// A TLS configuration, and a generation that rises each time that a transport's certificates
/// change.
#[derive(Clone)]
pub(super) struct Tls {
    pub(super) config: Arc<ClientConfig>,
    pub(super) generation: u64,
}

/// What a server's certificate is checked against.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Roots {
    System,
    Certificates(Certificates),
    Unchecked,
}

/// The system's certificate authorities. They are slow to load and large, so members share them.
#[derive(Debug, Default)]
pub(crate) struct SystemRoots(OnceCell<Arc<dyn ServerCertVerifier>>);

impl SystemRoots {
    async fn verifier(
        &self,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let load = || async {
            blocking(|| Self::load(provider)).await?.map_err(|fault| {
                invalid(format!(
                    "no certificate-authority is set, and the system's cannot be loaded: {fault}"
                ))
            })
        };
        self.0.get_or_try_init(load).await.cloned()
    }

    /// Like kubectl, this lets the operating system verify certificates only where it has a service
    /// for that.
    fn load(provider: Arc<CryptoProvider>) -> Result<Arc<dyn ServerCertVerifier>, String> {
        if cfg!(any(target_vendor = "apple", target_os = "android", windows)) {
            let system = rustls_platform_verifier::Verifier::new(provider);
            return Ok(Arc::new(system.map_err(|error| error.to_string())?));
        }
        let found = rustls_native_certs::load_native_certs();
        match Verifier::trusting(found.certs.into(), &provider) {
            Some(verifier) => Ok(Arc::new(verifier)),
            None => Err(found.errors.first().map_or("it has none".into(), ToString::to_string)),
        }
    }
}

/// The process's crypto provider. If the program has installed none, ours is installed, because
/// rustls panics when it has to choose between two.
fn provider() -> Result<Arc<CryptoProvider>, Error> {
    // The installation fails only if another provider has just been installed, and that one is then
    // used.
    #[cfg(feature = "aws-lc-rs")]
    if CryptoProvider::get_default().is_none() {
        let _ = crypto::aws_lc_rs::default_provider().install_default();
    }
    #[cfg(feature = "ring")]
    if CryptoProvider::get_default().is_none() {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange; the aws-lc-rs feature has it"
        )]
        let _ = crypto::ring::default_provider().install_default();
    }
    CryptoProvider::get_default().cloned().ok_or_else(|| {
        invalid("TLS needs a crypto provider: enable fleetwatch's `ring` or `aws-lc-rs` feature, or install one")
    })
}

pub(super) fn identity(
    chain: &Certificates,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, Error> {
    let key = provider()?.key_provider.load_private_key(key);
    let key = key.map_err(|_| invalid(fault::unusable_key()))?;
    let identity = CertifiedKey::new(chain.to_vec(), key);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(invalid("the client key does not belong to the client certificate"))
        }
        // rustls cannot parse the X.509 v1 certificates that `openssl x509 -req` makes, but it can
        // present them, and API servers accept them.
        _ => Ok(Arc::new(identity)),
    }
}

pub(super) async fn config(
    roots: &Roots,
    identity: Option<Arc<CertifiedKey>>,
    system: &SystemRoots,
) -> Result<Arc<ClientConfig>, Error> {
    let provider = provider()?;
    let verifier: Arc<dyn ServerCertVerifier> = match roots {
        Roots::System => system.verifier(provider.clone()).await?,
        Roots::Unchecked => Arc::new(Verifier::trusting_all(&provider)),
        Roots::Certificates(certificates) => {
            Arc::new(Verifier::trusting(certificates.clone(), &provider).ok_or_else(|| {
                invalid("certificate-authority holds no well-formed X.509 certificate")
            })?)
        }
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(format!("the crypto provider cannot be used: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    // Connections are rare and long, so a session cache would only cost memory in every member.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}
