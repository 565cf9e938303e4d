//! Steps through compact JSON that the cache has already checked.

use std::borrow::Cow;

/// One member of an object, or one element of an array, which has no key.
pub(super) struct Member<'a> {
    /// With its quotes.
    key: &'a [u8],
    pub(super) value: &'a [u8],
    /// The key, the colon and the value.
    pub(super) whole: &'a [u8],
}

/// The members or the elements of one container. The text may go on after that.
pub(super) struct Children<'a> {
    /// From the bracket or the comma before the next child, or from the closing bracket.
    unread: &'a [u8],
    has_keys: bool,
}

impl<'a> Member<'a> {
    /// The key as a client will read it.
    pub(super) fn key(&self) -> Cow<'a, [u8]> {
        unquote(self.key)
    }
}

impl<'a> Children<'a> {
    /// What follows the container, once every child has been read.
    pub(super) fn after(self) -> &'a [u8] {
        self.unread.get(1..).unwrap_or_default()
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Member<'a>;

    fn next(&mut self) -> Option<Member<'a>> {
        let [b'{' | b'[' | b',', json @ ..] = self.unread else { return None };
        self.unread = json;
        json.first().filter(|byte| !matches!(byte, b'}' | b']'))?;
        let key_end = if self.has_keys { end_of_string(json, 1) } else { 0 };
        let value_start = key_end + usize::from(self.has_keys);
        let (whole, unread) = json.split_at_checked(end_of_value(json, value_start))?;
        self.unread = unread;
        Some(Member { key: whole.get(..key_end)?, value: whole.get(value_start..)?, whole })
    }
}

/// Nothing, unless `json` starts with an object.
pub(super) fn members(json: &[u8]) -> Children<'_> {
    Children { unread: if json.starts_with(b"{") { json } else { &[] }, has_keys: true }
}

/// The rest of an object, where `json` starts just after the value of one of its members.
pub(super) fn later_members(json: &[u8]) -> Children<'_> {
    Children { unread: json, has_keys: true }
}

/// Nothing, unless `json` starts with an array.
pub(super) fn elements(json: &[u8]) -> Children<'_> {
    Children { unread: if json.starts_with(b"[") { json } else { &[] }, has_keys: false }
}

/// Splits an object in front of the first object that it has under `key`, and does not read that.
pub(super) fn split_at_object<'a>(json: &'a [u8], key: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut members = members(json);
    loop {
        let next = members.unread.get(1..).filter(|next| next.starts_with(b"\""))?;
        let key_end = end_of_string(next, 1);
        let value = next.get(key_end + 1..)?;
        if value.starts_with(b"{") && *unquote(&next[..key_end]) == *key {
            return Some(json.split_at(json.len() - value.len()));
        }
        members.next()?;
    }
}

fn unquote(string: &[u8]) -> Cow<'_, [u8]> {
    let text = string.get(1..string.len().saturating_sub(1)).unwrap_or_default();
    match text.contains(&b'\\') {
        true => serde_json::from_slice::<String>(string).unwrap_or_default().into_bytes().into(),
        false => text.into(),
    }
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
