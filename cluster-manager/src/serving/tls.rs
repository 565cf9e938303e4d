//! The gateway's certificate, and its replacement when its files change.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{task::spawn_blocking, time::sleep};

use crate::pem;

/// Change notifications would miss the links that the kubelet swaps further up the path.
const POLL: Duration = Duration::from_secs(1);

/// A certificate chain with its key, and what clients need to trust it.
#[derive(Clone, Debug)]
pub(super) struct Identity {
    certified: Arc<CertifiedKey>,
    /// In PEM.
    pub(super) ca: String,
}

#[derive(Clone, Debug)]
pub(super) struct Files {
    pub(super) chain: PathBuf,
    pub(super) key: PathBuf,
    pub(super) ca: Option<PathBuf>,
}

/// The identity that new connections get. Open ones keep theirs.
#[derive(Debug)]
pub(super) struct Certificate(RwLock<Identity>);

impl Identity {
    pub(super) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        ca: String,
    ) -> Result<Self> {
        Ok(Self {
            certified: Arc::new(CertifiedKey::from_der(chain, key, crate::tls_provider()?)?),
            ca,
        })
    }
}

impl Files {
    /// This blocks.
    pub(super) fn load(&self) -> Result<Identity> {
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let chain = certificates("--tls-cert", &self.chain)?;
        // The parser's own errors can quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read("--tls-key", &self.key)?)
            .map_err(|_| anyhow!("--tls-key {key_file} holds no unencrypted key in PEM"))?;
        let ca = match &self.ca {
            Some(file) => certificates("--tls-ca", file)?.iter().map(pem::encode).collect(),
            None => chain.last().map(pem::encode).unwrap_or_default(),
        };
        Identity::new(chain, key, ca).with_context(|| {
            format!("--tls-cert {chain_file} and --tls-key {key_file} do not work together")
        })
    }
}

impl Certificate {
    pub(super) fn new(identity: Identity) -> Self {
        Self(RwLock::new(identity))
    }

    pub(super) fn server_config(self: &Arc<Self>) -> Result<Arc<ServerConfig>> {
        let mut config = ServerConfig::builder_with_provider(Arc::clone(crate::tls_provider()?))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }

    /// Takes in each change to `files`, and hands a new CA to `publish`.
    pub(super) async fn follow(&self, files: Option<Files>, publish: impl Fn(&str) -> Result<()>) {
        let Some(files) = files else { return };
        let mut failures = 0_u64;
        loop {
            sleep(POLL).await;
            let files = files.clone();
            let Ok(loaded) = spawn_blocking(move || files.load()).await else { return };
            match loaded {
                Ok(identity) => {
                    failures = 0;
                    self.adopt(identity, &publish);
                }
                // The first failure may be a glimpse of the files between their two writes.
                Err(error) if failures == 1 => {
                    failures += 1;
                    tracing::warn!(
                        error = format!("{error:#}"),
                        "keeping the last good certificate"
                    );
                }
                Err(_) => failures += 1,
            }
        }
    }

    fn adopt(&self, new: Identity, publish: impl Fn(&str) -> Result<()>) {
        let old = std::mem::replace(&mut *self.0.write(), new.clone());
        if new.ca != old.ca
            && let Err(error) = publish(&new.ca)
        {
            tracing::warn!(error = format!("{error:#}"), "the kubeconfig lacks the new CA");
        }
        if new.certified.cert != old.certified.cert {
            tracing::info!("serving a new certificate");
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.read().certified))
    }
}

fn read(flag: &str, file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {flag} {}", file.display()))
}

fn certificates(flag: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = pem::certificates(&read(flag, file)?);
    parsed.with_context(|| format!("{flag} {} holds no whole certificate in PEM", file.display()))
}
