//! Certificate authorities, for servers and for clients.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};

use crate::unique;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A certificate and its private key, both in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The private key, as PKCS #8.
    pub key: String,
}

/// A self-signed certificate authority.
#[derive(Clone)]
pub struct Authority(Arc<CertifiedIssuer<'static, KeyPair>>);

impl Authority {
    /// Makes an authority that nobody trusts yet.
    pub fn generate() -> Self {
        let mut params = params(&unique("ca"), &[], YEAR);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Self(Arc::new(CertifiedIssuer::self_signed(params, key()).expect("sign a CA certificate")))
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The authority's certificate and key, for another program to sign with.
    pub fn identity(&self) -> Identity {
        Identity { certificate: self.pem(), key: self.0.key().serialize_pem() }
    }

    /// Issues a serving certificate for host names and IP addresses.
    pub fn server(&self, names: &[&str]) -> Identity {
        self.issue(params("server", names, YEAR), ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// Issues a client certificate. The group `system:masters` may do anything.
    pub fn client(&self, user: &str, group: &str) -> Identity {
        self.expiring_client(user, group, YEAR)
    }

    /// Issues a client certificate that expires after `lifetime`.
    pub fn expiring_client(&self, user: &str, group: &str, lifetime: Duration) -> Identity {
        let mut params = params(user, &[], lifetime);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Identity {
        params.extended_key_usages = vec![purpose];
        let key = key();
        let certificate = params.signed_by(&key, &self.0).expect("sign a certificate");
        Identity { certificate: certificate.pem(), key: key.serialize_pem() }
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

fn key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

fn params(common_name: &str, names: &[&str], lifetime: Duration) -> CertificateParams {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    let mut params = CertificateParams::new(names).expect("valid host names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - Duration::from_secs(3600)).into();
    params.not_after = (SystemTime::now() + lifetime).into();
    params
}
