//! A member whose pods have logs and shells. A real API server has none without a kubelet, and
//! cannot be made to redirect, nor to show the request that it was sent.

use std::{convert::Infallible, io, sync::Arc};

use bytes::Bytes;
use fleetwatch::{Connection, FakeCluster, Member};
use futures::{StreamExt, stream};
use http::{Request, Response, header, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, client::Body};
use parking_lot::Mutex;
use serde_json::json;
use testkit::{Authority, Kubeconfig};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::listener::acceptor;

pub(super) const MEMBER_TOKEN: &str = "the-members-own-token";

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Each pod's log is `log of POD in MEMBER`, and each of its upgraded connections is an echo.
///
/// The container says how it answers otherwise: `status-CODE` with that status, and `endless` with
/// a log that has no end.
#[derive(Clone)]
pub(super) struct Kubelet {
    name: &'static str,
    pub(super) cluster: FakeCluster,
    /// The requests for streams, and for where it redirects to.
    seen: Arc<Mutex<Vec<Parts>>>,
    /// How many bytes of endless logs have been taken from it.
    produced: Arc<Mutex<usize>>,
}

impl Kubelet {
    /// It has these pods, each written as `NAMESPACE/NAME`, with the label `app=web`.
    pub(super) async fn new(name: &'static str, pods: &[&str]) -> Self {
        let cluster = FakeCluster::new();
        for (namespace, pod) in pods.iter().map(|pod| pod.split_once('/').unwrap()) {
            let home = json!({"metadata": {"name": namespace}});
            let home: k8s_openapi::api::core::v1::Namespace = serde_json::from_value(home).unwrap();
            let _ = Api::all(cluster.client()).create(&Default::default(), &home).await;
            let pod = json!({
                "metadata": {"name": pod, "labels": {"app": "web"}},
                "spec": {"containers": [{"name": "main"}]},
            });
            let pod: Pod = serde_json::from_value(pod).unwrap();
            Api::namespaced(cluster.client(), namespace)
                .create(&Default::default(), &pod)
                .await
                .unwrap();
        }
        Self { name, cluster, seen: Arc::default(), produced: Arc::default() }
    }

    /// It is reached without a socket, so it works on paused time, but cannot upgrade.
    pub(super) fn in_memory(&self) -> Member {
        let kubelet = self.clone();
        let service =
            tower::service_fn(move |request: Request<Body>| kubelet.clone().answer(request));
        Member::new(self.name, Connection::from_client(kube::Client::new(service, "default")))
    }

    /// It speaks HTTP/2 and HTTP/1.1 over TLS, until the handle is dropped.
    pub(super) async fn listening(&self) -> (Member, AbortOnDropHandle<()>) {
        let (authority, kubelet) = (Authority::generate(), self.clone());
        let (acceptor, socket) =
            (acceptor(&authority), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("https://{}", socket.local_addr().unwrap());
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (handshake, kubelet) = (acceptor.accept(stream), kubelet.clone());
                let service = hyper::service::service_fn(move |request: Request<Incoming>| {
                    kubelet.clone().answer(request.map(|_| Body::empty()))
                });
                tokio::spawn(async move {
                    let (server, stream) =
                        (auto::Builder::new(TokioExecutor::new()), handshake.await?);
                    server.serve_connection_with_upgrades(TokioIo::new(stream), service).await
                });
            }
        });
        let kubeconfig = Kubeconfig::new(self.name, &url).with_ca(&authority.pem());
        let member = fleetwatch_tests::member(self.name, &kubeconfig.with_token(MEMBER_TOKEN));
        (member, AbortOnDropHandle::new(task))
    }

    /// The requests since the last call.
    pub(super) fn take_seen(&self) -> Vec<Parts> {
        std::mem::take(&mut self.seen.lock())
    }

    pub(super) fn produced(&self) -> usize {
        *self.produced.lock()
    }

    async fn answer(self, mut request: Request<Body>) -> Result<Answer, Infallible> {
        *request.uri_mut() = request.uri().path_and_query().unwrap().clone().into();
        let path: Vec<_> = request.uri().path().split('/').map(str::to_owned).collect();
        if path.len() < 8 && path[1] != "elsewhere" {
            let answer = self.cluster.client().send(request).await.unwrap();
            return Ok(answer.map(|body| body.map_err(io::Error::other).boxed_unsync()));
        }
        let (upgrade, (head, _)) = (hyper::upgrade::on(&mut request), request.into_parts());
        let query = head.uri.query().unwrap_or_default().to_owned();
        let protocol = head.headers.get(header::UPGRADE).cloned();
        self.seen.lock().push(head);

        let mut answer =
            Response::builder().header("set-cookie", "a=b").header("content-type", "text/html");
        let mut chunks =
            stream::iter([format!("log of {} in {}\n", path[path.len() - 2], self.name)]).boxed();
        if let Some((_, code)) = query.split_once("container=status-") {
            answer = answer.status(&code[..3]).header("location", "/elsewhere");
            chunks =
                stream::iter([json!({"kind": "Status", "message": "no\u{1b}[2J"}).to_string()])
                    .boxed();
        } else if let Some(protocol) = protocol {
            answer = answer.status(101).header("connection", "Upgrade").header("upgrade", protocol);
            answer = answer.header("sec-websocket-protocol", "v5.channel.k8s.io");
            chunks = stream::empty().boxed();
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                let _ = tokio::io::copy(&mut from, &mut to).await;
            });
        } else if query.contains("container=endless") {
            let more = move || {
                *self.produced.lock() += 1 << 16;
                "x".repeat(1 << 16)
            };
            chunks = stream::repeat_with(more).boxed();
        } else if query.contains("follow=true") {
            chunks = chunks.chain(stream::pending()).boxed();
        }
        let frames = chunks.map(|text| Ok(Frame::data(Bytes::from(text))));
        Ok(answer.body(StreamBody::new(frames).boxed_unsync()).unwrap())
    }
}
