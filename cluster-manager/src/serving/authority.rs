//! The CA that signs the gateway's certificate when the user gives none.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;

use super::tls::Identity;
use crate::private_file;

/// The first line of a saved authority. A file without it is someone else's.
const MARK: &str = "The private CA of a Fleetwatch gateway. Do not share this file.\n";
const KEY_START: &str = "-----BEGIN PRIVATE KEY-----";

/// Its certificates keep rcgen's dates, which never run out: nothing would be there to renew them.
pub(super) struct Authority {
    pub(super) certificate: String,
    pub(super) key: KeyPair,
}

impl Authority {
    pub(super) fn generate() -> Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params().self_signed(&key)?.pem(), key })
    }

    /// The authority that is kept beside a kubeconfig, so that copies of that outlast a restart.
    ///
    /// It is not in the kubeconfig itself, or whoever got a copy could pose as the gateway.
    pub(super) fn beside(kubeconfig: &Path) -> Result<Self> {
        let path = kubeconfig.with_added_extension("ca-key.pem");
        let file = path.display();
        if let Some(found) = private_file::read(&path)? {
            let saved = found.text.strip_prefix(MARK).with_context(|| {
                format!("{file} was not written by cluster-manager; move it, or choose another --write-kubeconfig")
            })?;
            if found.is_private {
                return Self::parse(saved)
                    .with_context(|| format!("{file} is damaged; delete it to get a new CA"));
            }
            tracing::warn!(%file, "other users could read the CA's key, so there is a new CA");
        }
        let new = Self::generate()?;
        private_file::write(&path, &[MARK, &new.certificate, &new.key.serialize_pem()].concat())?;
        Ok(new)
    }

    pub(super) fn parse(saved: &str) -> Result<Self> {
        let (certificate, key) = saved.split_at(saved.find(KEY_START).context("it has no key")?);
        ensure!(certificate.contains("-----END CERTIFICATE-----"), "it has no certificate");
        let key = KeyPair::from_pem(key).ok().context("its key cannot be read")?;
        Ok(Self { certificate: certificate.to_owned(), key })
    }

    /// A serving certificate, whose key is never written down.
    pub(super) fn issue(self, names: Vec<String>) -> Result<Identity> {
        let (certificate, key) = self.sign(names)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Identity::new(vec![certificate.into()], key, self.certificate)
    }

    pub(super) fn sign(&self, names: Vec<String>) -> Result<(Certificate, KeyPair)> {
        let mut leaf = CertificateParams::new(names)?;
        leaf.distinguished_name.push(DnType::CommonName, "fleetwatch-gateway");
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((leaf.signed_by(&key, &Issuer::new(params(), &self.key))?, key))
    }
}

/// Saved authorities are rebuilt from this, so its name must never change.
fn params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "fleetwatch-gateway-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}
