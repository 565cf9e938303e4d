use std::{convert::Infallible, io, pin::pin, sync::Arc};

use axum::{Router, body::to_bytes, routing::get};
use futures::{StreamExt, future, stream};
use http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::TcpStream,
    sync::Notify,
    time::Instant,
};

use super::{
    connection::{HANDSHAKE_TIMEOUT, HEADER_TIMEOUT, exchange},
    *,
};
use crate::serving::{authority::Authority, tls::Certificate};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test(start_paused = true)]
async fn a_client_that_never_shakes_hands_is_dropped() {
    crate::install_tls_provider();
    let identity = Authority::generate().unwrap().issue(vec!["a".into()]).unwrap();
    let readers = Arc::new(Certificate::new(identity)).server_config().unwrap();
    let tls = Tls { readers: Some(readers), peers: None };
    let ((_client, server), start) = (duplex(1024), Instant::now());
    let ended = connection(server, Some(tls), Router::new(), CancellationToken::new()).await;
    assert!(ended.is_err());
    assert_eq!(start.elapsed(), HANDSHAKE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_finishes_a_request_is_dropped() {
    let later = [REQUEST, b"GET / HT"].concat();
    for (is_http2, sent) in [(true, &b""[..]), (true, b"PRI *"), (false, b"GET"), (false, &later)] {
        let ((mut client, server), start) = (duplex(1024), Instant::now());
        client.write_all(sent).await.unwrap();
        assert!(exchange(server, is_http2, Router::new(), CancellationToken::new()).await.is_err());
        assert_eq!(start.elapsed(), HEADER_TIMEOUT);
    }
}

/// Stops a listener while it holds one request, and returns what the client then reads.
async fn stop_during_a_request(drain_timeout: Duration, is_answered: bool) -> String {
    let (began, release) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (began.clone(), release.clone());
    let handler = async move || {
        signals.0.notify_one();
        signals.1.notified().await;
        "done"
    };
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, closing) = (socket.local_addr().unwrap(), CancellationToken::new());
    let listener =
        Listener { socket, tls: None, drain_timeout, limit: Limit::favouring_newcomers(1) };
    let client = async {
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(REQUEST).await.unwrap();
        began.notified().await;
        closing.cancel();
        tokio::task::yield_now().await;
        if is_answered {
            release.notify_one();
        }
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        answer
    };
    tokio::join!(client, listener.serve(Router::new().route("/", get(handler)), &closing)).0
}

#[tokio::test]
async fn a_stop_lets_a_request_finish() {
    assert!(stop_during_a_request(Duration::from_secs(120), true).await.ends_with("done"));
}

#[tokio::test]
async fn a_stop_does_not_wait_for_ever() {
    assert_eq!(stop_during_a_request(Duration::from_millis(10), false).await, "");
}

/// Answers `/endless` for ever, `/large` in one piece, and `/quiet` with a body that never begins.
/// The token is cancelled when an endless answer is dropped.
fn answers() -> (Router, CancellationToken) {
    let dropped = CancellationToken::new();
    let token = dropped.clone();
    let endless = async move || {
        let chunks = stream::unfold(token.drop_guard(), async |guard| {
            Some((Ok::<_, Infallible>(vec![0; 100_000]), guard))
        });
        axum::body::Body::from_stream(chunks)
    };
    let quiet = async || axum::body::Body::from_stream(stream::pending::<io::Result<Vec<u8>>>());
    let router = Router::new()
        .route("/endless", get(endless))
        .route("/large", get(async || vec![0; 8 << 20]))
        .route("/quiet", get(quiet));
    (router, dropped)
}

const HOUR: Duration = Duration::from_hours(1);

#[tokio::test(start_paused = true)]
async fn an_http1_client_that_stops_reading_is_disconnected() {
    for path in ["/endless", "/large"] {
        let (mut client, server) = duplex(1024);
        client
            .write_all(format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let served = connection(server, None, answers().0, CancellationToken::new());
        assert!(timeout(HOUR, served).await.expect(path).is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_http1_client_that_reads_slowly_or_has_nothing_to_read_stays() {
    for path in ["/endless", "/quiet"] {
        let (mut client, server) = duplex(1024);
        client
            .write_all(format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let read = async {
            while client.read(&mut [0; 1024]).await.unwrap() > 0 {
                sleep(Duration::from_secs(50)).await;
            }
        };
        let served = connection(server, None, answers().0, CancellationToken::new());
        assert!(timeout(HOUR, future::select(pin!(read), pin!(served))).await.is_err(), "{path}");
    }
}

/// Like Go's client, this one answers pings whether or not its caller reads.
#[tokio::test(start_paused = true)]
async fn an_http2_client_loses_only_the_answers_that_it_does_not_read() {
    let ((client, server), (router, dropped)) = (duplex(1 << 16), answers());
    tokio::spawn(exchange(server, true, router, CancellationToken::new()));
    let mut http2 = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let handshake = http2.initial_stream_window_size(1 << 16).handshake(TokioIo::new(client));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut open = async |path| {
        let request = Request::get(format!("https://a{path}")).body(String::new()).unwrap();
        axum::body::Body::new(sender.send_request(request).await.unwrap().into_body())
    };
    let (_endless, large) = (open("/endless").await, open("/large").await);
    let (quiet, mut slow) = (open("/quiet").await, open("/large").await.into_data_stream());

    for _ in 0..100 {
        slow.next().await.unwrap().unwrap();
        sleep(Duration::from_secs(5)).await;
    }
    assert!(dropped.is_cancelled());
    assert!(to_bytes(large, usize::MAX).await.is_err());
    assert!(to_bytes(axum::body::Body::from_stream(slow), usize::MAX).await.is_ok());
    assert!(timeout(HOUR, to_bytes(quiet, usize::MAX)).await.is_err());
}
