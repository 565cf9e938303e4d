//! Why something failed.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// Servers choose much of a message's text, and it ends up in status objects and headers.
const MAX_MESSAGE_BYTES: usize = 2048;

/// A failure: a [`Reason`] for programs and a message for people.
///
/// The message is one line of bounded length, free of control characters and of credentials.
/// Its wording may change in any release, so decide by the reason.
///
/// ```
/// use fleetwatch::{Error, Reason};
///
/// fn needs_an_admin(error: &Error) -> bool {
///     matches!(error.reason(), Reason::Unauthorized | Reason::Forbidden)
/// }
/// assert!(needs_an_admin(&Error::new(Reason::Forbidden, "pods may not be listed")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Serialized", into = "Serialized")]
pub struct Error {
    reason: Reason,
    message: Arc<str>,
    retry_after: Option<Duration>,
    is_remedied: bool,
}

/// The kind of an [`Error`]. It displays and serializes as its name, which is also the `reason` of
/// a Kubernetes condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// The server cannot be reached, or the connection to it broke.
    Unreachable,
    /// The server refused the credentials, or none could be obtained.
    Unauthorized,
    /// The credentials lack a right.
    Forbidden,
    /// The server does not serve the resource, or cannot watch it.
    NotServed,
    /// A size limit was reached.
    TooLarge,
    /// The kubeconfig is malformed, or asks for something that is not trusted.
    InvalidKubeconfig,
    /// The Secret that should hold the credentials, or its key, does not exist.
    SecretNotFound,
    /// The server no longer has the history that the cache would resume from, or has another.
    Expired,
    /// The server answered with an error of its own.
    ServerError,
    /// The answer is not what an API server sends.
    InvalidResponse,
    /// The server asked for fewer requests.
    Throttled,
    /// The server refused the request itself, such as a field selector that it does not offer.
    Rejected,
    /// The caller's input is malformed.
    InvalidInput,
    /// A policy refuses the request.
    NotAllowed,
    /// Two claims contradict each other, or a write was based on an outdated version of its object.
    Conflict,
    /// The member has been stopped, is not in the registry, or is now another cluster.
    Stopped,
    /// A source has yet to say which members there are, or a cache has yet to finish its first list.
    Loading,
    /// The data comes from a [`StateDir`](crate::StateDir), and is catching up with the server.
    Restored,
    /// The object, or the namespace for it, does not exist.
    NotFound,
    /// Another replica [owns](crate::Ownership) the member, or this one cannot be sure that it still does.
    NotOwned,
    /// The work did not end in the time that it was given.
    TimedOut,
}

impl Error {
    /// Makes an error. Control characters in `message` are escaped, and a long one is cut.
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        let message = one_line(message.as_ref()).into();
        Self { reason, message, retry_after: None, is_remedied: false }
    }

    /// What kind of failure this is.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// What failed and, where that is known, what to do about it.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn invalid_input(message: impl AsRef<str>) -> Self {
        Self::new(Reason::InvalidInput, message)
    }

    /// Says what was being done, in front of the message.
    pub(crate) fn during(self, action: impl fmt::Display) -> Self {
        Self { message: one_line(&format!("{action}: {}", self.message)).into(), ..self }
    }

    pub(crate) fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// How long the server asked its clients to wait.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Says that the next request will ask for a plainer encoding, which cannot fail in this way.
    /// So it should be sent at once, and nobody need hear of this failure.
    pub(crate) fn remedied(self) -> Self {
        Self { is_remedied: true, ..self }
    }

    pub(crate) fn is_remedied(&self) -> bool {
        self.is_remedied
    }
}

#[derive(Serialize, Deserialize)]
struct Serialized {
    reason: String,
    message: String,
}

impl From<Error> for Serialized {
    fn from(error: Error) -> Self {
        Self { reason: error.reason.to_string(), message: error.message.to_string() }
    }
}

impl From<Serialized> for Error {
    /// A later release may have written a reason that this one lacks.
    fn from(Serialized { reason, message }: Serialized) -> Self {
        let known: Result<_, serde::de::value::Error> =
            Reason::deserialize(reason.into_deserializer());
        Self::new(known.unwrap_or(Reason::ServerError), message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len().min(MAX_MESSAGE_BYTES));
    for c in text.trim().chars() {
        if line.len() >= MAX_MESSAGE_BYTES {
            line.push('…');
            break;
        }
        match c {
            '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}' => line.push(' '),
            // The ranges are the marks that reorder bidirectional text.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => line.extend(c.escape_unicode()),
            c if c.is_control() => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_drive_a_terminal() {
        let error = Error::new(Reason::ServerError, "a\nb\x1b[2Jc\u{202e}\u{2028}d");
        assert_eq!(error.message(), "a b\\u{1b}[2Jc\\u{202e} d");
    }

    #[test]
    fn a_long_message_is_cut() {
        let error = Error::new(Reason::ServerError, "é".repeat(10_000));
        assert!(error.message().len() < MAX_MESSAGE_BYTES + 8);
        assert!(error.message().ends_with('…'));
    }
}
