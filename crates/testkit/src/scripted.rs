//! An in-process API server whose every answer the test writes.
//!
//! It uses no sockets and no timers, so it works on paused time. Use it for replies that a real
//! server cannot be made to give.
//!
//! ```no_run
//! # async fn example() {
//! let (client, mut server) = testkit::scripted::Server::start();
//! // Hand `client` to the code under test, then:
//! server.next().await.fail(429, "TooManyRequests");
//! let watch = server.next().await.stream();
//! watch.event("BOOKMARK", serde_json::json!({"kind": "Pod", "metadata": {"resourceVersion": "7"}}));
//! watch.abort();
//! # }
//! ```

pub(crate) mod defaults;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, stream::Map};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, header};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

type Chunk = io::Result<Bytes>;
type Body = StreamBody<Map<mpsc::UnboundedReceiver<Chunk>, fn(Chunk) -> io::Result<Frame<Bytes>>>>;

/// A content type and a body, by path.
pub(crate) type Standing = HashMap<String, (&'static str, Value)>;

/// The test's end of a scripted client.
///
/// These are answered without the test: `/version`, `/readyz`, `/livez`, `/healthz`, the namespace
/// `kube-system`, and aggregated discovery of pods, configmaps, secrets, namespaces, nodes and deployments.
#[derive(Debug)]
pub struct Server {
    requests: mpsc::UnboundedReceiver<Request>,
    standing: Arc<Mutex<Standing>>,
}

impl Server {
    /// Makes a client, and the server that receives its requests.
    pub fn start() -> (Client, Self) {
        let (sender, requests) = mpsc::unbounded();
        let standing = Arc::new(Mutex::new(defaults::answers()));
        let server = Self { requests, standing: standing.clone() };
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (sender, standing) = (sender.clone(), standing.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.map_err(io::Error::other)?;
                let (reply, response) = oneshot::channel();
                let answer = standing.lock().get(head.uri.path()).cloned();
                let request = Request { head, body, reply, reply_headers: HeaderMap::new() };
                match answer {
                    Some((media, body)) => {
                        request.with_header("content-type", media).json(200, body)
                    }
                    None => drop(sender.unbounded_send(request)),
                }
                response.await.map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused))
            }
        });
        (Client::new(service, "default"), server)
    }

    /// The next request. It panics if none comes: within a day on paused time, which costs nothing,
    /// or within [`PATIENCE`](crate::PATIENCE) on real time.
    pub async fn next(&mut self) -> Request {
        let started = std::time::SystemTime::now();
        for _ in 0..24 * 60 {
            if let Ok(request) =
                tokio::time::timeout(Duration::from_secs(60), self.requests.next()).await
            {
                return request.expect("the client was dropped without another request");
            }
            if started.elapsed().is_ok_and(|elapsed| elapsed >= crate::PATIENCE) {
                break;
            }
        }
        panic!("the client sent no further request")
    }

    /// The next request, if one comes within `wait`.
    pub async fn next_within(&mut self, wait: Duration) -> Option<Request> {
        tokio::time::timeout(wait, self.requests.next()).await.ok().flatten()
    }

    /// From now on answers every request for `path` with this JSON.
    pub fn always(&self, path: &str, body: Value) {
        let mut standing = self.standing.lock();
        let media = standing.get(path).map_or("application/json", |(media, _)| media);
        standing.insert(path.into(), (media, body));
    }

    /// From now on hands requests for `path` to the test, and returns the answer that they had.
    pub fn intercept(&self, path: &str) -> Option<Value> {
        self.standing.lock().remove(path).map(|(_, body)| body)
    }
}

/// A request that awaits its answer. Holding it is a hang; dropping it is a refused connection.
#[derive(Debug)]
pub struct Request {
    head: http::request::Parts,
    body: Bytes,
    reply: oneshot::Sender<Response<Body>>,
    reply_headers: HeaderMap,
}

impl Request {
    /// Its method.
    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// Its path and query.
    pub fn uri(&self) -> &Uri {
        &self.head.uri
    }

    /// Its path.
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    /// A query parameter, decoded.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Whether it asks for a watch, as a streaming list does too.
    pub fn is_watch(&self) -> bool {
        matches!(self.query("watch").as_deref(), Some("1" | "true"))
    }

    /// One of its headers.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Whether the client has stopped waiting.
    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    /// Sets a header of the answer. The content type is JSON unless set.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        let name = HeaderName::try_from(name).expect("a valid header name");
        self.reply_headers.insert(name, value.parse().expect("a valid header value"));
        self
    }

    /// Answers with a status, and leaves the body to the test.
    pub fn respond(mut self, status: u16) -> Reply {
        let (sender, chunks) = mpsc::unbounded();
        let frame: fn(Chunk) -> _ = |chunk| chunk.map(Frame::data);
        let mut response = Response::new(StreamBody::new(chunks.map(frame)));
        *response.status_mut() = StatusCode::from_u16(status).expect("a valid status");
        self.reply_headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        *response.headers_mut() = self.reply_headers;
        let _ = self.reply.send(response);
        Reply(sender)
    }

    /// Answers 200, and leaves the body to the test.
    pub fn stream(self) -> Reply {
        self.respond(200)
    }

    /// Answers with a whole JSON body.
    pub fn json(self, status: u16, body: Value) {
        self.respond(status).send(body.to_string());
    }

    /// Answers with a last page of a list.
    pub fn list(self, resource_version: &str, items: impl IntoIterator<Item = Value>) {
        let (metadata, items) =
            (json!({"resourceVersion": resource_version}), Vec::from_iter(items));
        self.json(
            200,
            json!({"kind": "List", "apiVersion": "v1", "metadata": metadata, "items": items}),
        );
    }

    /// Answers with a [`status`].
    pub fn fail(self, code: u16, reason: &str) {
        self.json(code, status(code, reason));
    }
}

/// The body of an answer. Dropping it ends the body cleanly.
#[derive(Debug)]
pub struct Reply(mpsc::UnboundedSender<Chunk>);

impl Reply {
    /// Sends one chunk, which the client reads as one.
    pub fn send(&self, chunk: impl Into<Bytes>) {
        let _ = self.0.unbounded_send(Ok(chunk.into()));
    }

    /// Sends a watch event of a type such as `ADDED` or `ERROR`.
    pub fn event(&self, kind: &str, object: Value) {
        self.send(format!("{{\"type\":{},\"object\":{object}}}\n", json!(kind)));
    }

    /// Whether the client has dropped the body.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }

    /// Ends the body cleanly.
    pub fn end(self) {}

    /// Breaks the body off, as a reset connection does.
    pub fn abort(self) {
        let _ = self.0.unbounded_send(Err(io::ErrorKind::ConnectionReset.into()));
    }
}

/// A failure as the API server words it, for a body or an `ERROR` event.
pub fn status(code: u16, reason: &str) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": format!("scripted failure: {reason}"),
    })
}
