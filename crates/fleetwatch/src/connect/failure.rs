//! The errors of sockets, TLS and HTTP, put in terms that an operator can act on.

use std::{error::Error as StdError, iter};

use crate::{Error, Reason};

/// How rustls names the alerts with which a server refuses a client's certificate. They are
/// matched as text because HTTP/2 passes on only the text of an I/O error.
const REFUSALS: [&str; 7] = [
    "alert: BadCertificate",
    "alert: CertificateExpired",
    "alert: CertificateRequired",
    "alert: CertificateRevoked",
    "alert: CertificateUnknown",
    "alert: UnknownCA",
    "alert: UnsupportedCertificate",
];

pub(super) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Describes the failure of `action`, with its causes and, if one is known, the remedy.
pub(super) fn describe(action: &str, error: &(dyn StdError + 'static)) -> Error {
    let mut message = action.to_owned();
    for cause in causes(error) {
        if let Some(own) = cause.downcast_ref::<Error>() {
            return own.clone();
        }
        // kube's message would quote a plugin's output.
        if cause.is::<kube::client::AuthError>() {
            return Error::new(Reason::Unauthorized, "the client could not obtain its credentials");
        }
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    if REFUSALS.iter().any(|alert| message.contains(alert)) {
        return Error::new(
            Reason::Unauthorized,
            format!("{message}; the server wants a valid client certificate"),
        );
    }
    let remedy = if message.contains("UnknownIssuer") || message.contains("BadSignature") {
        "; the server's certificate is not signed by the kubeconfig's certificate-authority"
    } else if message.contains("not valid for name") {
        "; set tls-server-name to one of those names"
    } else if message.contains("InvalidContentType") {
        "; the server does not speak TLS on this port"
    } else if message.contains("stream closed because of a broken pipe") {
        // hyper does not tell a response which of the two it was.
        "; the server closed it, or did not answer a ping in time"
    } else {
        ""
    };
    Error::new(Reason::Unreachable, message + remedy)
}
