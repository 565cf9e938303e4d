//! A watch over WebSocket, as browsers ask for it: one text message for each event.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderValue, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{
    body::{Content, Reply, STALL},
    failure::Failure,
    request::{Protocol, Upgrade, upgrade::subprotocols},
};

/// A watch's client has nothing to say, but for pings and its close.
const MAX_INCOMING_BYTES: usize = 1024;

pub(super) struct Handshake {
    /// Those of the 101.
    headers: HeaderMap,
    connection: OnUpgrade,
}

impl Handshake {
    /// `None` if the request is not for a WebSocket.
    pub(super) fn of(
        upgrade: Option<Upgrade>,
        request: &HeaderMap,
    ) -> Result<Option<Self>, Failure> {
        let Some(Upgrade { protocol: Protocol::WebSocket, connection }) = upgrade else {
            return Ok(None);
        };
        let is_known = request.get(header::SEC_WEBSOCKET_VERSION).is_some_and(|own| own == "13");
        let key = request.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_known).ok_or_else(|| {
            Failure::bad_request(
                "a WebSocket needs Sec-WebSocket-Key, and Sec-WebSocket-Version 13",
            )
        })?;
        // A browser gives up unless one of its offers is accepted. As on a server, any will do.
        let answers = [
            (header::SEC_WEBSOCKET_ACCEPT, Some(derive_accept_key(key.as_bytes()))),
            (header::SEC_WEBSOCKET_PROTOCOL, subprotocols(request).next().map(str::to_owned)),
        ];
        let valid =
            |(name, value): (_, Option<String>)| Some((name, HeaderValue::try_from(value?).ok()?));
        Ok(Some(Self { headers: answers.into_iter().filter_map(valid).collect(), connection }))
    }

    /// Turns the answer to a watch into a 101.
    pub(super) fn accept(mut self, watch: Reply) -> Reply {
        let (head, Content::Streamed { chunks, writer }) = watch.into_parts() else {
            return Failure::no_route().into_reply();
        };
        for warning in head.headers.get_all(header::WARNING) {
            self.headers.append(header::WARNING, warning.clone());
        }
        Content::upgraded(self.headers, Protocol::WebSocket.as_str(), async move {
            tokio::try_join!(writer, send_events(self.connection, chunks)).map(drop)
        })
    }
}

/// Each chunk holds whole events, one on a line. It fails when the client has gone.
async fn send_events(connection: OnUpgrade, mut chunks: mpsc::Receiver<Bytes>) -> io::Result<()> {
    let config = WebSocketConfig::default()
        .read_buffer_size(MAX_INCOMING_BYTES)
        .write_buffer_size(0)
        .max_frame_size(Some(MAX_INCOMING_BYTES))
        .max_message_size(Some(MAX_INCOMING_BYTES));
    let connection = TokioIo::new(connection.await.map_err(io::Error::other)?);
    let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
    loop {
        let chunk = tokio::select! {
            chunk = chunks.recv() => chunk,
            incoming = socket.next() => {
                incoming.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
                // This sends the answer to a ping, so that answers cannot pile up unread.
                timeout(STALL, socket.flush()).await?.map_err(io::Error::other)?;
                continue;
            }
        };
        let Some(chunk) = chunk else {
            return timeout(STALL, socket.close(None)).await?.map_err(io::Error::other);
        };
        for event in String::from_utf8_lossy(&chunk).split_inclusive('\n') {
            timeout(STALL, socket.send(Message::text(event))).await?.map_err(io::Error::other)?;
        }
    }
}
