//! Counts every request, and reports it once it has ended.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use tokio::time::Instant;
use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    body::Reply,
    failure::Failure,
    identity::Identity,
    request::{Request, RequestInfo, View},
    stats::Counters,
};

/// Anyone can send a request, so what an event takes from one is cut to these sizes.
const MAX_CHARS: usize = 320;
const MAX_MEMBERS: usize = 32;

/// The status that proxies log for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// One request that has ended, for [`GatewayBuilder::audit`](crate::GatewayBuilder::audit).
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
    /// The answer's HTTP status, or 499 if the client left before there was one.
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

/// A request, and where to note its sender for the audit.
pub(super) struct Audited {
    pub(super) request: Request,
    pub(super) sender: Arc<OnceLock<Identity>>,
}

/// Reports its event when it is dropped, so that a request which is cancelled is reported too.
struct Report {
    event: AuditEvent,
    began: Instant,
    sender: Arc<OnceLock<Identity>>,
    sinks: Arc<[AuditSink]>,
}

impl Middleware for Audit {
    type Request = Request;
    type Passed = Audited;

    async fn call(&self, request: Request, next: Next<Audited>) -> Result<Reply, Failure> {
        self.counters.requests.increment();
        let sender = Arc::<OnceLock<_>>::default();
        let mut report = Report {
            event: AuditEvent::of(&request.info),
            began: Instant::now(),
            sender: Arc::clone(&sender),
            sinks: Arc::clone(&self.sinks),
        };
        let outcome = next.oneshot(Audited { request, sender }).await;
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
    fn of(info: &RequestInfo) -> Self {
        let cut = |text: &String| text.chars().take(MAX_CHARS).collect::<String>();
        let RequestInfo { verb, selection, .. } = info;
        let named = selection.members.named().filter(|named| named.len() <= MAX_MEMBERS);
        let resource = info.target().map(|target| match &target.subresource {
            Some(subresource) => format!("{}/{subresource}", target.resource.resource),
            None => target.resource.resource.to_string(),
        });
        Self {
            time: SystemTime::now(),
            user: None,
            verb: verb.as_str(),
            view: match selection.view {
                View::Fleet => "fleet",
                View::Qualified => "qualified",
                View::Partitioned => "partitioned",
                View::Member(_) => "member",
            },
            members: named.map_or_else(|| vec!["*".into()], |all| all.iter().map(cut).collect()),
            resource: resource.as_ref().map(cut),
            namespace: selection.namespace.as_ref().map(cut),
            name: selection.name.as_ref().map(cut),
            status: CLIENT_LEFT,
            duration: Duration::ZERO,
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.event.user = self.sender.get().map(|identity| identity.name().to_owned());
        self.event.duration = self.began.elapsed();
        self.sinks.iter().for_each(|sink| sink(&self.event));
    }
}

fn rfc_3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.6}", Timestamp::try_from(*time).unwrap_or_default()))
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1e6)
}
