//! From requests to answers.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::{
    Client, ResourceExt,
    client::Body,
    core::{DynamicObject, Status},
};
use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, service_fn};

use super::{
    apply,
    definition::Definition,
    failure::{Failure, WireStatus, bad_request, not_modelled, not_served},
    feed::{self, Form},
    request::{Parameters, Target},
    store::Store,
    write,
};
use crate::{Error, Reason, connect::request::JSON, context::Observed};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const APPLY: &str = "application/apply-patch+yaml";

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;
type Answer = Response<Chunks>;

pub(super) struct Server {
    store: Mutex<Store>,
    /// Cancelled while the cluster is unreachable.
    reachable: Mutex<CancellationToken>,
    pub(super) admission: Observed<Admission>,
    /// How many writes the remote clients have sent.
    pub(super) writes: AtomicU64,
}

/// What becomes of the writes of the remote clients.
#[derive(Default)]
pub(super) struct Admission {
    pub(super) hangs: bool,
    pub(super) refusal: Option<Failure>,
}

impl Server {
    pub(super) fn new() -> Self {
        let mut store = Store::default();
        for definition in Definition::built_in() {
            store.serve(definition.clone());
            let target = Target { definition, namespace: None, name: None, status: false };
            if target.definition.is_namespaces() {
                for name in ["default", "kube-system"] {
                    let namespace =
                        DynamicObject::new(name, &target.definition.info.api_resource());
                    // No rule refuses these.
                    let _ = write::create(&mut store, &target, namespace);
                }
            }
        }
        Self {
            store: Mutex::new(store),
            reachable: Mutex::default(),
            admission: Observed::default(),
            writes: AtomicU64::new(0),
        }
    }

    pub(super) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    pub(super) fn set_reachable(&self, reachable: bool) {
        let mut token = self.reachable.lock();
        if !reachable {
            token.cancel();
        } else if token.is_cancelled() {
            *token = CancellationToken::new();
        }
    }

    pub(super) fn direct_client(self: &Arc<Self>) -> Client {
        let server = Arc::clone(self);
        let send = move |request| {
            let server = Arc::clone(&server);
            async move { Ok::<_, Infallible>(server.answer(request).await.map(into_body)) }
        };
        Client::new(service_fn(send), "default")
    }

    /// A client for the code under test, which fails while the cluster is unreachable.
    pub(super) fn remote_client(self: &Arc<Self>) -> Client {
        let server = Arc::clone(self);
        let send = move |request| {
            let (server, reachable) = (Arc::clone(&server), server.reachable.lock().clone());
            async move {
                let answer = reachable.run_until_cancelled(server.admit_and_answer(request)).await;
                let answer = answer.ok_or_else(unreachable)?;
                Ok::<_, Error>(answer.map(|chunks| into_body(until_cut(chunks, reachable))))
            }
        };
        Client::new(service_fn(send), "default")
    }

    async fn admit_and_answer(&self, request: Request<Body>) -> Answer {
        if request.method() != Method::GET {
            self.writes.fetch_add(1, Relaxed);
            let verdict = self.admission.when(|now| (!now.hangs).then(|| now.refusal.clone()));
            if let Some(refusal) = verdict.await {
                return refuse(refusal);
            }
        }
        self.answer(request).await
    }

    async fn answer(&self, request: Request<Body>) -> Answer {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(bad_request);
        body.and_then(|body| self.route(&head, &body)).unwrap_or_else(refuse)
    }

    fn route(&self, head: &Parts, body: &[u8]) -> Result<Answer, Failure> {
        let segments = head.uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> =
            segments.map(|s| percent_decode_str(s).decode_utf8_lossy()).collect();
        let path: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        let mut store = self.store();
        let (api, rest) = match &path[..] {
            ["api", version, rest @ ..] if !rest.is_empty() => (("", *version), rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => ((*group, *version), rest),
            path if head.method == Method::GET => return describe(&store, head, path),
            _ => return Err(unknown(head)),
        };
        let target = Target::find(&store, api, rest)?;
        act(&mut store, &target, head, body)
    }
}

/// Answers the requests that are about the server, not about objects.
fn describe(store: &Store, head: &Parts, path: &[&str]) -> Result<Answer, Failure> {
    let catalog = store.catalog();
    let answer = match *path {
        [root @ ("api" | "apis")] if header_of(head, header::ACCEPT).contains(AGGREGATED) => {
            Some(with_type(AGGREGATED, json(&catalog.aggregated(root == "api"))))
        }
        ["api"] => Some(json(&catalog.core_versions())),
        ["apis"] => Some(json(&catalog.named_groups())),
        ["apis", group] => catalog.group(group).as_ref().map(json),
        ["api", version] => catalog.resource_list("", version).as_ref().map(json),
        ["apis", group, version] => catalog.resource_list(group, version).as_ref().map(json),
        ["version"] => Some(json(&Info {
            major: "1".into(),
            minor: "34".into(),
            git_version: "v1.34.0-fake".into(),
            ..Default::default()
        })),
        ["healthz" | "livez" | "readyz"] => Some(Response::new(whole(Ok("ok".into())))),
        _ => return Err(unknown(head)),
    };
    answer.ok_or_else(not_served)
}

fn act(store: &mut Store, target: &Target, head: &Parts, body: &[u8]) -> Result<Answer, Failure> {
    let parameters = Parameters::parse(head.uri.query().unwrap_or_default())?;
    let form = form(header_of(head, header::ACCEPT))?;
    let object = match (&head.method, target.name.as_deref().map(|name| target.named(name))) {
        (&Method::GET, None) if parameters.watch => {
            let lines = feed::watch(store, target, &parameters, form)?;
            return Ok(with_type(JSON, Response::new(lines.err_into().boxed())));
        }
        (&Method::GET, None) => return Ok(json(&feed::list(store, target, &parameters, form)?)),
        (&Method::GET, Some(name)) if !parameters.watch => {
            feed::reached(store, &parameters)?;
            store.collection(target.definition.resource())?.get(&name)?
        }
        (&Method::POST, None) => {
            let created = write::create(store, target, write::decode(body)?)?;
            return Ok(with_status(StatusCode::CREATED, json(&form.show(created))));
        }
        (&Method::PUT, Some(name)) => write::replace(store, target, name, write::decode(body)?)?,
        (&Method::PATCH, Some(name)) if header_of(head, header::CONTENT_TYPE) == APPLY => {
            let (applied, is_new) = apply::apply(store, target, name, &parameters, body)?;
            let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
            return Ok(with_status(status, json(&form.show(applied))));
        }
        (&Method::PATCH, Some(name)) => {
            write::patch(store, target, name, (header_of(head, header::CONTENT_TYPE), body))?
        }
        (&Method::DELETE, Some(name)) if !target.status => {
            let options = if body.is_empty() { Default::default() } else { write::decode(body)? };
            let last = write::delete(store, target, name, options)?;
            if last.finalizers().is_empty() && !target.definition.returns_deleted_object() {
                return Ok(json(&WireStatus::from(Status::success().boxed())));
            }
            last
        }
        _ => return Err(unknown(head)),
    };
    Ok(json(&form.show(object)))
}

/// The first of the accepted media types that can be served.
fn form(accept: &str) -> Result<Form, Failure> {
    let form = |media_type: &str| match media_type.trim() {
        "" | "*/*" | JSON => Some(Form::Whole),
        other => (other.starts_with(JSON) && other.contains("as=PartialObjectMetadata"))
            .then_some(Form::Metadata),
    };
    let first = accept.split(',').find_map(form);
    first.ok_or_else(|| not_modelled(format_args!("the media type {accept}")))
}

fn header_of(head: &Parts, name: header::HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn refuse(failure: Failure) -> Answer {
    let code = StatusCode::from_u16(failure.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    with_status(code, json(&WireStatus::from(failure)))
}

fn unknown(head: &Parts) -> Failure {
    not_modelled(format_args!("{} {}", head.method, head.uri))
}

fn unreachable() -> Error {
    Error::new(Reason::Unreachable, "the FakeCluster is unreachable")
}

fn json(value: &impl Serialize) -> Answer {
    let bytes = serde_json::to_vec(value).map(Bytes::from).map_err(BoxError::from);
    with_type(JSON, Response::new(whole(bytes)))
}

fn whole(bytes: Result<Bytes, BoxError>) -> Chunks {
    stream::once(ready(bytes)).boxed()
}

fn with_type(media_type: &'static str, mut answer: Answer) -> Answer {
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    answer
}

fn with_status(status: StatusCode, mut answer: Answer) -> Answer {
    *answer.status_mut() = status;
    answer
}

fn until_cut(chunks: Chunks, reachable: CancellationToken) -> Chunks {
    let intact = chunks.take_until(reachable.clone().cancelled_owned());
    let end =
        stream::once(async move { reachable.is_cancelled().then(|| Err(unreachable().into())) });
    intact.chain(end.filter_map(ready)).boxed()
}

fn into_body(chunks: Chunks) -> StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>> {
    StreamBody::new(chunks.map_ok(Frame::data).boxed())
}
