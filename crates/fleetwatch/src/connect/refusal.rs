//! What a server's refusals mean.

use std::{sync::LazyLock, time::Duration};

use fleetwatch_protobuf::Schema;
use http::{HeaderMap, Response, StatusCode, header};
use kube::core::Status;

use super::{
    pool::ResponseBody,
    request::{is_protobuf, read, within},
};
use crate::{Error, Reason};

pub(crate) const MAX_STATUS_BYTES: usize = 64 * 1024;
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// How the message of a 403 ends.
pub(crate) const GRANT_THE_RIGHT: &str = "; grant the right in that cluster, or watch less";

/// Passes on a successful response. A 404 gives [`Reason::NotServed`].
pub(crate) async fn success(
    response: Response<ResponseBody>,
) -> Result<Response<ResponseBody>, Error> {
    match response.status().is_success() {
        true => Ok(response),
        false => Err(Refusal::read(response).await.into()),
    }
}

/// An HTTP error, or an ERROR event.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    /// `None` if something other than an API server answered, such as a proxy.
    pub(crate) status: Option<Box<Status>>,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub(crate) async fn read(response: Response<ResponseBody>) -> Self {
        let (head, body) = response.into_parts();
        let body = within(STATUS_TIMEOUT, read(body, MAX_STATUS_BYTES)).await.unwrap_or_default();
        let status = status(&head.headers, &body).filter(|status| status.is_failure());
        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        Self { code: head.status.as_u16(), status, retry_after: seconds.map(Duration::from_secs) }
    }

    pub(crate) fn from_event(status: Box<Status>) -> Self {
        Self { code: status.code, status: Some(status), retry_after: None }
    }

    /// The name of the object that the refusal is about. An API server names the object that it
    /// denies or cannot find. That tells its answer from a proxy's, which may be a `Status` too.
    pub(crate) fn subject(&self) -> Option<&str> {
        subject(self.status.as_deref()?)
    }

    fn is_version_too_large(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
                || status.message.contains("Too large resource version")
        })
    }
}

/// The `Status` in the body of a response, in either encoding.
pub(crate) fn status(headers: &HeaderMap, body: &[u8]) -> Option<Box<Status>> {
    static SCHEMA: LazyLock<Option<Schema>> =
        LazyLock::new(|| Schema::find(u32::MAX, "meta.k8s.io/v1", "Status"));
    if !is_protobuf(headers) {
        return serde_json::from_slice(body).ok();
    }
    let mut json = Vec::new();
    SCHEMA.as_ref()?.convert(body, &mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

/// The name of the object that a `Status` is about.
pub(crate) fn subject(status: &Status) -> Option<&str> {
    Some(status.details.as_ref()?.name.as_str()).filter(|name| !name.is_empty())
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (reason, remedy) = match refusal.code {
            _ if refusal.is_version_too_large() => (Reason::Expired, ""),
            401 => {
                (Reason::Unauthorized, "; the credentials are wrong or have expired: renew them")
            }
            403 => (Reason::Forbidden, GRANT_THE_RIGHT),
            404 => (Reason::NotServed, ""),
            410 => (Reason::Expired, ""),
            429 => (Reason::Throttled, ""),
            300..400 => {
                (Reason::InvalidResponse, "; redirects are not followed: check the address")
            }
            400..500 => (Reason::Rejected, ""),
            // This is how a load balancer says that it cannot reach the server.
            502..=504 if refusal.status.is_none() => (Reason::Unreachable, ""),
            _ => (Reason::ServerError, ""),
        };
        let Refusal { code, status, retry_after } = refusal;
        let details = status.as_ref().and_then(|status| status.details.as_ref());
        let asked = details.map(|details| Duration::from_secs(details.retry_after_seconds.into()));
        // A body that is no Status is not quoted: a proxy's page may echo the request's headers.
        let message = match status.as_ref().filter(|status| !status.message.is_empty()) {
            Some(status) => format!("{} (HTTP {code}){remedy}", status.message),
            None => {
                let phrase = StatusCode::from_u16(code).ok().and_then(|c| c.canonical_reason());
                format!("the answer is HTTP {code} {}{remedy}", phrase.unwrap_or("(unknown)"))
            }
        };
        Error::new(reason, message).with_retry_after(retry_after.or(asked))
    }
}

/// Gives the failure of a request through a [client](crate::InformerManager::client) a stable reason.
///
/// | Failure | Reason |
/// |---|---|
/// | 404 | `NotFound` if it names an object or a namespace, and otherwise `NotServed` |
/// | 409, also for a name that is taken | `Conflict` |
/// | 401, 403, 429 | `Unauthorized`, `Forbidden`, `Throttled` |
/// | Another 4xx, as for an invalid object or from a webhook | `Rejected` |
/// | 5xx | `ServerError` |
/// | No answer | `Unreachable`, `NotOwned`, `Stopped`, or whatever else keeps the member from being ready |
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let reason = match status.code {
                    403 => Reason::Forbidden,
                    404 if subject(&status).is_some() => Reason::NotFound,
                    409 => Reason::Conflict,
                    _ => return Refusal::from_event(status).into(),
                };
                Self::new(reason, format!("{} (HTTP {})", status.message, status.code))
            }
            kube::Error::Service(cause) => match cause.downcast::<Self>() {
                Ok(own) => *own,
                Err(other) => Self::new(Reason::Unreachable, other.to_string()),
            },
            kube::Error::BuildRequest(cause) => Self::invalid_input(cause.to_string()),
            // serde's own message may quote a value, and that could be a Secret's.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => {
                Self::new(Reason::InvalidResponse, "the answer does not fit the expected type")
            }
            other => Self::new(Reason::Unreachable, other.to_string()),
        }
    }
}
