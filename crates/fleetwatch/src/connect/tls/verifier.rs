//! Whether to trust a server, decided as kubectl decides it.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime},
    server::ParsedCertificate,
};

use super::{
    extensions::{Copies, OnOriginals, Role},
    pem::Certificates,
};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` for `insecure-skip-tls-verify`.
    authority: Option<(RootCertStore, Certificates)>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls's check of the signature in a handshake, for one version of TLS.
type HandshakeCheck = fn(
    &[u8],
    &CertificateDer<'_>,
    &DigitallySignedStruct,
    &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error>;

impl Verifier {
    /// `None` if not one of the certificates is well-formed.
    pub(super) fn trusting(listed: Certificates, provider: &CryptoProvider) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        (!roots.is_empty()).then_some(Self { authority: Some((roots, listed)), algorithms })
    }

    pub(super) fn trusting_all(provider: &CryptoProvider) -> Self {
        Self { authority: None, algorithms: provider.signature_verification_algorithms }
    }

    fn verify_handshake(
        &self,
        check: HandshakeCheck,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Where any key is trusted, its signature proves nothing. Checking it would only refuse the
        // certificates and keys that webpki cannot read.
        if self.authority.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        check(
            message,
            &Copies::default().of(certificate, Role::Server),
            signature,
            &self.algorithms,
        )
    }
}

/// Whether the fault is in who signed a certificate. webpki looks for that only after it has
/// checked the certificate's own dates and usage.
fn concerns_the_issuer(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer
                | CertificateError::BadSignature
                | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
                | CertificateError::Other(_)
        )
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, listed)) = &self.authority else {
            return Ok(ServerCertVerified::assertion());
        };
        let mut copies = Copies::default();
        let server = copies.of(certificate, Role::Server);
        let server = ParsedCertificate::try_from(&server)?;
        let intermediates: Vec<_> =
            intermediates.iter().map(|issuer| copies.of(issuer, Role::Intermediate)).collect();
        let algorithms: Vec<_> = self
            .algorithms
            .all
            .iter()
            .map(|&algorithm| OnOriginals { algorithm, copies: &copies })
            .collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            algorithms.iter().map(|algorithm| algorithm as _).collect();
        match verify_server_cert_signed_by_trust_anchor(
            &server,
            roots,
            &intermediates,
            now,
            &algorithms,
        ) {
            // A certificate that is itself listed needs no issuer.
            Err(error)
                if concerns_the_issuer(&error) && listed.iter().any(|own| own == certificate) => {}
            verdict => verdict?,
        }
        verify_server_name(&server, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_handshake(crypto::verify_tls12_signature, message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_handshake(crypto::verify_tls13_signature, message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
