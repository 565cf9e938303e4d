//! One client's connection: TLS, HTTP, and the limits on its silence.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use futures::TryFutureExt;
use http::{Request, Response};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::{io::InspectReader, sync::CancellationToken};
use tower::{BoxError, Service, ServiceExt};

use super::stall::{self, STALL_TIMEOUT};
use crate::peers;

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may go without a whole first request. In HTTP/1.1, also each later one.
pub(super) const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// An HTTP/2 client that vanishes gives up its watches within twice this.
const PING: Duration = Duration::from_secs(30);
/// Go's clients open another connection past this.
const STREAMS: u32 = 1000;
/// Room for the longest URL, which is 64 KiB, and a large token.
const HEADER_BYTES: u32 = 128 << 10;

/// Who may connect. The name that a client asks for decides which of these it gets.
#[derive(Clone)]
pub(in crate::serving) struct Tls {
    pub(in crate::serving) readers: Option<Arc<ServerConfig>>,
    /// It requires the replicas' own certificate.
    pub(in crate::serving) peers: Option<Arc<ServerConfig>>,
}

/// Marks a request that has come from another replica.
#[derive(Clone, Copy)]
pub(in crate::serving) struct FromPeer;

/// What answers requests.
pub(in crate::serving) trait Handler:
    Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub(super) async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    tls: Option<Tls>,
    service: impl Handler,
    closing: CancellationToken,
) -> Result<(), BoxError> {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(STALL_TIMEOUT));
    let stream = Box::pin(stream);
    let Some(tls) = tls else { return exchange(stream, false, service, closing).await };
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let for_peers =
            tls.peers.filter(|_| start.client_hello().server_name() == Some(peers::SERVER_NAME));
        let mark = for_peers.is_some().then_some(FromPeer);
        let config = for_peers.or(tls.readers).ok_or("this port is for other replicas")?;
        Ok::<_, BoxError>((start.into_stream(config).await?, mark))
    };
    let Some(shaken) = closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await
    else {
        return Ok(());
    };
    let (stream, mark) = shaken??;
    let service = service.map_request(move |mut request: Request<Incoming>| {
        if let Some(mark) = mark {
            request.extensions_mut().insert(mark);
        }
        request
    });
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    exchange(stream, is_http2, service, closing).await
}

pub(super) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    service: impl Handler,
    closing: CancellationToken,
) -> Result<(), BoxError> {
    let asked = CancellationToken::new();
    let service = hyper::service::service_fn(|request| {
        asked.cancel();
        let answer = service.clone().oneshot(request);
        answer.map_ok(move |answer| if is_http2 { answer.map(stall::timed) } else { answer })
    });
    if !is_http2 {
        // An upgrade takes the socket out of hyper's hands. It must still count as a connection.
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        let stream = InspectReader::new(stream, move |_| _ = &guard);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
        drive(connection, |connection| connection.graceful_shutdown(), &asked, &closing).await?;
        closed.cancelled().await;
        return Ok(());
    }
    let mut http = http2::Builder::new(stall::Executor);
    http.timer(TokioTimer::new()).max_concurrent_streams(STREAMS);
    http.keep_alive_interval(PING).keep_alive_timeout(PING).max_header_list_size(HEADER_BYTES);
    let connection = http.serve_connection(TokioIo::new(stream), service);
    drive(connection, |connection| connection.graceful_shutdown(), &asked, &closing).await
}

/// Runs a connection to its end. `asked` is cancelled by its first request.
async fn drive<C: Future<Output = hyper::Result<()>>>(
    connection: C,
    shut_down: impl FnOnce(Pin<&mut C>),
    asked: &CancellationToken,
    closing: &CancellationToken,
) -> Result<(), BoxError> {
    // hyper would wait for ever for HTTP/2's preface.
    let is_silent = async { timeout(HEADER_TIMEOUT, asked.cancelled()).await.is_err() };
    let mut connection = pin!(connection);
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        true = is_silent => return Err("no request came".into()),
        () = closing.cancelled() => shut_down(connection.as_mut()),
    }
    Ok(connection.await?)
}
