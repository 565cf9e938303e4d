//! Requests to one replica. Each is JSON, and is answered with a sequence of chunks.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    io,
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader, sync::CancellationToken};

use crate::{
    body::{Body, Content},
    failure::Failure,
    json::append,
};

/// The number changes with the protocol, so that replicas which cannot work together refuse each other.
pub(crate) const PREFIX: &str = "/peers/v1/";

/// A chunk has at least one whole object, and the first of a feed has every member of its replica.
const MAX_CHUNK_BYTES: usize = 1 << 30;
const MAX_REFUSAL_BYTES: usize = 1 << 20;

/// Below zero, zstd only looks for repeats, and spends no time on entropy coding.
const COMPRESSION_LEVEL: i32 = -3;

/// Answers this replica's own requests, by their route and their body.
pub(crate) type LocalRoutes =
    Arc<dyn Fn(&str, Bytes) -> BoxFuture<'static, Result<Content, Failure>> + Send + Sync>;

/// One run of one replica. Versions and copies of different runs have nothing in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PeerId(u64);

/// A replica that is answering.
pub(crate) struct Peer {
    pub(crate) id: PeerId,
    pub(crate) name: String,
    pub(super) transport: Transport,
    /// Cancelled once it has fallen silent. That ends every request to it.
    pub(super) down: CancellationToken,
}

#[derive(Clone)]
pub(super) enum Transport {
    Local(LocalRoutes),
    Remote(kube::Client),
}

/// An answer that is being read.
pub(crate) struct Chunks {
    stream: BoxStream<'static, io::Result<Bytes>>,
    down: CancellationToken,
}

pub(crate) enum CallError {
    /// The replica has refused the reader's request, and so would any other.
    Refused(Failure),
    /// It has not answered, or has broken its answer off.
    Lost(String),
}

impl PeerId {
    pub(super) fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }
}

impl Peer {
    pub(super) fn is_local(&self) -> bool {
        matches!(self.transport, Transport::Local(_))
    }

    pub(crate) async fn call(
        &self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<Chunks, CallError> {
        self.transport.call(route, request, &self.down).await
    }
}

impl Transport {
    pub(super) async fn call(
        &self,
        route: &str,
        request: &impl Serialize,
        down: &CancellationToken,
    ) -> Result<Chunks, CallError> {
        let mut body = Vec::new();
        append(&mut body, request);
        let opening = async {
            match self {
                Self::Local(routes) => Ok(routes(route, body.into())
                    .await
                    .map_err(CallError::Refused)?
                    .start()
                    .into_data_stream()
                    .boxed()),
                Self::Remote(client) => send(client, route, body).await,
            }
        };
        let stream = down.run_until_cancelled(opening).await.ok_or_else(silent)??;
        Ok(Chunks { stream, down: down.clone() })
    }
}

async fn send(
    client: &kube::Client,
    route: &str,
    body: Vec<u8>,
) -> Result<BoxStream<'static, io::Result<Bytes>>, CallError> {
    let request = Request::post(format!("{PREFIX}{route}")).body(body.into()).map_err(lost)?;
    let (head, body) = client
        .send(request)
        .await
        .map_err(|error| lost(fleetwatch::Error::from(error)))?
        .into_parts();
    if head.status == StatusCode::OK {
        let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let frames =
            LengthDelimitedCodec::builder().max_frame_length(MAX_CHUNK_BYTES).new_read(bytes);
        return Ok(frames.map(|frame| decompress(&frame?)).boxed());
    }
    let refusal = Limited::new(body, MAX_REFUSAL_BYTES).collect().await.map_err(lost)?.to_bytes();
    Err(match (head.status, serde_json::from_slice(&refusal)) {
        // These are about the replicas, and not about the reader's request.
        (StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND, _) | (_, Err(_)) => {
            lost(format_args!("it answered {}", head.status))
        }
        (code, Ok(status)) => CallError::Refused(Failure::relayed(code, status)),
    })
}

/// Compresses each chunk of an answer, and puts its length in front, so that the chunks arrive as
/// they were sent. Neighbouring objects are much alike, so this spares the network between replicas.
pub(crate) fn frame(body: Body) -> Body {
    let encode = |chunk: Bytes| {
        let packed = zstd::bulk::compress(&chunk, COMPRESSION_LEVEL)?;
        let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
        Ok(Bytes::from([&length.to_be_bytes()[..], &packed].concat()))
    };
    Body::from_stream(body.into_data_stream().map(move |chunk| encode(chunk?)).boxed())
}

fn decompress(frame: &[u8]) -> io::Result<Bytes> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size =
        size.and_then(|size| usize::try_from(size).ok()).filter(|size| *size <= MAX_CHUNK_BYTES);
    let size = size.ok_or_else(|| io::Error::other("a chunk is malformed or too large"))?;
    zstd::bulk::decompress(frame, size).map(Bytes::from)
}

impl Chunks {
    /// `None` at the end of the answer. Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        self.down
            .run_until_cancelled(self.stream.try_next())
            .await
            .ok_or_else(silent)?
            .map_err(lost)
    }

    pub(crate) async fn require(&mut self) -> Result<Bytes, CallError> {
        self.next().await?.ok_or_else(|| lost("its answer has ended early"))
    }

    pub(crate) async fn json<T: DeserializeOwned>(&mut self) -> Result<T, CallError> {
        Ok(serde_json::from_slice(&self.require().await?)?)
    }
}

fn lost(cause: impl fmt::Display) -> CallError {
    CallError::Lost(cause.to_string())
}

fn silent() -> CallError {
    lost("it has fallen silent")
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(failure) => f.write_str(failure.message()),
            Self::Lost(cause) => f.write_str(cause),
        }
    }
}

impl From<serde_json::Error> for CallError {
    fn from(error: serde_json::Error) -> Self {
        lost(format_args!("its answer is malformed: {error}"))
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(failure) => failure,
            CallError::Lost(cause) => {
                Self::unavailable(format!("a replica has failed ({cause}); try again"))
            }
        }
    }
}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        Self::other(Failure::from(error).message())
    }
}
