//! Watches over WebSocket.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::StreamExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use testkit::{eventually_eq, within};
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

use super::{
    fleets::Fleet,
    front::{Front, TOKEN, name},
};

const WATCH: &str = "/qualified/api/v1/configmaps?watch=1";

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// As a browser, which can send its token only as a subprotocol.
fn browser(front: &Front, token: &str) -> Front {
    let token = BASE64_URL_SAFE_NO_PAD.encode(token);
    let offers = format!("base64url.bearer.authorization.k8s.io.{token}, base64.binary.k8s.io");
    front.anonymous().upgrading("websocket").with("sec-websocket-protocol", &offers)
}

async fn open(front: &Front) -> Socket {
    let answer = browser(front, TOKEN).connect("GET", WATCH).await;
    assert_eq!(answer.headers()["sec-websocket-protocol"], "base64.binary.k8s.io");
    // This is RFC 6455's own example.
    assert_eq!(answer.headers()["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    let connection = TokioIo::new(hyper::upgrade::on(answer).await.unwrap());
    WebSocketStream::from_raw_socket(connection, Role::Client, None).await
}

async fn next(socket: &mut Socket) -> String {
    let message = within("a message", socket.next()).await.unwrap().unwrap();
    if message.is_close() {
        return "closed".to_owned();
    }
    assert!(message.is_text());
    let event: Value = serde_json::from_slice(&message.into_data()).unwrap();
    format!("{} {}", event["type"].as_str().unwrap(), name(&event["object"]))
}

#[tokio::test(start_paused = true)]
async fn each_event_is_one_text_message() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "two\nlines").await;
    eu.put("b", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    assert_eq!(browser(&front, "wrong").connect("GET", WATCH).await.status(), 401);

    let (mut staying, mut leaving) = (open(&front).await, open(&front).await);
    eu.delete("a").await;
    for expected in ["ADDED a@eu", "ADDED b@eu", "DELETED a@eu"] {
        assert_eq!(next(&mut staying).await, expected);
    }
    leaving.close(None).await.unwrap();
    eventually_eq("the open watches", 1, || async { front.gateway.stats().open_watches }).await;
    front.gateway.drain();
    assert_eq!(next(&mut staying).await, "closed");
}
