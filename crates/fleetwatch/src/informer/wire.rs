//! Decodes the bodies of list and watch responses, chunk by chunk and in bounded memory.

mod envelope;

use bytes::{Buf, Bytes};
use kube::core::Status;

use self::envelope::{Envelope, EventType, Found};
use crate::{
    Error, Reason, ResourceInfo,
    object::{Json, MAX_OBJECT_BYTES, Projection, Scanned, Scanner},
};

/// An oversized object is passed over, but one that goes on for this long is taken to be endless.
const MAX_BYTES_BETWEEN_FRAMES: usize = 16 * MAX_OBJECT_BYTES;

const INITIAL_EVENTS_END: [&str; 3] = ["metadata", "annotations", "k8s.io/initial-events-end"];

/// What happened to an object. The items of a list are `Added`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Added,
    Modified,
    Deleted,
}

/// One item of a list, or one event of a watch.
#[derive(Debug)]
pub(crate) enum Frame<'a> {
    Object(Change, Scanned<'a>),
    Bookmark {
        resource_version: String,
        initial_events_end: bool,
    },
    /// An ERROR event.
    Error(Box<Status>),
    /// An object past a limit or without usable metadata, with what could be salvaged of it.
    Skipped {
        change: Change,
        namespace: Option<String>,
        name: Option<String>,
        resource_version: Option<String>,
        error: Error,
    },
}

/// The metadata of one page of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ListEnd {
    pub(crate) kind: Option<String>,
    /// Empty if the server gave none.
    pub(crate) resource_version: String,
    pub(crate) continue_token: Option<String>,
}

/// Decodes one response. Between events it holds neither a chunk nor a buffer.
pub(crate) struct Decoder {
    resource: ResourceInfo,
    envelope: Envelope,
    scanner: Scanner,
    chunk: Bytes,
    bytes_since_frame: usize,
}

impl Decoder {
    pub(crate) fn list(resource: &ResourceInfo, projection: &Projection) -> Self {
        Self::new(resource, projection, Envelope::list())
    }

    pub(crate) fn watch(resource: &ResourceInfo, projection: &Projection) -> Self {
        Self::new(resource, projection, Envelope::watch())
    }

    fn new(resource: &ResourceInfo, projection: &Projection, envelope: Envelope) -> Self {
        let (resource, scanner) = (resource.clone(), Scanner::new(projection));
        Self { resource, envelope, scanner, chunk: Bytes::new(), bytes_since_frame: 0 }
    }

    /// Supplies more of the response, once [`next`](Self::next) has returned `None`.
    pub(crate) fn push(&mut self, chunk: Bytes) {
        debug_assert!(self.chunk.is_empty(), "the last chunk has not been used up");
        self.chunk = chunk;
    }

    /// The next frame, or `None` if that takes more input. After an error the response is unusable.
    pub(crate) fn next(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let mut input = &self.chunk[..];
        let found = self.envelope.advance(&mut input, &mut self.scanner);
        let used = self.chunk.len() - input.len();
        self.chunk.advance(used);
        self.bytes_since_frame = self.bytes_since_frame.saturating_add(used);
        if self.chunk.is_empty() {
            // Even an empty slice of a `Bytes` keeps the connection's read buffer alive.
            self.chunk = Bytes::new();
        }
        let Some(found) = found.map_err(|problem| self.invalid(problem))? else {
            if self.bytes_since_frame > MAX_BYTES_BETWEEN_FRAMES {
                let limit = MAX_BYTES_BETWEEN_FRAMES >> 20;
                return Err(self.invalid(format_args!("no object ends within {limit} MiB")));
            }
            if self.envelope.is_between_documents() {
                self.scanner.release();
            }
            return Ok(None);
        };
        self.bytes_since_frame = 0;
        self.frame(found).map(Some)
    }

    /// Call at the end of a list's body. Fails if the list is incomplete.
    pub(crate) fn finish_list(mut self) -> Result<ListEnd, Error> {
        self.envelope.finish_list().map_err(|problem| self.invalid(problem))
    }

    /// Call at the end of a watch's body. Fails if it ends within an event.
    pub(crate) fn finish_watch(self) -> Result<(), Error> {
        match self.envelope.is_between_documents() {
            true => Ok(()),
            false => Err(self.invalid("it ends in the middle of an event")),
        }
    }

    fn frame(&mut self, found: Found) -> Result<Frame<'_>, Error> {
        match found {
            Found::Item => Ok(self.object(Change::Added)),
            Found::Event(EventType::Change(change)) => {
                self.scanner.project().map_err(|problem| self.invalid(problem))?;
                Ok(self.object(change))
            }
            Found::Event(EventType::Bookmark) => {
                let body = self.scanner.body().map_err(|error| self.invalid(error))?;
                let version = self.scanner.resource_version();
                let version = version.ok_or_else(|| self.invalid("a bookmark has no version"))?;
                let mark = Json::new(body).at(INITIAL_EVENTS_END).and_then(Json::text);
                Ok(Frame::Bookmark {
                    resource_version: version.to_owned(),
                    initial_events_end: mark.is_some_and(|mark| mark == "true"),
                })
            }
            Found::Event(EventType::Error) => {
                let status = self.scanner.body().ok().and_then(|b| serde_json::from_slice(b).ok());
                status.map(Frame::Error).ok_or_else(|| self.invalid("an ERROR event has no Status"))
            }
        }
    }

    fn object(&self, change: Change) -> Frame<'_> {
        match self.scanner.scanned() {
            Ok(scanned) => Frame::Object(change, scanned),
            Err(error) => Frame::Skipped {
                change,
                namespace: self.scanner.namespace().map(str::to_owned),
                name: self.scanner.name().map(str::to_owned),
                resource_version: self.scanner.resource_version().map(str::to_owned),
                error,
            },
        }
    }

    fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        let (request, resource) = (self.envelope.request(), self.resource.group_resource());
        let message = format!("the reply to a {request} of {resource} is unusable: {problem}");
        Error::new(Reason::InvalidResponse, message)
    }
}

#[cfg(test)]
mod tests;
