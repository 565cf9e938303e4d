//! Logs, shells and ports: where they go, what the member is sent, and when they end.

use std::{io, sync::Arc};

use fleetwatch::{Options, Watch};
use fleetwatch_gateway::{GatewayBuilder, PassThrough};
use http::Version;
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use parking_lot::Mutex;
use serde_json::json;
use testkit::{eventually, eventually_eq, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::{
    fleets::Fleet,
    front::{Answer, Front},
    kubelet::{Kubelet, MEMBER_TOKEN},
    listener::Listener,
};

const PODS: &str = "/api/v1/namespaces/shop/pods";

/// The members `eu` and `us`. Both have the pod `shop/web`, and `eu` also has `shop/only`.
struct Shop {
    fleet: Fleet,
    eu: Kubelet,
    us: Kubelet,
    _servers: Vec<AbortOnDropHandle<()>>,
}

impl Shop {
    async fn new() -> Self {
        let watches = ["pods", "deploy"].map(|name| name.parse::<Watch>().unwrap());
        let (fleet, mut _servers) = (Fleet::new(Options::default(), watches), Vec::new());
        let eu = Kubelet::new("eu", &["shop/web", "shop/only"]).await;
        let us = Kubelet::new("us", &["shop/web"]).await;
        for kubelet in [&eu, &us] {
            let (member, server) = kubelet.listening().await;
            fleet.registry.insert(member);
            _servers.push(server);
        }
        Self { fleet, eu, us, _servers }
    }

    fn gateway(&self) -> GatewayBuilder {
        self.fleet.gateway().pass_through(PassThrough::ALL.iter().copied())
    }
}

async fn shell(front: &Front, pod: &str) -> TokioIo<Upgraded> {
    let answer = front.upgrading("SPDY/3.1").connect("POST", &format!("{PODS}/{pod}/exec")).await;
    assert_eq!(answer.status(), 101);
    TokioIo::new(hyper::upgrade::on(answer).await.unwrap())
}

async fn assert_echoes(tunnel: &mut TokioIo<Upgraded>) {
    tunnel.write_all(b"ping").await.unwrap();
    assert_eq!(within("an echo", tunnel.read_u32()).await.unwrap().to_be_bytes(), *b"ping");
}

async fn assert_ends(mut tunnel: TokioIo<Upgraded>) {
    assert_eq!(within("the tunnel to end", tunnel.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_405_names_the_flag_or_the_member_to_ask() {
    let shop = Shop::new().await;
    let front = Front::ready(shop.fleet.gateway().pass_through([PassThrough::Logs])).await;
    for (method, path, words) in [
        ("POST", "only/exec", "--pass-through exec"),
        ("GET", "only/attach", "--pass-through exec"),
        ("GET", "only/portforward", "--pass-through port-forward"),
        ("POST", "only/log", "does not take POST"),
        ("DELETE", "only", "write to the member eu itself"),
        ("PATCH", "web@us", "write to the member us itself"),
        ("PUT", "web/status", "one of the members eu, us itself"),
        ("GET", "only/proxy/admin", "ask the member eu itself for pods/proxy"),
        ("DELETE", "absent", "write to the member itself"),
    ] {
        front.send(method, &format!("{PODS}/{path}"), vec![]).await.assert_refused(405, words);
    }
    let off = Front::ready(shop.fleet.gateway()).await;
    off.get(&format!("{PODS}/only/log")).await.assert_refused(405, "--pass-through logs");
    assert!(shop.eu.take_seen().is_empty());
    assert_eq!(off.get(&format!("{PODS}/only/status")).await.json["metadata"]["name"], "only");
}

#[tokio::test]
async fn kubectl_logs_reaches_the_member_that_it_named_in_every_view() {
    let shop = Shop::new().await;
    let listener = Listener::start(&Front::ready(shop.gateway()).await).await;
    let logs = async |view, args: &str| {
        listener.kubectl(view).output(["logs"].into_iter().chain(args.split(' '))).await
    };
    for (view, args, expected) in [
        ("", "-n shop only", "log of only in eu\n"),
        ("", "-n shop web@us", "log of web in us\n"),
        ("", "-n shop@us web", "log of web in us\n"),
        ("", "-n shop -l fleetwatch.dev/cluster=us", "log of web in us\n"),
        ("", "-n shop -l app=web", "log of only in eu\nlog of web in eu\nlog of web in us\n"),
        ("/qualified", "-n shop web@eu --previous", "log of web in eu\n"),
        ("/partitioned", "-n shop@us -l app=web", "log of web in us\n"),
        ("/clusters/us", "-n shop web", "log of web in us\n"),
    ] {
        let output = logs(view, args).await;
        // kubectl takes the pods of a selector in no order.
        let mut lines = Vec::from_iter(output.stdout.split_inclusive('\n'));
        lines.sort_unstable();
        assert_eq!(lines.concat(), expected, "{view} {args}: {}", output.stderr);
    }
    shop.eu.take_seen();
    shop.us.take_seen();
    for (view, args, words) in [
        ("", "-n shop web", "exists in 2 members"),
        ("", "-n shop only@us", "not found"),
        ("", "-n shop deploy/web", "--context fleet-partitioned with -n shop@CLUSTER"),
        ("", "-n shop@us deploy/web", "--context fleet/us"),
        ("/qualified", "-n shop deploy/web@us", "--context fleet/us"),
        ("/clusters/us", "-n shop only", "not found"),
    ] {
        let output = logs(view, args).await;
        assert!(output.stderr.contains(words), "{view} {args}: {output:?}");
    }
    assert!(shop.eu.take_seen().is_empty() && shop.us.take_seen().is_empty());
}

#[tokio::test]
async fn the_member_is_sent_only_what_is_on_the_lists() {
    let shop = Shop::new().await;
    let front = Front::ready(shop.gateway()).await;
    let offers = "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.c2VjcmV0, other";
    let nosy = front.upgrading("websocket").with("sec-websocket-protocol", offers);
    let nosy = nosy
        .with("connection", "Upgrade, authorization")
        .with("cookie", "a=b")
        .with("x-remote-user", "root");
    let query =
        "command=sh&command=-c&command=a%26b&insecureSkipTLSVerifyBackend=true&path=/x&tty=1";
    let answer = nosy.connect("GET", &format!("{PODS}/only/exec?{query}")).await;
    let names = |headers: &http::HeaderMap| {
        let mut names = Vec::from_iter(headers.keys().map(ToString::to_string));
        names.sort();
        names.join(" ")
    };
    assert_eq!(names(answer.headers()), "connection date sec-websocket-protocol upgrade");
    assert_echoes(&mut TokioIo::new(hyper::upgrade::on(answer).await.unwrap())).await;

    let [seen] = &shop.eu.take_seen()[..] else { panic!("not one request") };
    assert_eq!(seen.uri, *format!("{PODS}/only/exec?command=sh&command=-c&command=a%26b&tty=1"));
    assert_eq!(
        names(&seen.headers),
        "accept authorization connection host sec-websocket-key sec-websocket-protocol \
         sec-websocket-version upgrade user-agent"
    );
    assert_eq!(seen.headers["authorization"], format!("Bearer {MEMBER_TOKEN}"));
    assert_eq!(seen.headers["connection"], "Upgrade");
    assert_eq!(seen.headers["sec-websocket-protocol"], "v5.channel.k8s.io");

    for name in ["impersonate-user", "impersonate-group", "impersonate-extra-scopes"] {
        front
            .with(name, "x")
            .get(&format!("{PODS}/only/log"))
            .await
            .assert_refused(403, "impersonation");
    }
    for path in [
        "shop/pods/../log",
        "shop/pods/%2e%2e/log",
        "shop/pods/only%2f..%2fweb/log",
        "shop/pods/only%252fx/log",
        "shop/pods/only/log/../exec",
        "shop/pods/only/log%2f..%2fexec",
        "shop/pods/only/../../secrets/log",
        "shop%2f..%2fkube-system/pods/only/log",
        "../pods/only/log",
    ] {
        let code = front.code(&format!("/clusters/eu/api/v1/namespaces/{path}")).await;
        assert!([400, 405].contains(&code), "{path}: {code}");
    }
    front.send("POST", &format!("{PODS}/only/exec"), vec![]).await.assert_refused(400, "upgrade");
    assert!(shop.eu.take_seen().is_empty());

    let log = front.get(&format!("{PODS}/only/log")).await;
    assert_eq!(log.headers["content-type"], "text/plain");
    assert!(!log.headers.contains_key("set-cookie"));
}

#[tokio::test]
async fn only_a_101_opens_a_tunnel_and_no_redirect_is_followed() {
    let shop = Shop::new().await;
    let front = Front::ready(shop.gateway()).await.upgrading("SPDY/3.1");
    for (theirs, ours, words) in [
        (200, 502, "200 OK, which is not passed on"),
        (302, 502, "302 Found, which is not passed on"),
        (307, 502, "not passed on"),
        (400, 400, "no [2J (in the member eu)"),
        (401, 502, "the member eu answered 401"),
        (403, 403, "does not allow this to the gateway's credentials"),
        (500, 502, "500"),
    ] {
        let path = format!("{PODS}/only/exec?container=status-{theirs}");
        let answer = Answer::read(front.connect("POST", &path).await).await;
        answer.assert_refused(ours, words);
        assert!(!answer.headers.contains_key("location"));
        assert!(shop.eu.take_seen().iter().all(|seen| seen.uri == *path));
    }
    assert_eq!(front.gateway.stats().open_streams, 0);
}

#[tokio::test]
async fn streams_count_against_the_limit_and_end_with_their_member_or_a_drain() {
    let shop = Shop::new().await;
    let front = Front::ready(shop.gateway().max_streams(3)).await;
    let (mut eu, us) = (shell(&front, "web@eu").await, shell(&front, "web@us").await);
    let log = front.open("GET", &format!("{PODS}/web@us/log?follow=true"), vec![]).await;
    front.get(&format!("{PODS}/only/log")).await.assert_refused(429, "3 open streams");

    shop.fleet.registry.remove("us");
    assert_ends(us).await;
    assert!(within("the log to end", log.into_body().collect()).await.is_err());
    assert_echoes(&mut eu).await;
    drop(shell(&front, "only").await);
    eventually_eq("the open streams", 1, || async { front.gateway.stats().open_streams }).await;

    front.gateway.drain();
    assert_ends(eu).await;
    front.get(&format!("{PODS}/only/log")).await.assert_refused(503, "shutting down");
}

#[tokio::test]
async fn a_log_that_is_not_read_fills_no_memory_and_stalls_no_watch() {
    let shop = Shop::new().await;
    let front = Front::ready(shop.gateway()).await;
    let mut watch = front.follow(&format!("/qualified{PODS}")).await;
    let _unread = front.open("GET", &format!("{PODS}/only/log?container=endless"), vec![]).await;
    assert_eq!(shop.eu.take_seen()[0].version, Version::HTTP_11);

    let last = Mutex::new(0);
    let has_stopped =
        || async { std::mem::replace(&mut *last.lock(), shop.eu.produced()) == shop.eu.produced() };
    eventually("the member to be held back", has_stopped, |stopped| *stopped).await;
    let pods = Api::<Pod>::namespaced(shop.eu.cluster.client(), "shop");
    pods.delete("web", &Default::default()).await.unwrap();
    watch.expect(&["DELETED web@eu"]).await;
    assert!(shop.eu.produced() < 64 << 20);
}

#[tokio::test]
async fn a_stream_starts_only_once_it_is_recorded_without_its_arguments() {
    let (shop, lines) = (Shop::new().await, Arc::new(Mutex::new(Vec::new())));
    let (starts, ends) = (lines.clone(), lines.clone());
    let gateway = shop.gateway().audit(move |event| ends.lock().push(json!(event)));
    let gateway = gateway.before_stream(move |event| {
        starts.lock().push(json!(event));
        let is_full = event.name.as_deref() == Some("web");
        async move { if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) } }
    });
    let front = Front::ready(gateway).await.upgrading("websocket");
    let refused = Answer::read(front.connect("GET", &format!("{PODS}/web@eu/exec")).await).await;
    refused.assert_refused(503, "the audit log cannot be written");
    assert!(shop.eu.take_seen().is_empty());

    lines.lock().clear();
    drop(
        front
            .connect("GET", &format!("{PODS}/only/exec?command=mysql+-psecret&command=secret"))
            .await,
    );
    let lines =
        eventually("both lines", || async { lines.lock().clone() }, |all| all.len() == 2).await;
    for (line, (stream, status)) in lines.iter().zip([("start", 100), ("end", 101)]) {
        let fields = ["stream", "status", "verb", "resource", "members", "name", "program"];
        let expected = json!([stream, status, "create", "pods/exec", ["eu"], "only", "mysql"]);
        assert_eq!(json!(fields.map(|field| &line[field])), expected);
        assert!(!line.to_string().contains("secret"));
    }
}
