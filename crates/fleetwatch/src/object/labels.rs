//! Labels in an object's header: key, value, key, value, each after its length in LEB128.

use std::{borrow::Cow, iter};

use smallvec::SmallVec;

use super::json::{self, Value};

/// Appends the labels in a compact JSON object, sorted by key. Values other than strings are left out.
pub(super) fn encode(json: &[u8], out: &mut Vec<u8>) {
    let mut rest = json.strip_prefix(b"{").unwrap_or_default();
    let mut labels = SmallVec::<[(Cow<'_, str>, Option<Cow<'_, str>>); 16]>::new();
    while let Some((key, value)) = token(&mut rest).zip(token(&mut rest)) {
        labels.extend(json::unquote(key).map(|key| (key, json::unquote(value))));
    }
    if !labels.is_sorted_by(|a, b| a.0 < b.0) {
        // Of two equal keys the later counts.
        labels.reverse();
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|a, b| a.0 == b.0);
    }
    for (key, value) in &labels {
        if let Some(value) = value {
            put(key, out);
            put(value, out);
        }
    }
}

/// The keys and values, as the bytes of their UTF-8.
pub(super) fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || Some((take(&mut bytes)?, take(&mut bytes)?)))
}

/// Takes a key or a value, and the punctuation after it.
fn token<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *input;
    let token = Value::default().skip(input).ok()?.then(|| &start[..start.len() - input.len()])?;
    input.split_off_first()?;
    Some(token)
}

fn put(text: &str, out: &mut Vec<u8>) {
    let mut len = text.len();
    while len >= 0x80 {
        out.push(len as u8 | 0x80);
        len >>= 7;
    }
    out.push(len as u8);
    out.extend_from_slice(text.as_bytes());
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut len, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        len |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.split_off(..len);
        }
        shift += 7;
    }
}
