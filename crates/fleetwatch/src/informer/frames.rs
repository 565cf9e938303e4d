//! The body of a list or a watch, read frame by frame.

use http_body_util::BodyExt;

use super::wire::{Decoder, Frame, ListEnd};
use crate::{Error, connect::ResponseBody};

/// A response that is always ready is read for this long before other tasks get the thread.
const BYTES_BETWEEN_YIELDS: usize = 128 * 1024;

pub(crate) struct Frames {
    body: ResponseBody,
    decoder: Decoder,
    since_yield: usize,
}

impl Frames {
    pub(super) fn new(body: ResponseBody, decoder: Decoder) -> Self {
        Self { body, decoder, since_yield: 0 }
    }

    /// The next frame among the bytes received.
    pub(crate) fn next(&mut self) -> Result<Option<Frame<'_>>, Error> {
        self.decoder.next()
    }

    /// Receives more, once [`next`](Self::next) gives nothing. Returns how many bytes, or `None`
    /// at the end of the body. Cancel safe.
    pub(crate) async fn receive(&mut self) -> Result<Option<usize>, Error> {
        if self.since_yield >= BYTES_BETWEEN_YIELDS {
            self.since_yield = 0;
            tokio::task::yield_now().await;
        }
        tokio::task::coop::consume_budget().await;
        let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
        let chunk = frame.into_data().unwrap_or_default();
        let bytes = chunk.len();
        self.since_yield += bytes;
        self.decoder.push(chunk);
        Ok(Some(bytes))
    }

    pub(crate) fn finish_list(self) -> Result<ListEnd, Error> {
        self.decoder.finish_list()
    }

    pub(crate) fn finish_watch(self) -> Result<(), Error> {
        self.decoder.finish_watch()
    }
}
