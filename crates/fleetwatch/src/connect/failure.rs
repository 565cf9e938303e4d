//! The errors of sockets, TLS and HTTP, put in terms that an operator can act on.

use std::{error::Error as StdError, iter};

use super::tls;
use crate::{Error, Reason};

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
        if let Some((reason, fault)) = tls::fault::explain(cause) {
            return Error::new(reason, format!("{action}: {fault}"));
        }
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    let remedy = if message.contains("stream closed because of a broken pipe") {
        // hyper's error does not say which of these two happened.
        "; the server closed it, or did not answer a ping in time"
    } else {
        ""
    };
    Error::new(Reason::Unreachable, message + remedy)
}
