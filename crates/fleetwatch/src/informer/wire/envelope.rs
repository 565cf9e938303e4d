//! The JSON around the objects: one list, or a series of watch events. Keys come in any order.

use std::{fmt, mem};

use serde::Deserialize;

use super::{Change, ListEnd};
use crate::object::{
    Scanner,
    json::{self, Malformed, Members, Sink, Step, Value},
};

/// Longer than any key that is looked for, even if every letter is escaped.
const MAX_KEY_BYTES: usize = 64;

/// Bounds a list's metadata, whose continue token has to fit in a URL.
const MAX_NOTE_BYTES: usize = 64 << 10;

/// What the scanner now holds.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Item,
    Event(EventType),
}

#[derive(Clone, Copy)]
pub(super) enum EventType {
    Change(Change),
    Bookmark,
    Error,
}

/// Why a response is unusable.
pub(super) enum Problem {
    Malformed(Malformed),
    Unexpected(&'static str),
}

pub(super) struct Envelope {
    contents: Contents,
    document: Option<Members>,
    items: Option<Members>,
    reading: Option<Reading>,
    key: Sink,
    note: Sink,
}

/// What is known so far of the document being read.
enum Contents {
    List { is_list: bool, metadata: ListEnd, ended: bool },
    Event { event_type: Option<EventType>, has_object: bool },
}

/// The value being read.
enum Reading {
    Object,
    Noted(Note, Value),
    Ignored(Value),
}

/// A small value of the envelope itself.
#[derive(Clone, Copy)]
enum Note {
    EventType,
    ListKind,
    ListMetadata,
    /// The `items` of a list, where they are not an array.
    NoItems,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

impl Envelope {
    pub(super) fn list() -> Self {
        Self::new(Contents::List { is_list: false, metadata: ListEnd::default(), ended: false })
    }

    pub(super) fn watch() -> Self {
        Self::new(Contents::Event { event_type: None, has_object: false })
    }

    fn new(contents: Contents) -> Self {
        let (key, note) = (Sink::new(MAX_KEY_BYTES), Sink::new(MAX_NOTE_BYTES));
        Self { contents, document: None, items: None, reading: None, key, note }
    }

    pub(super) fn request(&self) -> &'static str {
        match self.contents {
            Contents::List { .. } => "list",
            Contents::Event { .. } => "watch",
        }
    }

    pub(super) fn is_between_documents(&self) -> bool {
        self.document.is_none()
    }

    /// Reads until `scanner` holds an item or a complete event's object, or the input runs out.
    pub(super) fn advance(
        &mut self,
        input: &mut &[u8],
        scanner: &mut Scanner,
    ) -> Result<Option<Found>, Problem> {
        loop {
            if let Some(reading) = &mut self.reading {
                let ended = match reading {
                    Reading::Object => scanner.feed(input)?,
                    Reading::Noted(_, value) => value.copy(input, &mut self.note)?,
                    Reading::Ignored(value) => value.skip(input)?,
                };
                match self.reading.take_if(|_| ended) {
                    None => return Ok(None),
                    Some(Reading::Object) if self.items.is_some() => return Ok(Some(Found::Item)),
                    Some(Reading::Noted(note, _)) => self.take_note(note)?,
                    Some(Reading::Object | Reading::Ignored(_)) => {}
                }
            } else if let Some(items) = &mut self.items {
                match items.next(input, &mut self.key)? {
                    Step::NeedsInput => return Ok(None),
                    Step::End => self.items = None,
                    Step::Value => {
                        scanner.begin();
                        self.reading = Some(Reading::Object);
                    }
                }
            } else if let Some(document) = &mut self.document {
                match document.next(input, &mut self.key)? {
                    Step::NeedsInput => return Ok(None),
                    Step::Value => self.start_member(input, scanner)?,
                    Step::End => {
                        if let Some(event) = self.end_document()? {
                            return Ok(Some(Found::Event(event)));
                        }
                    }
                }
            } else if json::peek(input).is_some() {
                self.start_document(input)?;
            } else {
                return Ok(None);
            }
        }
    }

    pub(super) fn finish_list(&mut self) -> Result<ListEnd, Problem> {
        match &mut self.contents {
            Contents::List { metadata, ended: true, .. } => Ok(mem::take(metadata)),
            _ if self.document.is_none() => Err(Problem::Unexpected("it is empty")),
            _ => Err(Problem::Unexpected("it ends in the middle of the list")),
        }
    }

    fn start_document(&mut self, input: &mut &[u8]) -> Result<(), Problem> {
        let problem = match (&self.contents, input.first()) {
            (Contents::List { ended: true, .. }, _) => "more follows the list",
            (_, Some(b'{')) => {
                self.document = Members::open(input);
                return Ok(());
            }
            (_, Some(b'<')) => "it is HTML, not JSON; a proxy may have answered for the API server",
            _ => "it is not a JSON object",
        };
        Err(Problem::Unexpected(problem))
    }

    fn start_member(&mut self, input: &mut &[u8], scanner: &mut Scanner) -> Result<(), Problem> {
        self.note.clear();
        let noted = |note| Some(Reading::Noted(note, Value::default()));
        self.reading = match (&mut self.contents, self.key.text().as_deref()) {
            (Contents::List { is_list, .. }, Some("items")) if input.starts_with(b"[") => {
                *is_list = true;
                self.items = Members::open(input);
                None
            }
            (Contents::List { .. }, Some("items")) => noted(Note::NoItems),
            (Contents::List { .. }, Some("kind")) => noted(Note::ListKind),
            (Contents::List { .. }, Some("metadata")) => noted(Note::ListMetadata),
            (Contents::Event { event_type: Some(_), .. }, Some("type")) => {
                return Err(Problem::Unexpected("an event has two types"));
            }
            (Contents::Event { .. }, Some("type")) => noted(Note::EventType),
            (Contents::Event { event_type, has_object }, Some("object")) => {
                *has_object = true;
                match event_type {
                    Some(EventType::Change(_)) => scanner.begin(),
                    // Unless the event is known to carry an object of the resource, nothing is
                    // dropped. The projection could otherwise cut a Status or a bookmark.
                    _ => scanner.begin_whole(),
                }
                Some(Reading::Object)
            }
            _ => Some(Reading::Ignored(Value::default())),
        };
        Ok(())
    }

    fn take_note(&mut self, note: Note) -> Result<(), Problem> {
        let json = self.note.get().unwrap_or_default();
        match (note, &mut self.contents) {
            (Note::EventType, Contents::Event { event_type, .. }) => {
                *event_type = Some(match json::unquote(json).as_deref() {
                    Some("ADDED") => EventType::Change(Change::Added),
                    Some("MODIFIED") => EventType::Change(Change::Modified),
                    Some("DELETED") => EventType::Change(Change::Deleted),
                    Some("BOOKMARK") => EventType::Bookmark,
                    Some("ERROR") => EventType::Error,
                    _ => return Err(Problem::Unexpected("an event has an unknown type")),
                });
            }
            (Note::ListKind, Contents::List { is_list, metadata, .. }) => {
                metadata.kind = json::unquote(json).map(String::from);
                *is_list |= metadata.kind.as_ref().is_some_and(|kind| kind.ends_with("List"));
            }
            (Note::ListMetadata, Contents::List { metadata, .. }) => {
                let sent = serde_json::from_slice::<Option<ListMetadata>>(json)
                    .map_err(|_| Problem::Unexpected("its metadata is malformed or over 64 KiB"))?
                    .unwrap_or_default();
                metadata.resource_version = sent.resource_version.unwrap_or_default();
                metadata.continue_token = sent.r#continue.filter(|token| !token.is_empty());
            }
            (Note::NoItems, Contents::List { is_list, .. }) if json == b"null" => *is_list = true,
            _ => return Err(Problem::Unexpected("its items are not an array")),
        }
        Ok(())
    }

    fn end_document(&mut self) -> Result<Option<EventType>, Problem> {
        self.document = None;
        match &mut self.contents {
            // Taking any other JSON for an empty list would empty the cache.
            Contents::List { is_list: false, .. } => Err(Problem::Unexpected("it is not a list")),
            Contents::List { ended, .. } => {
                *ended = true;
                Ok(None)
            }
            Contents::Event { event_type, has_object } => {
                let complete = event_type.take().filter(|_| mem::take(has_object));
                complete.map(Some).ok_or(Problem::Unexpected("an event lacks its type or object"))
            }
        }
    }
}

impl From<Malformed> for Problem {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(malformed) => malformed.fmt(f),
            Self::Unexpected(what) => f.write_str(what),
        }
    }
}
