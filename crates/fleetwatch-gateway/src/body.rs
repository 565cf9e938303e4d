//! The body of an answer.

use std::{
    fmt, io,
    panic::AssertUnwindSafe,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::json::append;

/// How long a client may read nothing before it loses its answer, and the gateway gets back its
/// place and its snapshot.
pub(crate) const STALL: Duration = Duration::from_secs(60);

/// The body of a [`Gateway`](crate::Gateway)'s answer. Lists and watches are written as it is read.
///
/// ```
/// # use fleetwatch_gateway::Gateway;
/// use http_body_util::BodyExt;
/// use tower::ServiceExt;
///
/// # async fn example(gateway: Gateway, token: &str) -> Result<(), tower::BoxError> {
/// let request = http::Request::get("/qualified/api/v1/pods")
///     .header("authorization", format!("Bearer {token}"))
///     .body(String::new())?;
/// let json = gateway.oneshot(request).await?.into_body().collect().await?.to_bytes();
/// # Ok(())
/// # }
/// ```
///
/// It fails where a client must not take what it has read for the whole answer: if it is left
/// unread for a minute while there is more, if a list passes its deadline, if a watch ends within
/// its initial list, or if its place goes to a user who has fewer. To drop it stops the writing, and
/// frees the request's place under the gateway's limits.
pub struct Body(Kind);

enum Kind {
    Whole(Option<Bytes>),
    Streamed {
        chunks: mpsc::Receiver<Bytes>,
        writer: AbortOnDropHandle<io::Result<()>>,
    },
    /// The lock is never taken. It only keeps the body `Sync`.
    Relayed(AssertUnwindSafe<Mutex<BoxStream<'static, io::Result<Bytes>>>>),
}

/// An answer on its way out through the layers.
pub(crate) type Reply = Response<Content>;

/// What becomes a [`Body`].
pub(crate) enum Content {
    Whole(Bytes),
    Streamed {
        chunks: mpsc::Receiver<Bytes>,
        writer: Writer,
    },
    /// What runs on the connection after a 101.
    Upgraded(Writer),
}

pub(crate) type Writer = BoxFuture<'static, io::Result<()>>;

/// The writing end of a streamed [`Body`].
#[derive(Debug)]
pub(crate) struct Sink(mpsc::Sender<Bytes>);

impl Content {
    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::Whole(bytes.into())
    }

    pub(crate) fn json(value: &impl Serialize) -> Self {
        let mut json = Vec::new();
        append(&mut json, value);
        json.push(b'\n');
        Self::whole(json)
    }

    pub(crate) fn streamed<F>(write: impl FnOnce(Sink) -> F) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (sink, chunks) = mpsc::channel(1);
        Self::Streamed { chunks, writer: write(Sink(sink)).boxed() }
    }

    /// A member's answer, which is read only as fast as the client takes it.
    pub(crate) fn relayed(mut body: kube::client::Body) -> Self {
        Self::streamed(|sink| async move {
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(io::Error::other)?.into_data();
                sink.send_bytes(data.unwrap_or_default()).await?;
            }
            Ok(())
        })
    }

    /// Lets a layer keep something for as long as the content is being written, or cut that short.
    /// For content that is already whole, `wrap` is dropped at once.
    pub(crate) fn wrap_writer<F>(self, wrap: impl FnOnce(Writer) -> F) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        match self {
            Self::Whole(_) => self,
            Self::Streamed { chunks, writer } => {
                Self::Streamed { chunks, writer: wrap(writer).boxed() }
            }
            Self::Upgraded(writer) => Self::Upgraded(wrap(writer).boxed()),
        }
    }

    /// A 200 with this as its JSON.
    pub(crate) fn into_reply(self, warnings: Vec<HeaderValue>) -> Reply {
        let mut response = Response::new(self);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.extend(warnings.into_iter().map(|warning| (header::WARNING, warning)));
        response
    }

    /// A 101, after which `writer` takes over the connection.
    pub(crate) fn upgraded(
        mut headers: HeaderMap,
        protocol: &'static str,
        writer: impl Future<Output = io::Result<()>> + Send + 'static,
    ) -> Reply {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static(protocol));
        let mut response = Response::new(Self::Upgraded(writer.boxed()));
        (*response.status_mut(), *response.headers_mut()) =
            (StatusCode::SWITCHING_PROTOCOLS, headers);
        response
    }

    /// Starts the writer as a task of its own, so that its deadlines pass even if no one reads.
    pub(crate) fn start(self) -> Body {
        Body(match self {
            Self::Whole(bytes) => Kind::Whole(Some(bytes)),
            Self::Streamed { chunks, writer } => {
                Kind::Streamed { chunks, writer: AbortOnDropHandle::new(tokio::spawn(writer)) }
            }
            // The server drops the body before it gives up the connection, so the body cannot own
            // this task. It ends with the connection, or when the gateway drains.
            Self::Upgraded(writer) => {
                tokio::spawn(writer);
                Kind::Whole(None)
            }
        })
    }
}

impl Body {
    pub(crate) fn from_stream(chunks: BoxStream<'static, io::Result<Bytes>>) -> Self {
        Self(Kind::Relayed(AssertUnwindSafe(Mutex::new(chunks))))
    }
}

impl Sink {
    /// Sends what `chunk` holds, if anything, and lets other tasks run.
    pub(crate) async fn send(&self, chunk: &mut Vec<u8>) -> io::Result<()> {
        self.send_bytes(std::mem::take(chunk).into()).await
    }

    /// Sends `value` as one chunk of JSON.
    pub(crate) async fn send_json(&self, value: &impl Serialize) -> io::Result<()> {
        let mut json = Vec::new();
        append(&mut json, value);
        self.send(&mut json).await
    }

    /// As [`send`](Self::send).
    async fn send_bytes(&self, chunk: Bytes) -> io::Result<()> {
        if !chunk.is_empty() {
            let sent = self.0.send_timeout(chunk, STALL).await;
            sent.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the client is not reading"))?;
        }
        tokio::task::yield_now().await;
        Ok(())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let (chunks, writer) = match &mut self.0 {
            Kind::Whole(bytes) => return Poll::Ready(bytes.take().map(Frame::data).map(Ok)),
            Kind::Relayed(chunks) => {
                return chunks.get_mut().poll_next_unpin(cx).map_ok(Frame::data);
            }
            Kind::Streamed { chunks, writer } => (chunks, writer),
        };
        if let Some(chunk) = ready!(chunks.poll_recv(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        let outcome = ready!(Pin::new(writer).poll(cx)).map_err(io::Error::other).flatten();
        self.0 = Kind::Whole(None);
        Poll::Ready(outcome.err().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Kind::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Kind::Streamed { .. } | Kind::Relayed(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
