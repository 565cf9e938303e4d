//! Certificates and keys in PEM, read as Go reads them.

use std::sync::Arc;

use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer,
    pem::{self, PemObject},
};

pub(in crate::connect) type Certificates = Arc<[CertificateDer<'static>]>;

/// The certificates that can be read. A bundle stays usable if one of its blocks is damaged.
pub(in crate::connect) fn certificates(pem: &[u8]) -> Result<Certificates, &'static str> {
    let found: Certificates = CertificateDer::pem_slice_iter(pem).flatten().collect();
    if !found.is_empty() {
        return Ok(found);
    }
    Err(match CertificateDer::pem_slice_iter(pem).next() {
        Some(_) => "holds a PEM certificate that is cut short or malformed",
        None => "holds no PEM certificate",
    })
}

/// The same, unless the text ends within a block, as that of a half-written file does.
pub(in crate::connect) fn whole_certificates(pem: &[u8]) -> Result<Certificates, &'static str> {
    match CertificateDer::pem_slice_iter(pem).last() {
        Some(Err(pem::Error::MissingSectionEnd { .. })) => Err("is cut short"),
        _ => certificates(pem),
    }
}

/// The first block whose label ends in `PRIVATE KEY`. Its content tells its format, since tools
/// often write one format under the label of another.
pub(in crate::connect) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    const LABEL: &str = "PRIVATE KEY";
    let text = String::from_utf8_lossy(pem);
    let label = text
        .split(['\r', '\n'])
        .filter_map(|line| line.trim_end().strip_prefix("-----BEGIN ")?.strip_suffix("-----"))
        .find(|label| label.ends_with(LABEL))
        .ok_or("holds no PEM private key")?;
    let block = PrivatePkcs8KeyDer::from_pem_slice(text.replace(label, LABEL).as_bytes());
    let key = block.as_ref().map(|block| PrivateKeyDer::try_from(block.secret_pkcs8_der()));
    match key {
        Ok(Ok(key)) => Ok(key.clone_key()),
        _ if text.contains("ENCRYPTED") => Err("is encrypted; decrypt it with `openssl pkey`"),
        Ok(Err(_)) => Err("holds a key that is not in the format PKCS #1, PKCS #8 or SEC 1"),
        Err(_) => Err("holds a PEM private key that is cut short or malformed"),
    }
}
