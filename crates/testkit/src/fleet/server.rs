//! One member's HTTP server.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, sync::mpsc::Receiver, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Collection, Member, Record, collection::Snapshot, encoding::Encoding};
use crate::{
    Identity,
    scripted::{self, defaults},
    tools::NEWEST_MINOR,
};

/// Objects that are ready together are written together, up to this many.
const BATCH: usize = 8;

/// As on a real server.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

type Chunks = BoxStream<'static, Vec<u8>>;
type Answer = (u16, String, Chunks);
type Query = HashMap<String, String>;

pub(super) fn acceptor(identity: &Identity) -> Result<TlsAcceptor> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub(super) async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    member: Arc<Member>,
    stop: CancellationToken,
) {
    let mut standing = defaults::answers();
    if let Some((_, groups)) = standing.get_mut("/apis") {
        *groups = defaults::discovery("corpus.example.com", &[("Release", "Namespaced", None)]);
    }
    // Its protobuf is made with the newest types.
    if let Some((_, version)) = standing.get_mut("/version") {
        version["minor"] = NEWEST_MINOR.to_string().into();
        version["gitVersion"] = format!("v1.{NEWEST_MINOR}.0").into();
    }
    let standing = Arc::new(standing);
    while let Ok((socket, _)) = listener.accept().await {
        let (tls, member, standing) = (tls.clone(), Arc::clone(&member), Arc::clone(&standing));
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            let _ = socket.set_nodelay(true);
            let Ok(socket) = tls.accept(socket).await else { return };
            let (served, builder) = (Arc::clone(&member), Builder::new(TokioExecutor::new()));
            let service = service_fn(move |request| {
                let (code, media_type, chunks) = route(&served, &standing, &request);
                let sender = Arc::clone(&served);
                let frames = chunks.map(move |chunk| {
                    sender.sent.fetch_add(chunk.len(), Relaxed);
                    Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))
                });
                let head =
                    Response::builder().status(code).header(header::CONTENT_TYPE, media_type);
                ready(head.body(StreamBody::new(frames)))
            });
            member.connections.fetch_add(1, Relaxed);
            // Clients hang up as they please.
            let _ = builder.serve_connection(TokioIo::new(socket), service).await;
            member.connections.fetch_sub(1, Relaxed);
        }));
    }
}

fn route(member: &Member, standing: &scripted::Standing, request: &Request<Incoming>) -> Answer {
    let path = request.uri().path();
    if let Some((media_type, body)) = standing.get(path) {
        return (200, media_type.to_string(), once(body.to_string()));
    }
    let Some(collection) = member.collections.values().find(|c| c.kind.path() == path) else {
        return failure(404, "NotFound");
    };
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let query: Query = query.into_owned().collect();
    let accept = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let encoding =
        Encoding::negotiate(collection.kind, accept.unwrap_or_default(), &collection.records());
    match query.get("watch").map(String::as_str) {
        Some("true" | "1") => watch(collection, &query, encoding),
        _ => list(collection.snapshot(), &query, encoding),
    }
}

fn list(Snapshot { records, version }: Snapshot, query: &Query, encoding: Encoding) -> Answer {
    let start = match query.get("continue").filter(|token| !token.is_empty()) {
        Some(token) => token.strip_prefix(&format!("{version}-")).and_then(|at| at.parse().ok()),
        None => Some(0),
    };
    let Some(start) = start.filter(|&start| start <= records.len()) else {
        return failure(410, "Expired");
    };
    let limit = query.get("limit").and_then(|limit| limit.parse().ok()).filter(|&limit| limit > 0);
    let end = records.len().min(start.saturating_add(limit.unwrap_or(usize::MAX)));
    let token = if end < records.len() { format!("{version}-{end}") } else { String::new() };
    let head = encoding.list_head(&records[start..end], version, &token);
    let items = batches(start, end, move |index, out| {
        encoding.list_item(&records[index], index == start, out);
    });
    let body = once(head).chain(items).chain(once(encoding.list_tail()));
    (200, encoding.media_type(false), body.boxed())
}

fn watch(collection: &Collection, query: &Query, encoding: Encoding) -> Answer {
    let lists = query.get("sendInitialEvents").is_some_and(|value| value == "true");
    let from = query.get("resourceVersion").and_then(|version| version.parse().ok());
    let (Snapshot { records, version }, changes) = collection.watch(from.filter(|_| !lists));
    let mut body = follow(changes, version, encoding);
    if lists {
        let mut end = Vec::new();
        encoding.bookmark(version, true, &mut end);
        let added = batches(0, records.len(), move |index, out| {
            encoding.event("ADDED", &records[index], out);
        });
        body = added.chain(once(end)).chain(body).boxed();
    }
    let seconds = query.get("timeoutSeconds").and_then(|seconds| seconds.parse().ok());
    let end = tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(3600)));
    (200, encoding.media_type(true), body.take_until(end).boxed())
}

fn follow(changes: Receiver<Record>, version: u64, encoding: Encoding) -> Chunks {
    let next = move |state: Option<(Receiver<Record>, u64)>| async move {
        let ((mut changes, mut version), mut batch, mut out) = (state?, Vec::new(), Vec::new());
        match timeout(BOOKMARK_INTERVAL, changes.recv_many(&mut batch, BATCH)).await {
            Err(_) => encoding.bookmark(version, false, &mut out),
            Ok(0) => {
                encoding.expiry(&mut out);
                return Some((out, None));
            }
            Ok(_) => batch.iter().for_each(|record| {
                encoding.event("MODIFIED", record, &mut out);
                version = record.version;
            }),
        }
        Some((out, Some((changes, version))))
    };
    stream::unfold(Some((changes, version)), next).boxed()
}

fn batches(
    start: usize,
    end: usize,
    write: impl Fn(usize, &mut Vec<u8>) + Send + 'static,
) -> Chunks {
    let batches = (start..end).step_by(BATCH).map(move |first| {
        let mut out = Vec::with_capacity(BATCH * (16 << 10));
        (first..end.min(first + BATCH)).for_each(|index| write(index, &mut out));
        out
    });
    stream::iter(batches).boxed()
}

fn once(bytes: impl Into<Vec<u8>>) -> Chunks {
    stream::iter([bytes.into()]).boxed()
}

fn failure(code: u16, reason: &str) -> Answer {
    (code, "application/json".into(), once(scripted::status(code, reason).to_string()))
}
