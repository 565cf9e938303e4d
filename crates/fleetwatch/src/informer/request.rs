//! Requests for collections, and what the answers mean.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use tokio::time::timeout;

use super::wire::{Decoder, Frame, ListEnd};
use crate::{Error, Reason, ResourceInfo, Watch, connect::ResponseBody};

pub(crate) const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(crate) const MAX_STATUS_BYTES: usize = 64 * 1024;
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// How the message of a 403 ends.
pub(crate) const GRANT_THE_RIGHT: &str = "; grant the right in that cluster, or watch less";

/// A response that is always ready is read for this long before other tasks get the thread.
const BYTES_BETWEEN_YIELDS: usize = 128 * 1024;

pub(crate) fn get(path_and_query: String, accept: &'static str) -> Result<Request<Body>, Error> {
    Request::get(path_and_query)
        .header(header::ACCEPT, HeaderValue::from_static(accept))
        .body(Body::empty())
        .map_err(|error| Error::invalid_input(format!("cannot make the request: {error}")))
}

/// The objects that one watch selects of one resource.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    pub(crate) resource: ResourceInfo,
    /// With at most one namespace.
    pub(crate) watch: Watch,
}

impl Collection {
    /// Without a version the list is consistent. At version `0` it could bring back the deleted.
    pub(crate) fn list(
        &self,
        limit: Option<usize>,
        token: Option<&str>,
    ) -> Result<Request<Body>, Error> {
        let limit = limit.map(|limit| limit.to_string());
        self.request(METADATA_LIST, &[("limit", limit.as_deref()), ("continue", token)])
    }

    /// A watch from `version`, which if it is empty means from now; or else a streaming list.
    pub(crate) fn follow(
        &self,
        version: Option<&str>,
        time: Duration,
    ) -> Result<Request<Body>, Error> {
        let streaming = |value| version.is_none().then_some(value);
        self.request(
            METADATA,
            &[
                ("watch", Some("true")),
                ("allowWatchBookmarks", Some("true")),
                ("timeoutSeconds", Some(&time.as_secs().to_string())),
                ("resourceVersion", version),
                ("sendInitialEvents", streaming("true")),
                ("resourceVersionMatch", streaming("NotOlderThan")),
            ],
        )
    }

    pub(crate) fn is_list_kind(&self, kind: &str) -> bool {
        let item = kind.strip_suffix("List");
        item == Some(self.resource.kind()) || item == Some("PartialObjectMetadata")
    }

    pub(crate) fn list_frames(&self, response: Response<ResponseBody>) -> Frames {
        Frames::new(response, Decoder::list(&self.resource, self.watch.projection()))
    }

    pub(crate) fn watch_frames(&self, response: Response<ResponseBody>) -> Frames {
        Frames::new(response, Decoder::watch(&self.resource, self.watch.projection()))
    }

    fn request(
        &self,
        metadata: &'static str,
        parameters: &[(&str, Option<&str>)],
    ) -> Result<Request<Body>, Error> {
        let scope = self.watch.scope();
        let (labels, fields) = (scope.labels().to_string(), scope.fields().to_string());
        let selectors = [("labelSelector", Some(&*labels)), ("fieldSelector", Some(&*fields))];
        let pairs = parameters.iter().chain(&selectors).filter_map(|(name, value)| {
            value.filter(|value| !value.is_empty()).map(|value| (name, value))
        });
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let path = self.resource.path(scope.namespaces().first().map(String::as_str), None);
        let accept = if self.watch.projection().is_metadata_only() { metadata } else { JSON };
        get(format!("{path}?{query}"), accept)
    }
}

/// The body of a list or a watch.
pub(crate) struct Frames {
    body: ResponseBody,
    decoder: Decoder,
    since_yield: usize,
}

impl Frames {
    fn new(response: Response<ResponseBody>, decoder: Decoder) -> Self {
        Self { body: response.into_body(), decoder, since_yield: 0 }
    }

    /// The next frame among the bytes received.
    pub(crate) fn next(&mut self) -> Result<Option<Frame<'_>>, Error> {
        self.decoder.next()
    }

    /// Receives more, once [`next`](Self::next) gives nothing. Returns how many bytes, or `None`
    /// at the end of the body. Cancel safe.
    pub(crate) async fn receive(&mut self) -> Result<Option<usize>, Error> {
        if self.since_yield >= BYTES_BETWEEN_YIELDS {
            self.since_yield = 0;
            tokio::task::yield_now().await;
        }
        tokio::task::coop::consume_budget().await;
        let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
        let chunk = frame.into_data().unwrap_or_default();
        let bytes = chunk.len();
        self.since_yield += bytes;
        self.decoder.push(chunk);
        Ok(Some(bytes))
    }

    pub(crate) fn finish_list(self) -> Result<ListEnd, Error> {
        self.decoder.finish_list()
    }

    pub(crate) fn finish_watch(self) -> Result<(), Error> {
        self.decoder.finish_watch()
    }
}

/// Reads a whole body of at most `limit` bytes.
pub(crate) async fn read(mut body: ResponseBody, limit: usize) -> Result<Bytes, Error> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await.transpose()? {
        let chunk = frame.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > limit {
            let message = format!("the reply is longer than the limit of {limit} bytes");
            return Err(Error::new(Reason::InvalidResponse, message));
        }
        bytes.extend_from_slice(&chunk);
        tokio::task::coop::consume_budget().await;
    }
    Ok(bytes.into())
}

/// Fails as unreachable if `work` takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::new(Reason::Unreachable, format!("the server did not answer within {limit:?}")))
    })
}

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
        let status = serde_json::from_slice::<Box<Status>>(&body).ok().filter(|s| s.is_failure());
        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        Self { code: head.status.as_u16(), status, retry_after: seconds.map(Duration::from_secs) }
    }

    pub(crate) fn from_event(status: Box<Status>) -> Self {
        Self { code: status.code, status: Some(status), retry_after: None }
    }

    /// The object that it is about. An API server names it when it denies or cannot find one, and
    /// that tells its answer from a proxy's, which may be a `Status` too.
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
