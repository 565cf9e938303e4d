//! Requests that go straight to a gateway's service, so that they also work on paused time.

use std::{fmt::Debug, time::Duration};

use bytes::Bytes;
use fleetwatch_gateway::{Body, Gateway, GatewayBuilder};
use http::{HeaderMap, Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client, server};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::Value;
use testkit::{eventually, within};
use tower::ServiceExt;

pub(super) const TOKEN: &str = "the-gateway's-own-token";
pub(super) const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub(super) const STREAMING_LIST: &str =
    "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

#[derive(Clone)]
pub(super) struct Front {
    pub(super) gateway: Gateway,
    headers: HeaderMap,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) headers: HeaderMap,
    pub(super) bytes: Bytes,
    /// Null unless the bytes are JSON.
    pub(super) json: Value,
}

/// An open watch.
pub(super) struct Feed {
    body: Body,
    unread: Vec<u8>,
}

impl Front {
    pub(super) fn starting(builder: GatewayBuilder) -> Self {
        Self::of(builder.token(format!("{TOKEN}\n")).start())
    }

    pub(super) fn of(gateway: Gateway) -> Self {
        Self { gateway, headers: HeaderMap::new() }.bearing(TOKEN)
    }

    pub(super) async fn ready(builder: GatewayBuilder) -> Self {
        let front = Self::starting(builder);
        assert!(within("the gateway to be ready", front.gateway.wait_ready()).await);
        front
    }

    pub(super) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut front = self.clone();
        front.headers.insert(name, value.parse().unwrap());
        front
    }

    pub(super) fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub(super) fn anonymous(&self) -> Self {
        Self { gateway: self.gateway.clone(), headers: HeaderMap::new() }
    }

    pub(super) async fn open(&self, method: &str, path: &str, body: Vec<u8>) -> Response<Body> {
        let body = http_body_util::Full::new(Bytes::from(body));
        let mut request = Request::builder().method(method).uri(path).body(body).unwrap();
        *request.headers_mut() = self.headers.clone();
        self.gateway.clone().oneshot(request).await.unwrap()
    }

    /// Sends a request over an HTTP/1.1 connection in memory, which can be upgraded.
    pub(super) async fn connect(&self, method: &str, path: &str) -> Response<Incoming> {
        let ((client, server), service) =
            (tokio::io::duplex(4096), TowerToHyperService::new(self.gateway.clone()));
        let served =
            server::conn::http1::Builder::new().serve_connection(TokioIo::new(server), service);
        tokio::spawn(served.with_upgrades());
        let (mut sender, connection) =
            client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
        tokio::spawn(connection.with_upgrades());
        let mut request = Request::builder().method(method).uri(path).body(String::new()).unwrap();
        *request.headers_mut() = self.headers.clone();
        within(path, sender.send_request(request)).await.unwrap()
    }

    /// With the headers that ask for `websocket` or `SPDY/3.1`.
    pub(super) fn upgrading(&self, protocol: &str) -> Self {
        let front = self.with("connection", "Upgrade").with("upgrade", protocol);
        front
            .with("sec-websocket-version", "13")
            .with("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
    }

    pub(super) async fn send(&self, method: &str, path: &str, body: Vec<u8>) -> Answer {
        Answer::read(self.open(method, path, body).await).await
    }

    pub(super) async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, Vec::new()).await
    }

    /// The status alone, so this works for a watch too.
    pub(super) async fn code(&self, path: &str) -> u16 {
        self.open("GET", path, Vec::new()).await.status().as_u16()
    }

    pub(super) async fn until(&self, path: &str, accept: impl Fn(&Answer) -> bool) -> Answer {
        eventually(path, || self.get(path), &accept).await
    }

    pub(super) async fn until_listed(&self, path: &str, names: &[&str]) -> Answer {
        self.until(path, |answer| answer.code == 200 && answer.names() == names).await
    }

    pub(super) async fn watch(&self, path: &str) -> Feed {
        let response = self.open("GET", path, Vec::new()).await;
        assert_eq!(response.status(), 200, "{path}");
        Feed { body: response.into_body(), unread: Vec::new() }
    }

    /// Lists `path`, and watches from there.
    pub(super) async fn follow(&self, path: &str) -> Feed {
        let (list, joiner) = (self.get(path).await, if path.contains('?') { '&' } else { '?' });
        self.watch(&format!("{path}{joiner}watch=1&resourceVersion={}", list.version())).await
    }
}

impl Answer {
    pub(super) async fn read(response: Response<impl BodyExt<Error: Debug>>) -> Self {
        let (parts, body) = response.into_parts();
        let bytes = within("a whole answer", body.collect()).await.unwrap().to_bytes();
        let json = serde_json::from_slice(&bytes).unwrap_or_default();
        Self { code: parts.status.as_u16(), headers: parts.headers, bytes, json }
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.json["items"].as_array().into_iter().flatten().map(name).collect()
    }

    pub(super) fn version(&self) -> u64 {
        assert_eq!(self.code, 200, "{}", self.json);
        version(&self.json)
    }

    pub(super) fn token(&self) -> &str {
        self.json["metadata"]["continue"].as_str().expect("another page")
    }

    pub(super) fn warnings(&self) -> Vec<&str> {
        self.headers.get_all(header::WARNING).iter().map(|value| value.to_str().unwrap()).collect()
    }

    #[track_caller]
    pub(super) fn assert_refused(&self, code: u16, words: &str) {
        let Self { json, .. } = self;
        assert_eq!(self.code, code, "{json}");
        assert!(json["kind"] == "Status" && json["code"] == code, "{json}");
        assert!(json["message"].as_str().unwrap().contains(words), "{json} lacks {words:?}");
    }

    #[track_caller]
    pub(super) fn assert_warns(&self, words: &str) {
        let warnings = self.warnings();
        assert!(warnings.iter().any(|each| each.contains(words)), "{warnings:?} lack {words:?}");
    }
}

impl Feed {
    /// The next event, or how the watch ended.
    pub(super) async fn try_next(&mut self) -> std::io::Result<Option<Value>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line).unwrap()));
            }
            let Some(frame) = self.body.frame().await.transpose()? else {
                assert!(self.unread.is_empty(), "the watch ended within an event");
                return Ok(None);
            };
            self.unread.extend(frame.into_data().unwrap());
        }
    }

    pub(super) async fn next(&mut self) -> Value {
        within("an event", self.try_next()).await.unwrap().expect("the watch to go on")
    }

    /// Requires these events next, each written as `ADDED name`. Returns their objects.
    pub(super) async fn expect(&mut self, expected: &[&str]) -> Vec<Value> {
        let mut objects = Vec::new();
        for expected in expected {
            let mut event = self.next().await;
            let seen = format!("{} {}", event["type"].as_str().unwrap(), name(&event["object"]));
            assert_eq!(seen.trim_end(), *expected, "{event}");
            objects.push(event["object"].take());
        }
        objects
    }

    pub(super) async fn expect_expiry(&mut self) {
        assert_eq!(self.expect(&["ERROR"]).await[0]["code"], 410);
        self.expect_end().await;
    }

    pub(super) async fn expect_end(&mut self) {
        assert_eq!(within("the watch to end", self.try_next()).await.unwrap(), None);
    }
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

pub(super) fn annotation<'a>(object: &'a Value, name: &str) -> &'a Value {
    &object["metadata"]["annotations"][format!("fleetwatch.dev/{name}")]
}

/// On paused time, this returns once every task is waiting.
pub(super) async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
