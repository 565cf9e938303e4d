use std::sync::Arc;

use axum::{Router, routing::get};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::TcpStream,
    sync::Notify,
    time::Instant,
};

use super::*;
use crate::serving::{authority::Authority, tls::Certificate};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test(start_paused = true)]
async fn a_client_that_never_shakes_hands_is_dropped() {
    crate::install_tls_provider();
    let identity = Authority::generate().unwrap().issue(vec!["a".into()]).unwrap();
    let tls = Arc::new(Certificate::new(identity)).acceptor().unwrap();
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
    let listener = Listener::new(socket, None, drain_timeout);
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
