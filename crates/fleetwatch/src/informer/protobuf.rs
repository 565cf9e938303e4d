//! When a member is asked for protobuf, and how that becomes the JSON that the caches read.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::{Buf, Bytes};
use fleetwatch_protobuf::{Converter, Schema};
use foldhash::HashMap;
use futures::stream;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;

use crate::{
    Error, GroupResource, Projection, Reason, ResourceInfo,
    connect::{ResponseBody, request},
    context::Context,
};

/// A few bytes of protobuf can make hundreds of JSON, so a chunk is converted about this much at
/// a time.
const CHUNK_BYTES: usize = 16 * 1024;

/// Chooses the encoding for each request to one member.
#[derive(Debug)]
pub(crate) struct Negotiator {
    context: Arc<Context>,
    /// The resources whose protobuf could not be converted, and the server's minor version then.
    /// After an upgrade they get another try.
    fallbacks: Mutex<HashMap<GroupResource, u32>>,
}

/// The means to read the answer to one request as protobuf.
#[derive(Clone, Debug)]
pub(crate) struct Protobuf {
    negotiator: Arc<Negotiator>,
    schema: Arc<Schema>,
    cluster: Arc<str>,
    resource: GroupResource,
    minor: u32,
}

impl Negotiator {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: Arc::clone(context), fallbacks: Mutex::default() })
    }

    /// Returns `None` if the request should ask for JSON. The JSON of an object differs between
    /// versions of Kubernetes, so protobuf cannot be converted for a server whose version is
    /// unknown.
    pub(super) fn choose(
        self: &Arc<Self>,
        cluster: &Arc<str>,
        minor: Option<u32>,
        resource: &ResourceInfo,
        projection: &Projection,
    ) -> Option<Protobuf> {
        let minor = minor.filter(|_| self.context.options.protobuf)?;
        if self.fallbacks.lock().get(resource.group_resource()) == Some(&minor) {
            return None;
        }
        Some(Protobuf {
            negotiator: Arc::clone(self),
            schema: self.context.schemas.get(minor, resource, projection)?,
            cluster: Arc::clone(cluster),
            resource: resource.group_resource().clone(),
            minor,
        })
    }
}

impl Protobuf {
    /// The body of `response` as JSON. Custom resources and aggregated APIs may answer in JSON
    /// whatever was asked for.
    pub(super) fn json_of(
        asked: Option<&Self>,
        response: Response<ResponseBody>,
        converter: fn(Arc<Schema>) -> Converter,
    ) -> ResponseBody {
        let Some(protobuf) = asked.filter(|_| request::is_protobuf(response.headers())) else {
            return response.into_body();
        };
        let conversion = Conversion {
            body: response.into_body(),
            input: Bytes::new(),
            converter: converter(Arc::clone(&protobuf.schema)),
            protobuf: protobuf.clone(),
            failure: None,
        };
        let chunks = stream::try_unfold(conversion, async |mut conversion| {
            Ok(conversion.next().await?.map(|json| (Frame::data(json), conversion)))
        });
        StreamBody::new(chunks).boxed_unsync()
    }

    fn fall_back(&self, cause: &fleetwatch_protobuf::Error) -> Error {
        let Self { negotiator, cluster, resource, minor, .. } = self;
        if negotiator.fallbacks.lock().insert(resource.clone(), *minor) != Some(*minor) {
            negotiator.context.counters.protobuf_fallbacks.fetch_add(1, Relaxed);
            tracing::info!(cluster = &**cluster, %resource, %cause, "falling back from protobuf to JSON");
        }
        Error::new(Reason::InvalidResponse, format!("cannot convert protobuf: {cause}")).remedied()
    }
}

struct Conversion {
    body: ResponseBody,
    /// What has arrived and is yet to be converted.
    input: Bytes,
    converter: Converter,
    protobuf: Protobuf,
    /// It is reported after the JSON of all that came before it.
    failure: Option<Error>,
}

impl Conversion {
    /// The next chunk of JSON. It is empty if only a part of an object has arrived, which still
    /// tells the caller that the response is making progress.
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.input.is_empty() {
            match self.body.frame().await.transpose()? {
                Some(frame) => self.input = frame.into_data().unwrap_or_default(),
                None if self.converter.is_complete() => return Ok(None),
                None => {
                    let message = "the reply ends in the middle of a protobuf message";
                    return Err(Error::new(Reason::InvalidResponse, message));
                }
            }
        }
        let mut input = &self.input[..];
        // Buffers of one size leave an allocator fewer part-filled pages.
        let mut json = Vec::with_capacity(2 * CHUNK_BYTES);
        while !input.is_empty() && json.len() < CHUNK_BYTES {
            if let Err(cause) = self.converter.convert(&mut input, &mut json) {
                self.failure = Some(self.protobuf.fall_back(&cause));
                break;
            }
        }
        match input.len() {
            // Even an empty slice of a `Bytes` keeps the connection's read buffer alive.
            0 => self.input = Bytes::new(),
            left => self.input.advance(self.input.len() - left),
        }
        Ok(Some(json.into()))
    }
}
