//! Counts every request, and reports it once it has ended.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use tokio::time::Instant;
use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    body::Reply,
    failure::Failure,
    identity::Identity,
    request::{AuditDetails, Request, RequestInfo, Selection, Stream, View},
    stats::Counters,
};

/// Anyone can send a request, so what an event takes from one is cut to these sizes.
const MAX_CHARS: usize = 320;
const MAX_MEMBERS: usize = 32;

/// The status that proxies log for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// One request that has ended, for [`GatewayBuilder::audit`](crate::GatewayBuilder::audit), or one
/// stream that is about to start, for [`before_stream`](crate::GatewayBuilder::before_stream).
///
/// It serializes as one record of an audit log, and never holds a token or an object. What the
/// client chose, such as the name, can be any text, and is cut to 320 characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// When it came. This serializes as RFC 3339.
    #[serde(serialize_with = "rfc_3339")]
    pub time: SystemTime,
    /// The hub's name for the user, or `fleetwatch` for the gateway's own token. `None` if it was
    /// not authenticated.
    pub user: Option<String>,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `other`.
    pub verb: &'static str,
    /// `fleet`, `qualified`, `partitioned` or `member`.
    pub view: &'static str,
    /// The members that it named. Just `*` if it named none, or more than 32.
    pub members: Vec<String>,
    /// As in `deployments.apps` or `pods/log`. `None` for discovery, health checks and reviews.
    pub resource: Option<String>,
    /// The one namespace that its path or field selector allows.
    pub namespace: Option<String>,
    /// The one name that its path or field selector allows, without `@CLUSTER`.
    pub name: Option<String>,
    /// For a request to a pod's log, shell or port, `start` or `end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<&'static str>,
    /// What an `exec` runs, without its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// The answer's HTTP status, or 499 if the client left before there was one. It is 100 at the
    /// start of a stream.
    pub status: u16,
    /// How long it took until the answer was written or broken off. This serializes as seconds.
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
}

pub(crate) type AuditSink = Arc<dyn Fn(&AuditEvent) + Send + Sync>;

pub(crate) struct Audit {
    pub(crate) sinks: Arc<[AuditSink]>,
    pub(crate) counters: Arc<Counters>,
}

/// Reports its event when it is dropped, so that a request which is cancelled is reported too.
struct Report {
    event: AuditEvent,
    began: Instant,
    audit_details: Arc<AuditDetails>,
    sinks: Arc<[AuditSink]>,
}

impl Middleware for Audit {
    type Request = Request;
    type Passed = Request;

    async fn call(&self, request: Request, next: Next<Request>) -> Result<Reply, Failure> {
        self.counters.requests.increment();
        let mut report = Report {
            event: AuditEvent::of(&request.info),
            began: Instant::now(),
            audit_details: Arc::clone(&request.audit_details),
            sinks: Arc::clone(&self.sinks),
        };
        let outcome = next.oneshot(request).await;
        report.event.status = outcome.as_ref().map_or_else(Failure::code, |r| r.status().as_u16());
        self.counters.count_failure(report.event.status);
        Ok(outcome?.map(|content| {
            content.wrap_writer(|writer| async move {
                let _report = report;
                writer.await
            })
        }))
    }
}

impl AuditEvent {
    /// The start of a stream to the pod of `selection`.
    pub(super) fn start(info: &RequestInfo, user: &Identity, selection: &Selection) -> Self {
        let mut event = Self::of(info);
        event.select(selection);
        let (user, status) = (Some(user.name().to_owned()), StatusCode::CONTINUE.as_u16());
        Self { user, stream: Some("start"), status, ..event }
    }

    fn of(info: &RequestInfo) -> Self {
        let resource = info.target().map(|target| match &target.subresource {
            Some(subresource) => format!("{}/{subresource}", target.resource.resource),
            None => target.resource.resource.to_string(),
        });
        let mut event = Self {
            time: SystemTime::now(),
            user: None,
            verb: info.verb.as_str(),
            view: match info.selection.view {
                View::Fleet => "fleet",
                View::Qualified => "qualified",
                View::Partitioned => "partitioned",
                View::Member(_) => "member",
            },
            members: Vec::new(),
            resource: resource.map(cut),
            namespace: None,
            name: None,
            stream: info.stream().map(|_| "end"),
            program: info.stream().and_then(Stream::program).map(cut),
            status: CLIENT_LEFT,
            duration: Duration::ZERO,
        };
        event.select(&info.selection);
        event
    }

    fn select(&mut self, Selection { members, namespace, name, .. }: &Selection) {
        let named = members.named().filter(|named| named.len() <= MAX_MEMBERS);
        self.members = named.map_or_else(|| vec!["*".into()], |all| all.iter().map(cut).collect());
        (self.namespace, self.name) = (namespace.as_ref().map(cut), name.as_ref().map(cut));
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.event.user =
            self.audit_details.sender.get().map(|identity| identity.name().to_owned());
        if let Some(selection) = self.audit_details.selection.get() {
            self.event.select(selection);
        }
        self.event.duration = self.began.elapsed();
        self.sinks.iter().for_each(|sink| sink(&self.event));
    }
}

fn cut(text: impl AsRef<str>) -> String {
    text.as_ref().chars().take(MAX_CHARS).collect()
}

fn rfc_3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.6}", Timestamp::try_from(*time).unwrap_or_default()))
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1e6)
}
