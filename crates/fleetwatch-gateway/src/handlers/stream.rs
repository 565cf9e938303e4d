//! Passes a request for a log, a shell or a port on to the member that has the pod.
//!
//! Nothing of the caller's request is copied wholesale. The path comes from the cached pod, and each
//! parameter and header is on a list.

use std::io;

use fleetwatch::{InformerManager, Key};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;

use crate::{
    backend,
    body::{Content, Reply},
    failure::Failure,
    pass_through::Subresource,
    request::{
        Protocol, Stream, Upgrade,
        upgrade::{subprotocols, values},
    },
    resource::path_segment,
};

const SPDY_VERSION: HeaderName = HeaderName::from_static("x-stream-protocol-version");

/// The headers of a member's 101 that the caller gets.
const HANDSHAKE: [HeaderName; 3] =
    [header::SEC_WEBSOCKET_ACCEPT, header::SEC_WEBSOCKET_PROTOCOL, SPDY_VERSION];

/// How much of a member's refusal is read, and how much of that is quoted.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const MAX_REFUSAL_CHARS: usize = 1000;

/// A request for a member that has yet to be sent.
pub(crate) struct Call {
    request: Request<Body>,
    upgrade: Option<Upgrade>,
}

impl Call {
    pub(crate) fn new(
        pod: &Key,
        stream: &Stream,
        headers: &HeaderMap,
        upgrade: Option<Upgrade>,
    ) -> Result<Self, Failure> {
        let (subresource, protocol) =
            (stream.subresource, upgrade.as_ref().map(|own| own.protocol));
        let method = match (subresource, protocol) {
            (_, Some(Protocol::WebSocket)) | (Subresource::Log, None) => Method::GET,
            (Subresource::Log, _) | (_, None) => return Err(wrong_protocol(subresource)),
            (_, Some(Protocol::Spdy)) => Method::POST,
        };
        let uri = format!(
            "/api/v1/namespaces/{}/pods/{}/{}?{}",
            path_segment(pod.namespace().unwrap_or_default()),
            path_segment(pod.name()),
            subresource.as_str(),
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(&stream.parameters)
                .finish()
        );
        let request = Request::builder().method(method).uri(uri).body(Body::empty());
        let mut request = request.map_err(Failure::bad_request)?;
        *request.headers_mut() = member_headers(headers, protocol);
        Ok(Self { request, upgrade })
    }

    pub(crate) async fn send(self, member: &InformerManager) -> Result<Reply, Failure> {
        let name = member.name();
        let answer = backend::client(member).send(self.request).await.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Failure::unavailable(format!("the member {name} gave no answer: {cause}"))
        })?;
        match (answer.status(), self.upgrade) {
            (StatusCode::OK, None) => Ok(log(answer.into_body())),
            (StatusCode::SWITCHING_PROTOCOLS, Some(upgrade))
                if Protocol::of(answer.headers()) == Some(upgrade.protocol) =>
            {
                Ok(tunnel(answer, upgrade))
            }
            _ => Err(refusal(name, answer).await),
        }
    }
}

fn member_headers(caller: &HeaderMap, protocol: Option<Protocol>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut set = |name: HeaderName, value: &str| {
        headers.extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    };
    set(header::ACCEPT, "*/*");
    let Some(protocol) = protocol else {
        // That gets the log a connection of its own, where it cannot hold up the member's watches.
        set(header::CONNECTION, "close");
        return headers;
    };
    set(header::CONNECTION, "Upgrade");
    set(header::UPGRADE, protocol.as_str());
    let is_kubernetes = |name: &&str| name.ends_with(".k8s.io");
    match protocol {
        Protocol::WebSocket => {
            for name in [header::SEC_WEBSOCKET_KEY, header::SEC_WEBSOCKET_VERSION] {
                values(caller, name.clone()).take(1).for_each(|value| set(name.clone(), value));
            }
            let offers = Vec::from_iter(subprotocols(caller).filter(is_kubernetes));
            if !offers.is_empty() {
                set(header::SEC_WEBSOCKET_PROTOCOL, &offers.join(", "));
            }
        }
        Protocol::Spdy => {
            let versions = values(caller, SPDY_VERSION).filter(is_kubernetes);
            for version in versions.filter_map(|version| HeaderValue::from_str(version).ok()) {
                headers.append(SPDY_VERSION, version);
            }
        }
    }
    headers
}

/// A container chooses its log's bytes, so they are always sent as plain text.
fn log(body: Body) -> Reply {
    let mut reply = Content::relayed(body).into_reply(Vec::new());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}

fn tunnel(mut answer: Response<Body>, caller: Upgrade) -> Reply {
    let kept = answer.headers().iter().filter(|(name, _)| HANDSHAKE.contains(name));
    let headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    let member: OnUpgrade = hyper::upgrade::on(&mut answer);
    Content::upgraded(headers, caller.protocol.as_str(), async move {
        let (caller, member) =
            tokio::try_join!(caller.connection, member).map_err(io::Error::other)?;
        let (mut caller, mut member) = (TokioIo::new(caller), TokioIo::new(member));
        tokio::io::copy_bidirectional(&mut caller, &mut member).await.map(drop)
    })
}

fn wrong_protocol(subresource: Subresource) -> Failure {
    Failure::bad_request(match subresource {
        Subresource::Log => "pods/log is read as a plain answer or over WebSocket".to_owned(),
        other => {
            format!("pods/{} needs an HTTP/1.1 upgrade to WebSocket or SPDY/3.1", other.as_str())
        }
    })
}

/// A redirect is neither followed nor passed on. Nor is a 401, which would make the caller's client
/// discard credentials that the member has never seen.
async fn refusal(member: &str, answer: Response<Body>) -> Failure {
    let code = answer.status();
    let body = Limited::new(answer.into_body(), MAX_REFUSAL_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let said = serde_json::from_slice::<Status>(&body).ok().and_then(|status| status.message);
    let said = said.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
    let said: String = said
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .take(MAX_REFUSAL_CHARS)
        .collect();
    match code {
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
            Failure::bad_request(format!("{said} (in the member {member})"))
        }
        StatusCode::NOT_FOUND => Failure::not_found(format!("{said} (in the member {member})")),
        StatusCode::TOO_MANY_REQUESTS => {
            Failure::too_many(format!("{said} (in the member {member})"))
        }
        StatusCode::FORBIDDEN => Failure::forbidden(format!(
            "the member {member} does not allow this to the gateway's credentials: {said}"
        )),
        _ if code.is_client_error() || code.is_server_error() => {
            Failure::bad_gateway(format!("the member {member} answered {code}: {said}"))
        }
        _ => Failure::bad_gateway(format!(
            "the member {member} answered {code}, which is not passed on"
        )),
    }
}
