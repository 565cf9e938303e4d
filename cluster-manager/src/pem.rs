//! Certificates in PEM.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// `None` unless there is at least one, and all are whole.
pub(crate) fn certificates(text: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
    parsed.ok().filter(|certificates| !certificates.is_empty())
}

/// Writing a certificate afresh leaves out any key that shared its file.
pub(crate) fn encode(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
