//! Decides on each stream to a pod, and keeps checking it while it runs.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use fleetwatch::InformerManager;
use futures::future::BoxFuture;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Middleware, Next, audit::AuditEvent};
use crate::{
    access::{Authenticator, Authorizer, Extent, Right},
    backend::Backend,
    body::{Reply, Writer},
    failure::{Failure, unless_forbidden},
    handlers::{self, Reads},
    identity::Identity,
    members::Members,
    pass_through::{PassThrough, Subresource},
    request::{Action, Authenticated, ReadOptions, Request, Selection, Verb},
};

const RECHECK: Duration = Duration::from_mins(10);

/// Writes down the start of a stream.
pub(crate) type StreamRecorder =
    Box<dyn Fn(&AuditEvent) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

pub(crate) struct Connect {
    pub(crate) enabled: BTreeSet<PassThrough>,
    pub(crate) recorders: Vec<StreamRecorder>,
    pub(crate) authenticator: Arc<Authenticator>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) reads: Arc<Reads>,
    pub(crate) draining: CancellationToken,
}

/// What has to hold for as long as one stream runs.
struct Permission {
    authenticator: Arc<Authenticator>,
    authorizer: Arc<Authorizer>,
    token: String,
    subresource: Subresource,
    member: InformerManager,
    namespace: String,
}

impl Middleware for Connect {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let Action::Connect(stream, options) = &known.request.info.action else {
            return next.oneshot(known).await;
        };
        let (identity, subresource) = (&known.identity, stream.subresource);
        self.check_enabled(subresource)?;
        let mut selection = known.request.info.selection.clone();
        selection.qualify_pod();
        self.restrict(identity, subresource, &mut selection, options).await?;
        let (pod, warnings) = self.reads.find(selection.clone(), options, identity).await?;
        selection.members.keep_only(pod.cluster());
        known.request.audit_details.selection.get_or_init(|| selection.clone());

        let has_left = || Failure::unavailable(format!("the member {} has left", pod.cluster()));
        let permission = Permission {
            authenticator: Arc::clone(&self.authenticator),
            authorizer: Arc::clone(&self.authorizer),
            token: known.request.token().unwrap_or_default(),
            subresource,
            member: self.backend.member(pod.cluster()).ok_or_else(has_left)?,
            namespace: pod.namespace().unwrap_or_default().to_owned(),
        };
        permission.check().await?;
        let event = AuditEvent::start(&known.request.info, identity, &selection);
        let Request { headers, upgrade, .. } = known.request;
        let call = handlers::stream::Call::new(&pod, stream, &headers, upgrade)?;
        self.record(event).await?;

        let draining = self.draining.clone();
        let answer = draining.run_until_cancelled(call.send(&permission.member)).await;
        let mut reply = answer.ok_or_else(Failure::shutting_down)??;
        reply.headers_mut().extend(warnings.into_iter().map(|own| (http::header::WARNING, own)));
        Ok(reply.map(|content| content.wrap_writer(|writer| permission.guard(writer, draining))))
    }
}

impl Connect {
    fn check_enabled(&self, subresource: Subresource) -> Result<(), Failure> {
        let (name, kind) = (subresource.as_str(), subresource.kind());
        if !self.enabled.contains(&kind) {
            return Err(Failure::not_allowed(format!(
                "pods/{name} is not passed on to members; start the gateway with --pass-through \
                 {kind}, or ask the member itself"
            )));
        }
        match self.draining.is_cancelled() {
            true => Err(Failure::shutting_down()),
            false => Ok(()),
        }
    }

    /// Leaves out the members in which the pod is not to be looked for. A name means the pod that it
    /// means in a get, so a right in just one of the members that have it does not pick that one.
    async fn restrict(
        &self,
        identity: &Identity,
        subresource: Subresource,
        selection: &mut Selection,
        options: &ReadOptions,
    ) -> Result<(), Failure> {
        let (members, extent) = (&selection.members, selection.view.extent());
        let connect = Right::Connect(subresource, selection.namespace.as_deref());
        let to_connect = self.authorizer.authorize(identity, connect, members, extent).await?;
        let get = options.right(Verb::Get, selection);
        let to_get = self.authorizer.authorize(identity, get, members, extent).await;
        selection.members.visibility = unless_forbidden(to_get)?.unwrap_or(to_connect);
        handlers::check_open(&*self.backend, &selection.view)
    }

    async fn record(&self, event: AuditEvent) -> Result<(), Failure> {
        for recorder in &self.recorders {
            recorder(&event).await.map_err(|error| {
                Failure::unavailable(format!(
                    "the stream is refused, because the audit log cannot be written: {error}"
                ))
            })?;
        }
        Ok(())
    }
}

impl Permission {
    async fn check(&self) -> Result<(), Failure> {
        let (name, kind) = (self.member.name(), self.subresource.kind());
        let identity = self.authenticator.identify(&self.token).await?;
        let right = Right::Connect(self.subresource, Some(&self.namespace));
        let member = Members::one_or_all(Some(name));
        self.authorizer.authorize(&identity, right, &member, Extent::Every).await?;

        let allowed = self.member.annotation(PassThrough::ANNOTATION).unwrap_or_default();
        if self.authorizer.has_hub() && !allowed.split(',').any(|own| own.trim() == kind.name()) {
            return Err(Failure::forbidden(format!(
                "the member {name} has not opted in to {kind}; join it with --pass-through {kind}, \
                 or name {kind} in the annotation {} of its entry in the hub",
                PassThrough::ANNOTATION
            )));
        }
        Ok(())
    }

    /// Runs a stream until it ends, or has to. An end that the member did not cause is an error, so
    /// that a log which was cut short does not pass for a whole one.
    async fn guard(self, writer: Writer, draining: CancellationToken) -> io::Result<()> {
        let withdrawn = async {
            loop {
                sleep(RECHECK).await;
                if let Err(failure) = self.check().await {
                    return failure;
                }
            }
        };
        let cause = tokio::select! {
            written = writer => return written,
            failure = withdrawn => failure.message().to_owned(),
            () = self.member.stopped() => "the member has left".to_owned(),
            () = draining.cancelled() => Failure::shutting_down().message().to_owned(),
        };
        let (cluster, subresource) = (self.member.name(), self.subresource.as_str());
        tracing::info!(cluster, subresource, cause, "a stream to a pod is broken off");
        Err(io::Error::other(cause))
    }
}
