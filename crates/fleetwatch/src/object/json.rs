//! Reading JSON without building a tree.
//!
//! [`Json`] walks text that is all at hand. The other readers are for a response that arrives in
//! pieces. Each takes `&mut &[u8]`, advances it past what it has used, and keeps enough state to
//! carry on with the next piece. So no byte is read twice and no input is held.

mod borrowed;
mod members;
mod nested;
mod pointer;
mod value;
mod vector;

use std::{borrow::Cow, fmt};

pub use self::borrowed::Json;
pub(crate) use self::{
    borrowed::{take_rest, take_separator, take_value},
    members::{Members, Step},
    pointer::segments,
    value::{MAX_DEPTH, Value},
};

/// The input is not JSON. This never quotes the input, which may be a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed {
    expected: &'static str,
}

impl Malformed {
    pub(crate) fn expected(expected: &'static str) -> Self {
        Self { expected }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "malformed JSON: expected {}", self.expected)
    }
}

/// Collects output up to a limit. Past it, it lets go of everything until it is cleared.
#[derive(Debug)]
pub(crate) struct Sink {
    bytes: Vec<u8>,
    limit: usize,
    overflowed: bool,
}

impl Sink {
    pub(crate) fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, overflowed: false }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        if self.overflowed || bytes.len() > self.limit - self.bytes.len() {
            return self.abandon();
        }
        if bytes.len() > self.bytes.capacity() - self.bytes.len() {
            self.grow(bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Doubles as a `Vec` does, but never past the limit.
    #[cold]
    fn grow(&mut self, additional: usize) {
        let len = self.bytes.len();
        let capacity = (len + additional).max(2 * self.bytes.capacity()).max(32).min(self.limit);
        self.bytes.reserve_exact(capacity - len);
    }

    /// What has been pushed, unless it was too much.
    pub(crate) fn get(&self) -> Option<&[u8]> {
        (!self.overflowed).then_some(&self.bytes)
    }

    /// The contents, if they are a JSON string.
    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        unquote(self.get()?)
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.overflowed = false;
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Frees the buffer, as if the limit had been passed.
    pub(crate) fn abandon(&mut self) {
        self.bytes = Vec::new();
        self.overflowed = true;
    }

    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}

/// The text of a well-formed JSON value, if it is a string and valid Unicode.
pub(crate) fn unquote(value: &[u8]) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if inner.contains(&b'\\') {
        serde_json::from_slice(value).ok().map(Cow::Owned)
    } else {
        str::from_utf8(inner).ok().map(Cow::Borrowed)
    }
}

/// Passes over whitespace and shows the byte after it.
pub(crate) fn peek(input: &mut &[u8]) -> Option<u8> {
    while let [byte, rest @ ..] = *input {
        if !is_space(*byte) {
            return Some(*byte);
        }
        *input = rest;
    }
    None
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

#[cfg(test)]
mod tests;
