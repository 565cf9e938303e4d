//! One pass over an object, which checks it, applies the projection and notes the metadata.

use std::{mem, ops::Range};

use xxhash_rust::xxh3::xxh3_64;

use super::{
    Projection,
    json::{self, MAX_DEPTH, Malformed, Members, Sink, Step, Value},
    plan::{Action, Field, Plan},
};
use crate::{Error, Reason};

/// How large an object may be, as sent.
pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Labels are kept unpacked, so they have a limit of their own: the largest request that an API
/// server accepts.
const MAX_LABEL_BYTES: usize = 3 << 20;

/// The limit of each of name, namespace, UID and resourceVersion.
pub(super) const MAX_FIELD_BYTES: usize = 8 << 10;

/// Room for most objects, so that the buffer seldom has to grow.
const USUAL_BYTES: usize = 16 << 10;

/// One projected object, not yet packed.
#[derive(Clone, Copy)]
pub(crate) struct Scanned<'a> {
    fields: &'a [String; 4],
    /// A compact JSON object in UTF-8, without `kind` and `apiVersion`.
    pub(super) body: &'a [u8],
    /// The value of `metadata.labels`; empty if there is none.
    pub(super) labels: &'a [u8],
    digest: u64,
}

impl<'a> Scanned<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.field(Field::Name)
    }

    pub(crate) fn namespace(&self) -> Option<&'a str> {
        Some(self.field(Field::Namespace)).filter(|namespace| !namespace.is_empty())
    }

    pub(crate) fn uid(&self) -> &'a str {
        self.field(Field::Uid)
    }

    pub(crate) fn resource_version(&self) -> &'a str {
        self.field(Field::ResourceVersion)
    }

    /// Equals [`Object::digest`](super::Object::digest) of the object that this packs to.
    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    pub(super) fn field(&self, field: Field) -> &'a str {
        &self.fields[field as usize]
    }
}

impl std::fmt::Debug for Scanned<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scanned").field(self.fields).finish()
    }
}

/// Scans one object after another, each in any number of pieces.
///
/// An object past a limit is read to its end without being kept, so that its name is still found
/// and whatever follows it can be used.
pub(crate) struct Scanner {
    projected: Plan,
    whole: Plan,
    is_whole: bool,
    /// The containers that are being decided member by member, outermost first.
    levels: Vec<Level>,
    current: Option<(Action, Value)>,
    key: Sink,
    field: Sink,
    body: Sink,
    fields: [String; 4],
    labels: Range<usize>,
    bytes_read: usize,
    flaw: Option<Flaw>,
}

struct Level {
    members: Members,
    rules: usize,
    has_output: bool,
}

/// Why a well-formed object cannot be cached.
#[derive(Clone, Copy)]
enum Flaw {
    TooLarge,
    TooDeep,
    BadField(Field),
}

impl Scanner {
    pub(crate) fn new(projection: &Projection) -> Self {
        Self {
            projected: Plan::new(projection),
            whole: Plan::new(&Projection::default().keep_managed_fields()),
            is_whole: false,
            levels: Vec::new(),
            current: None,
            key: Sink::new(MAX_OBJECT_BYTES),
            field: Sink::new(MAX_FIELD_BYTES + r#""""#.len()),
            body: Sink::new(MAX_OBJECT_BYTES),
            fields: Default::default(),
            labels: 0..0,
            bytes_read: 0,
            flaw: None,
        }
    }

    /// Starts on the next object, at its first byte.
    pub(crate) fn begin(&mut self) {
        self.is_whole = false;
        self.levels.clear();
        self.current = None;
        self.body.clear();
        self.body.reserve(USUAL_BYTES);
        self.bytes_read = 0;
        self.flaw = None;
        self.forget_metadata();
    }

    /// Starts on something that may be no object of the resource, and so must not be projected yet.
    pub(crate) fn begin_whole(&mut self) {
        self.begin();
        self.is_whole = true;
    }

    /// Applies the projection to a value that was begun with [`begin_whole`](Self::begin_whole),
    /// and has turned out to be an object.
    pub(crate) fn project(&mut self) -> Result<(), Malformed> {
        if self.is_whole && self.flaw.is_none() {
            let whole = mem::replace(&mut self.body, Sink::new(MAX_OBJECT_BYTES));
            self.begin();
            self.feed(&mut whole.get().unwrap_or_default())?;
        }
        Ok(())
    }

    /// Reads on, and returns whether the object has ended.
    pub(crate) fn feed(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        let before = input.len();
        if self.bytes_read == 0 && before > 0 {
            self.start_value(Action::Enter(Plan::ROOT), input);
        }
        let ended = before > 0 && self.walk(input)?;
        self.bytes_read = self.bytes_read.saturating_add(before - input.len());
        if self.bytes_read > MAX_OBJECT_BYTES {
            self.reject(Flaw::TooLarge);
        }
        Ok(ended)
    }

    /// Frees the buffers, which loses the last object.
    pub(crate) fn release(&mut self) {
        self.body.abandon();
        self.key.abandon();
        self.field.abandon();
    }

    /// The object that has ended, or why it cannot be cached.
    pub(crate) fn scanned(&self) -> Result<Scanned<'_>, Error> {
        let body = self.body()?;
        if self.name().is_none() {
            return Err(Error::new(Reason::InvalidResponse, "the object has no metadata.name"));
        }
        if self.labels.len() > MAX_LABEL_BYTES {
            let limit = MAX_LABEL_BYTES >> 20;
            let message = format!("the object's labels are larger than the limit of {limit} MiB");
            return Err(Error::new(Reason::TooLarge, message));
        }
        let labels = &body[self.labels.clone()];
        Ok(Scanned { fields: &self.fields, body, labels, digest: xxh3_64(body) })
    }

    /// The JSON that was kept of whatever has ended.
    pub(crate) fn body(&self) -> Result<&[u8], Error> {
        match (self.flaw, self.body.get()) {
            (None, Some(body)) if str::from_utf8(body).is_ok() => Ok(body),
            (None, Some(_)) => Err(Error::new(Reason::InvalidResponse, "the object is not UTF-8")),
            (flaw, _) => Err(flaw.unwrap_or(Flaw::TooLarge).into()),
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.found(Field::Name)
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.found(Field::Namespace)
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        self.found(Field::ResourceVersion)
    }

    #[cfg(test)]
    pub(crate) fn buffered_bytes(&self) -> usize {
        self.body.capacity() + self.key.capacity() + self.field.capacity()
    }

    fn found(&self, field: Field) -> Option<&str> {
        Some(self.fields[field as usize].as_str()).filter(|text| !text.is_empty())
    }

    fn walk(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        while self.finish_value(input)? {
            let Some(level) = self.levels.last_mut() else { return Ok(true) };
            let is_object = level.members.is_object();
            match level.members.next(input, &mut self.key)? {
                Step::NeedsInput => break,
                Step::End => {
                    self.body.push(if is_object { b"}" } else { b"]" });
                    self.levels.pop();
                }
                Step::Value => {
                    let plan = if self.is_whole { &self.whole } else { &self.projected };
                    let action = match is_object {
                        true => plan.action(level.rules, self.key.text().as_deref()),
                        false => plan.action(level.rules, Some(&level.members.index().to_string())),
                    };
                    if action != Action::Drop {
                        if mem::replace(&mut level.has_output, true) {
                            self.body.push(b",");
                        }
                        if is_object {
                            self.body.push(self.key.get().unwrap_or_default());
                            self.body.push(b":");
                        }
                    }
                    self.start_value(action, input);
                }
            }
        }
        Ok(false)
    }

    fn start_value(&mut self, mut action: Action, input: &mut &[u8]) {
        let levels_left = MAX_DEPTH - self.levels.len();
        match action {
            Action::Enter(rules) => {
                // As in any JSON reader, a repeated key replaces the earlier one.
                if rules == Plan::METADATA {
                    self.forget_metadata();
                }
                if levels_left > 0
                    && let Some(members) = Members::open(input)
                {
                    self.body.push(if members.is_object() { b"{" } else { b"[" });
                    self.levels.push(Level { members, rules, has_output: false });
                    return;
                }
            }
            Action::Identify(_) => self.field.clear(),
            Action::Labels => self.labels = self.body.len()..self.body.len(),
            Action::Keep if self.flaw.is_some() => action = Action::Drop,
            Action::Keep | Action::Drop => {}
        }
        self.current = Some((action, Value::within(levels_left)));
    }

    /// Returns whether no value is left half read.
    fn finish_value(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        let Some((action, value)) = &mut self.current else { return Ok(true) };
        let ended = match action {
            Action::Drop => value.skip(input)?,
            Action::Identify(_) => value.copy(input, &mut self.field)?,
            _ => value.copy(input, &mut self.body)?,
        };
        if ended {
            match *action {
                Action::Drop => {}
                _ if value.is_too_deep() => self.reject(Flaw::TooDeep),
                Action::Identify(field) => self.note(field),
                Action::Labels => self.labels.end = self.body.len(),
                Action::Keep | Action::Enter(_) => {}
            }
            self.current = None;
        }
        Ok(ended)
    }

    fn note(&mut self, field: Field) {
        let json = self.field.get().unwrap_or_default();
        let noted = &mut self.fields[field as usize];
        noted.clear();
        self.body.push(json);
        match json::unquote(json) {
            Some(text) => noted.push_str(&text),
            None if json == b"null" => {}
            None => self.reject(Flaw::BadField(field)),
        }
    }

    fn forget_metadata(&mut self) {
        self.fields.iter_mut().for_each(String::clear);
        self.labels = 0..0;
    }

    fn reject(&mut self, flaw: Flaw) {
        self.flaw.get_or_insert(flaw);
        self.body.abandon();
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::TooLarge => Self::new(
                Reason::TooLarge,
                format!("the object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20),
            ),
            Flaw::TooDeep => Self::new(
                Reason::TooLarge,
                format!("the object is nested deeper than the limit of {MAX_DEPTH} levels"),
            ),
            Flaw::BadField(field) => Self::new(
                Reason::InvalidResponse,
                format!(
                    "the object's metadata.{} is not a string of at most {} KiB",
                    field.key(),
                    MAX_FIELD_BYTES >> 10
                ),
            ),
        }
    }
}
