//! Certificates, keys, and the rustls configuration made of them.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::sync::OnceCell;

use super::{blocking, invalid};
use crate::Error;

pub(super) type Certificates = Arc<[CertificateDer<'static>]>;

/// A configuration, and its place among those that one transport has had.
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
pub(crate) struct SystemRoots(OnceCell<Arc<rustls_platform_verifier::Verifier>>);

impl SystemRoots {
    async fn verifier(
        &self,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let load = || async {
            blocking(|| rustls_platform_verifier::Verifier::new(provider)).await?.map(Arc::new).map_err(|error| {
                invalid(format!("no certificate-authority is set, and the system's cannot be loaded: {error}"))
            })
        };
        Ok(self.0.get_or_try_init(load).await?.clone())
    }
}

/// The process's crypto provider. If the program has installed none, ours is installed, because
/// rustls panics when it has to choose between two.
fn provider() -> Result<Arc<CryptoProvider>, Error> {
    // An installation fails only if another came first, which is what should happen.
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

pub(super) fn certificates(pem: &[u8]) -> Result<Certificates, &'static str> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Certificates, _>>() {
        Ok(certificates) if certificates.is_empty() => Err("holds no PEM certificate"),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err("holds a PEM certificate that is cut short or malformed"),
    }
}

pub(super) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| "holds no complete, unencrypted PEM private key")
}

pub(super) fn identity(
    chain: &Certificates,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, Error> {
    let key = provider()?.key_provider.load_private_key(key).map_err(|_| {
        invalid("the client key is not one of RSA with 2048 bits or more, ECDSA P-256 or P-384, and Ed25519")
    })?;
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
    let algorithms = provider.signature_verification_algorithms;
    let verifier: Arc<dyn ServerCertVerifier> = match roots {
        Roots::System => system.verifier(provider.clone()).await?,
        Roots::Unchecked => Arc::new(Verifier { authority: None, algorithms }),
        Roots::Certificates(certificates) => {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(certificates.iter().cloned());
            let chains =
                WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider.clone())
                    .build()
                    .map_err(|_| {
                        invalid("certificate-authority holds no well-formed X.509 certificate")
                    })?;
            Arc::new(Verifier { authority: Some((chains, certificates.clone())), algorithms })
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

/// Checks a server against a kubeconfig's authority, or not at all for `insecure-skip-tls-verify`.
#[derive(Debug)]
struct Verifier {
    authority: Option<(Arc<WebPkiServerVerifier>, Certificates)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((chains, listed)) = &self.authority else {
            return Ok(ServerCertVerified::assertion());
        };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // kubectl trusts a certificate that is itself listed, where webpki wants it to have an
            // issuer and not to be a CA. webpki has checked the dates before it finds either fault.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::Other(_),
            )) if listed.iter().any(|listed| listed == certificate) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
