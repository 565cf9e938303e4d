//! Steps through compact JSON that the cache has already checked.

use std::{borrow::Cow, ops::Range};

/// One member of an object, or one element of an array, which has no key.
pub(super) struct Member<'a> {
    /// With its quotes.
    key: &'a [u8],
    pub(super) value: &'a [u8],
    /// The key, the colon and the value.
    pub(super) whole: &'a [u8],
    /// Where `whole` is in the container.
    pub(super) span: Range<usize>,
}

impl<'a> Member<'a> {
    /// The key as a client will read it.
    pub(super) fn key(&self) -> Cow<'a, [u8]> {
        let text = self.key.get(1..self.key.len().saturating_sub(1)).unwrap_or_default();
        match text.contains(&b'\\') {
            true => {
                serde_json::from_slice::<String>(self.key).unwrap_or_default().into_bytes().into()
            }
            false => text.into(),
        }
    }
}

/// Nothing, unless `json` is an object.
pub(super) fn members(json: &[u8]) -> impl Iterator<Item = Member<'_>> {
    children(json, b'{')
}

/// Nothing, unless `json` is an array.
pub(super) fn elements(json: &[u8]) -> impl Iterator<Item = Member<'_>> {
    children(json, b'[')
}

fn children(json: &[u8], opening: u8) -> impl Iterator<Item = Member<'_>> {
    let mut at = if json.first() == Some(&opening) { 1 } else { json.len() };
    std::iter::from_fn(move || {
        let start = at;
        json.get(start).filter(|byte| !matches!(byte, b'}' | b']'))?;
        let key_end = if opening == b'{' { end_of_string(json, start + 1) } else { start };
        let value_start = key_end + usize::from(opening == b'{');
        let end = end_of_value(json, value_start);
        at = end + 1;
        let (key, value) = (json.get(start..key_end)?, json.get(value_start..end)?);
        Some(Member { key, value, whole: &json[start..end], span: start..end })
    })
}

/// The position of the comma or bracket that follows the value.
fn end_of_value(json: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => {
                at = end_of_string(json, at + 1);
                continue;
            }
            b',' | b'}' | b']' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

/// The position after the closing quote.
fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    json.len()
}
