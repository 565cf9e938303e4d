//! Asks for compressed responses, and expands them as they arrive.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use futures::stream;
use http::{HeaderMap, HeaderValue, Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use super::pool::ResponseBody;
use crate::{Error, Reason};

const GZIP: HeaderValue = HeaderValue::from_static("gzip");
const WINDOW_BITS: u8 = 15;

/// The most that is expanded at a time.
const CHUNK_BYTES: usize = 64 * 1024;

/// A body may expand to `FREE_BYTES`, plus `MAX_RATIO` bytes for each byte that has arrived. That
/// stops a decompression bomb. Real lists of similar pods expand about twentyfold.
const FREE_BYTES: u64 = 64 << 20;
const MAX_RATIO: u64 = 200;

/// Whether one server is asked for gzip.
pub(super) struct Gzip {
    is_on: Arc<AtomicBool>,
}

impl Gzip {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on: Arc::new(is_on.into()) }
    }

    /// Adds the header, and returns whether it did. As in Go, a caller who names an encoding gets
    /// the body as it was sent.
    pub(super) fn ask(&self, request: &mut HeaderMap) -> bool {
        let obstacles = [header::ACCEPT_ENCODING, header::RANGE, header::UPGRADE];
        let asks =
            self.is_on.load(Relaxed) && !obstacles.iter().any(|name| request.contains_key(name));
        if asks {
            request.insert(header::ACCEPT_ENCODING, GZIP);
        }
        asks
    }

    /// The response as if it had not been compressed.
    pub(super) fn expand(&self, mut response: Response<ResponseBody>) -> Response<ResponseBody> {
        let headers = response.headers_mut();
        if headers.get(header::CONTENT_ENCODING) != Some(&GZIP) {
            return response;
        }
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
        response.map(|body| {
            let is_on = Arc::clone(&self.is_on);
            let expansion =
                Expansion { body, input: Bytes::new(), member: None, allowed: FREE_BYTES, is_on };
            let chunks = stream::try_unfold(expansion, async |mut expansion| {
                Ok(expansion.next().await?.map(|chunk| (Frame::data(chunk), expansion)))
            });
            StreamBody::new(chunks).boxed_unsync()
        })
    }
}

struct Expansion {
    body: ResponseBody,
    input: Bytes,
    /// The gzip member that is being read. A streaming list is a series of them, and a watch that
    /// is quiet between two holds no memory for decompression.
    member: Option<GzipMember>,
    /// How many more bytes may come out.
    allowed: u64,
    is_on: Arc<AtomicBool>,
}

struct GzipMember {
    inflater: Decompress,
    /// The last step filled its chunk, so more may come out without any input.
    is_full: bool,
}

impl Expansion {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.input.is_empty() && !self.member.as_ref().is_some_and(|member| member.is_full) {
            let Some(frame) = self.body.frame().await.transpose()? else {
                let cut = Error::new(Reason::InvalidResponse, "the reply ends within its gzip");
                return if self.member.is_some() { Err(cut) } else { Ok(None) };
            };
            self.input = frame.into_data().unwrap_or_default();
            if self.input.is_empty() {
                return Ok(Some(Bytes::new()));
            }
            self.allowed = self.allowed.saturating_add(self.input.len() as u64 * MAX_RATIO);
        }
        let chunk = self.inflate().map_err(|_| self.give_up("is damaged"))?;
        let allowed = self.allowed.checked_sub(chunk.len() as u64);
        self.allowed = allowed.ok_or_else(|| self.give_up("expands too far"))?;
        Ok(Some(chunk.into()))
    }

    fn inflate(&mut self) -> Result<Vec<u8>, flate2::DecompressError> {
        let GzipMember { inflater, is_full } = self.member.get_or_insert_with(|| GzipMember {
            inflater: Decompress::new_gzip(WINDOW_BITS),
            is_full: false,
        });
        let (mut chunk, before) = (Vec::with_capacity(CHUNK_BYTES), inflater.total_in());
        let status = inflater.decompress_vec(&self.input, &mut chunk, FlushDecompress::None)?;
        self.input.advance((inflater.total_in() - before) as usize);
        *is_full = chunk.len() == chunk.capacity();
        if self.input.is_empty() {
            // Even an empty slice of a `Bytes` keeps the connection's read buffer alive.
            self.input = Bytes::new();
        }
        if status == Status::StreamEnd {
            self.member = None;
        }
        Ok(chunk)
    }

    /// Stops asking this server for gzip, so that objects which really are so repetitive can still
    /// be read uncompressed.
    fn give_up(&self, fault: &str) -> Error {
        let message = format!("the reply's gzip {fault}; this server is no longer asked for gzip");
        if self.is_on.swap(false, Relaxed) {
            tracing::warn!("{message}");
        }
        Error::new(Reason::InvalidResponse, message).remedied()
    }
}

#[cfg(test)]
mod tests;
