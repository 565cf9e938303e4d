//! The replicas' certificate, kept in a Secret of the hub.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::SERVER_NAME;
use crate::{
    pem,
    remote::{self, Remote},
};

const KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// The authority's certificate, the replicas' own, and its key, in PEM.
pub(crate) struct Credentials([Vec<u8>; 3]);

impl Credentials {
    /// Reads the Secret, which the first replica to find it empty fills. One that is missing is created.
    pub(crate) async fn obtain(hub: &Remote, namespace: &str, name: &str) -> Result<Self> {
        loop {
            let Some(mut secret) = hub.get::<Secret>(Some(namespace), name).await? else {
                let mut empty = Secret::default();
                (empty.metadata.namespace, empty.metadata.name) =
                    (Some(namespace.into()), Some(name.into()));
                let advice = || {
                    format!("create it with: kubectl -n {namespace} create secret generic {name}")
                };
                remote::unless(409, hub.create(&empty).await).with_context(advice)?;
                continue;
            };
            let data = secret.data.get_or_insert_default();
            let stored =
                KEYS.map(|key| data.get(key).map(|value| value.0.clone()).unwrap_or_default());
            if stored.iter().any(|value| !value.is_empty()) {
                return Ok(Self(stored));
            }
            let new = Self::generate()?;
            data.extend(KEYS.map(str::to_owned).into_iter().zip(new.0.clone().map(ByteString)));
            // A conflict means that another replica was first, and its certificate stands.
            if remote::unless(409, hub.replace(&secret).await)?.is_some() {
                return Ok(new);
            }
        }
    }

    /// The authority's key is thrown away. The certificates keep rcgen's dates, which never run out.
    fn generate() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "fleetwatch-peers-ca");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (mut own, key) =
            (CertificateParams::new([SERVER_NAME.to_owned()])?, KeyPair::generate()?);
        own.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        own.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(Self(
            [authority.pem(), own.signed_by(&key, &authority)?.pem(), key.serialize_pem()]
                .map(String::into_bytes),
        ))
    }

    /// It completes a handshake only with a client that has a certificate from the same authority.
    pub(crate) fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let Self([ca, chain, key]) = self;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            pem::certificates(ca).context("ca.crt holds no certificate in PEM")?,
        );
        let chain = pem::certificates(chain).context("tls.crt holds no certificate in PEM")?;
        // The parser's own errors can quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| anyhow!("tls.key is not an unencrypted key in PEM"))?;
        let provider = crate::tls_provider()?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
                .build()?;
        let mut config = ServerConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config.into())
    }

    /// As a kubeconfig has them.
    pub(super) fn encoded(&self) -> [String; 3] {
        self.0.each_ref().map(|pem| BASE64_STANDARD.encode(pem))
    }
}
