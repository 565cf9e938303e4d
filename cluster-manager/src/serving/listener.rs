//! From a socket to a service: accepting, TLS, HTTP, and draining at a stop.

#[cfg(test)]
mod tests;

use std::{convert::Infallible, pin::pin, time::Duration};

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Service, ServiceExt};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may go without a whole first request. In HTTP/1.1, also each later one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// An HTTP/2 client that vanishes gives up its watches within twice this.
const PING: Duration = Duration::from_secs(30);
/// Go's clients open another connection past this.
const STREAMS: u32 = 1000;
/// Room for the longest URL, which is 64 KiB, and a large token.
const HEADER_BYTES: u32 = 128 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    drain_timeout: Duration,
}

impl Listener {
    pub(super) fn new(
        socket: TcpListener,
        tls: Option<TlsAcceptor>,
        drain_timeout: Duration,
    ) -> Self {
        Self { socket, tls, drain_timeout }
    }

    /// Serves until `closing`, then closes the socket and lets the requests in flight finish.
    pub(super) async fn serve<S, B>(self, service: S, closing: &CancellationToken)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { socket, tls, drain_timeout } = self;
        let (mut connections, mut is_failing) = (JoinSet::new(), false);
        loop {
            let accepted = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok((stream, peer)) => {
                    // Only latency depends on this.
                    let _ = stream.set_nodelay(true);
                    let served = connection(stream, tls.clone(), service.clone(), closing.clone());
                    connections.spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, %error, "a connection failed");
                        }
                    });
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(%error, "cannot accept connections");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(socket);
        let drained = async { while connections.join_next().await.is_some() {} };
        if timeout(drain_timeout, drained).await.is_err() {
            tracing::warn!(connections = connections.len(), "cutting off what has not drained");
        }
    }
}

async fn connection<S, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    tls: Option<TlsAcceptor>,
    service: S,
    closing: CancellationToken,
) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let Some(tls) = tls else { return exchange(stream, false, service, closing).await };
    let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
    let Some(stream) = closing.run_until_cancelled(handshake).await else { return Ok(()) };
    let stream = stream??;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    exchange(stream, is_http2, service, closing).await
}

async fn exchange<S, B>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    service: S,
    closing: CancellationToken,
) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    http.http2().timer(TokioTimer::new()).max_concurrent_streams(STREAMS);
    http.http2()
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .max_header_list_size(HEADER_BYTES);
    let http = if is_http2 { http.http2_only() } else { http.http1_only() };

    let asked = CancellationToken::new();
    let service = hyper::service::service_fn(|request| {
        asked.cancel();
        service.clone().oneshot(request)
    });
    // hyper would wait for ever for HTTP/2's preface.
    let is_silent = async { timeout(HEADER_TIMEOUT, asked.cancelled()).await.is_err() };
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        ended = &mut connection => return ended,
        true = is_silent => return Err("no request came".into()),
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}
