//! Why TLS failed, in an operator's words instead of the names of rustls's errors.

use std::{error::Error as StdError, io};

use jiff::Timestamp;
use rustls::{
    CertificateError, Error, InvalidMessage, SignatureScheme, crypto::CryptoProvider,
    pki_types::UnixTime,
};

use crate::Reason;

const NOT_SIGNED: &str = "is not signed by the kubeconfig's certificate-authority";
const NO_NAMES: &str =
    "has no subject alternative name; issue it anew with the server's name as one";

/// `None` if `cause` is not a failure of TLS.
pub(in crate::connect) fn explain(cause: &(dyn StdError + 'static)) -> Option<(Reason, String)> {
    // HTTP/2 passes on only the text of an I/O error, and an alert can arrive after the handshake.
    if let Some((_, alert)) = cause.to_string().split_once("received fatal alert: ") {
        return Some(of_alert(alert));
    }
    let fault = match cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(fault) => {
            format!("the server's certificate {}", of_certificate(fault))
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the server does not speak TLS on this port".to_owned()
        }
        Error::PeerIncompatible(_) => nothing_in_common(),
        other => format!("the server did not follow the TLS protocol ({other})"),
    };
    Some((Reason::Unreachable, fault))
}

fn of_alert(alert: &str) -> (Reason, String) {
    let refused = |fault| {
        (Reason::Unauthorized, format!("the server wants a valid client certificate, and {fault}"))
    };
    match alert {
        "CertificateRequired" => refused("got none"),
        "CertificateExpired" => refused("this one has expired"),
        "CertificateRevoked" => refused("this one is revoked"),
        "UnknownCA" => refused("does not trust the issuer of this one"),
        "BadCertificate" | "CertificateUnknown" | "UnsupportedCertificate" => {
            refused("refused what it got")
        }
        "HandshakeFailure" | "InsufficientSecurity" | "ProtocolVersion" => {
            (Reason::Unreachable, nothing_in_common())
        }
        "UnrecognisedName" => (
            Reason::Unreachable,
            "the server has no certificate for this name; check server and tls-server-name"
                .to_owned(),
        ),
        other => (
            Reason::Unreachable,
            format!("the server ended the connection with the TLS alert {other}"),
        ),
    }
}

fn nothing_in_common() -> String {
    format!(
        "the TLS handshake failed; the server may want a client certificate, or it may lack TLS 1.2 \
         or 1.3 with ECDHE and AES-GCM or ChaCha20{}",
        limit_of_ring()
    )
}

fn of_certificate(fault: &CertificateError) -> String {
    use CertificateError::*;
    match fault {
        UnknownIssuer => format!("{NOT_SIGNED}, or by one of the system's if that is not set"),
        BadSignature => format!(
            "{NOT_SIGNED}, or there is an RSA key of under 2048 bits in its chain, which has to be replaced"
        ),
        ExpiredContext { not_after, .. } => format!("expired on {}; renew it", date(*not_after)),
        Expired => "has expired; renew it".to_owned(),
        NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; check both clocks", date(*not_before))
        }
        NotValidYet => "is not valid yet; check both clocks".to_owned(),
        Revoked => "is revoked".to_owned(),
        NotValidForNameContext { presented, .. } if presented.is_empty() => NO_NAMES.to_owned(),
        NotValidForNameContext { expected, presented } => {
            let names: Vec<_> = presented.iter().map(|name| bare_name(name)).collect();
            let (expected, names) = (expected.to_str(), names.join(", "));
            format!("is not valid for {expected}; set tls-server-name to one of its names: {names}")
        }
        NotValidForName => "is for another name; set tls-server-name to that".to_owned(),
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not meant for servers; its extended key usage has to include serverAuth".to_owned()
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "is signed with an algorithm that is not supported, such as SHA-1; sign it anew with SHA-256{}",
            limit_of_ring()
        ),
        Other(other) => match other.0.downcast_ref() {
            Some(fault) => of_chain(fault).to_owned(),
            // The verifiers of macOS and Windows give sentences of their own.
            None => format!("is not trusted: {}", other.0),
        },
        _ => "is malformed; issue it anew".to_owned(),
    }
}

fn of_chain(fault: &webpki::Error) -> &'static str {
    use webpki::Error::*;
    match fault {
        UnsupportedCertVersion => NO_NAMES,
        UnsupportedCriticalExtension => {
            "has a critical extension that is not supported, or its issuer's has; issue it anew without that"
        }
        EndEntityUsedAsCa | PathLenConstraintViolated | NameConstraintViolation => {
            "has an issuer that may not sign it; check the basic and name constraints of its chain"
        }
        _ => "or its chain is malformed; issue it anew",
    }
}

/// webpki writes a name as `DnsName("a.test")` or `IpAddress(192.0.2.1)`.
fn bare_name(name: &str) -> &str {
    name.split_once('(').map_or(name, |(_, inner)| inner.trim_matches(['"', ')']))
}

fn date(time: UnixTime) -> Timestamp {
    let seconds = i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

pub(super) fn unusable_key() -> String {
    format!(
        "the client key is damaged or of a kind that is not supported; use RSA of 2048 to 8192 bits, \
         ECDSA on P-256, P-384 or P-521, or Ed25519{}",
        limit_of_ring()
    )
}

/// What to add to a message if the process's crypto provider has no more algorithms than ring.
fn limit_of_ring() -> &'static str {
    let has_p521 = CryptoProvider::get_default().is_some_and(|provider| {
        let schemes = provider.signature_verification_algorithms.supported_schemes();
        schemes.contains(&SignatureScheme::ECDSA_NISTP521_SHA512)
    });
    match has_p521 {
        true => "",
        false => {
            "; for P-521, ECDSA with SHA-512 or a client key of over 4096 bits, build this program with the feature aws-lc-rs of fleetwatch"
        }
    }
}
