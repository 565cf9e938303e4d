//! OpenAPI documents. They are not cached, so each is read from a member when it is asked for.

use std::{collections::BTreeMap, time::Duration};

use fleetwatch::{InformerManager, ResourceInfo};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use kube::client::Body;
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    backend::{self, Backend},
    body::{Content, Reply},
    failure::Failure,
    identity::Identity,
    request::{OpenApi, Selection, upgrade::values},
    resource::path_segment,
    turns::Turns,
};

/// How many documents are read from members at once, in all and for one user.
const CONCURRENT: usize = 16;
const CONCURRENT_FOR_USER: usize = 2;

/// How many members are tried, and how long each has to begin its answer.
const ATTEMPTS: usize = 3;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.";

/// The headers that go to the member, and those that come back. They let kubectl keep its copy.
const ASKED: [HeaderName; 2] = [header::IF_NONE_MATCH, header::ACCEPT_ENCODING];
const ANSWERED: [HeaderName; 2] = [header::ETAG, header::CONTENT_ENCODING];

pub(crate) struct Schemas(Turns);

#[derive(Serialize)]
struct Index {
    paths: BTreeMap<String, DocumentUrl>,
}

#[derive(Serialize)]
struct DocumentUrl {
    #[serde(rename = "serverRelativeURL")]
    url: String,
}

impl Schemas {
    pub(crate) fn new() -> Self {
        Self(Turns::new(CONCURRENT, CONCURRENT_FOR_USER))
    }

    pub(crate) fn sweep(&self) {
        self.0.sweep();
    }

    pub(super) async fn answer(
        &self,
        backend: &dyn Backend,
        selection: &Selection,
        document: &OpenApi,
        headers: &HeaderMap,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        let mut members = backend.members(&selection.members);
        let (path, version) = match document {
            OpenApi::V3Index => return Ok(index(&backend.resources(selection.view.member()))),
            OpenApi::V2 => ("/openapi/v2".to_owned(), "v2"),
            OpenApi::V3 { group, version } => {
                let is_asked =
                    |own: &ResourceInfo| own.group() == group && own.version() == version;
                members.retain(|member| {
                    backend
                        .caches(member.name())
                        .iter()
                        .any(|own| own.resource().is_some_and(is_asked))
                });
                if members.is_empty() {
                    return Err(Failure::no_route());
                }
                (format!("/openapi/v3/{}", group_version_path(group, version)), "v3")
            }
        };
        let wants_protobuf =
            values(headers, header::ACCEPT).next().is_some_and(|own| own.starts_with(PROTOBUF));
        let media_type = match wants_protobuf {
            true => format!("{PROTOBUF}{version}.v1.0+protobuf"),
            false => "application/json".to_owned(),
        };

        let turn = self.0.take(&identity.key()).await;
        members.sort_by_key(|member| !member.health().is_ready());
        let mut causes = Vec::new();
        for member in members.iter().take(ATTEMPTS) {
            match timeout(ANSWER_TIMEOUT, read(member, &path, &media_type, headers)).await {
                Ok(Ok(reply)) => {
                    return Ok(reply.map(|content| {
                        content.wrap_writer(|writer| async move {
                            let _turn = turn;
                            writer.await
                        })
                    }));
                }
                Ok(Err(cause)) => causes.push(format!("{}: {cause}", member.name())),
                Err(_) => {
                    causes.push(format!("{}: no answer in {ANSWER_TIMEOUT:?}", member.name()))
                }
            }
        }
        Err(Failure::unavailable(format!("no member gave {path} ({})", causes.join("; "))))
    }
}

/// The links have no hashes, since the member that answers can change.
fn index(cached: &[ResourceInfo]) -> Reply {
    let paths = cached.iter().map(|info| group_version_path(info.group(), info.version()));
    let paths =
        paths.map(|path| (path.clone(), DocumentUrl { url: format!("/openapi/v3/{path}") }));
    Content::json(&Index { paths: paths.collect() }).into_reply(Vec::new())
}

fn group_version_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("api/{}", path_segment(version)),
        group => format!("apis/{}/{}", path_segment(group), path_segment(version)),
    }
}

async fn read(
    member: &InformerManager,
    path: &str,
    media_type: &str,
    caller: &HeaderMap,
) -> Result<Reply, tower::BoxError> {
    let mut request = Request::get(path).header(header::ACCEPT, media_type).body(Body::empty())?;
    copy(caller, &ASKED, request.headers_mut());
    let (head, body) = backend::client(member).send(request).await?.into_parts();
    let mut reply = match head.status {
        StatusCode::OK => Content::relayed(body),
        StatusCode::NOT_MODIFIED => Content::whole(""),
        other => return Err(format!("it answered {other}").into()),
    }
    .into_reply(Vec::new());
    *reply.status_mut() = head.status;
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, media_type.try_into()?);
    headers.insert(header::VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
    copy(&head.headers, &ANSWERED, headers);
    Ok(reply)
}

fn copy(from: &HeaderMap, names: &[HeaderName], to: &mut HeaderMap) {
    to.extend(names.iter().filter_map(|name| Some((name.clone(), from.get(name)?.clone()))));
}
