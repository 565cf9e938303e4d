//! Writes the values that have no fields in JSON, as Go does.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{Timestamp, tz::Offset};
use serde::de::IgnoredAny;

use crate::{
    error::Cause,
    wire::{self, bytes_or_empty, number_or_zero, take_field},
};

/// Whether a byte is copied into a string as it is, whatever its neighbours are.
const IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ');
    while byte.is_ascii() {
        table[byte as usize] = !matches!(byte, b'"' | b'\\' | b'<' | b'>' | b'&');
        byte += 1;
    }
    table
};

#[inline]
pub(crate) fn string(bytes: &[u8], out: &mut Vec<u8>) {
    out.reserve(bytes.len() + 2);
    out.push(b'"');
    // A fold has no branch for each byte, unlike `all`, so the compiler can vectorise it.
    match bytes.iter().fold(true, |is_plain, byte| is_plain & IS_PLAIN[usize::from(*byte)]) {
        true => out.extend_from_slice(bytes),
        false => escape(bytes, out),
    }
    out.push(b'"');
}

fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        let mut text = chunk.valid();
        while let Some(at) = text.bytes().position(|byte| !IS_PLAIN[usize::from(byte)]) {
            out.extend_from_slice(&text.as_bytes()[..at]);
            let mut characters = text[at..].chars();
            match characters.next().unwrap_or_default() {
                '"' => out.extend_from_slice(br#"\""#),
                '\\' => out.extend_from_slice(br"\\"),
                '\u{8}' => out.extend_from_slice(br"\b"),
                '\u{c}' => out.extend_from_slice(br"\f"),
                '\n' => out.extend_from_slice(br"\n"),
                '\r' => out.extend_from_slice(br"\r"),
                '\t' => out.extend_from_slice(br"\t"),
                control @ ..' ' => code_point(control, out),
                other => character(other, out),
            }
            text = characters.as_str();
        }
        out.extend_from_slice(text.as_bytes());
        chunk.invalid().iter().for_each(|_| code_point(char::REPLACEMENT_CHARACTER, out));
    }
}

/// Go escapes what would be unsafe in a web page.
fn character(character: char, out: &mut Vec<u8>) {
    match character {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => code_point(character, out),
        _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

fn code_point(character: char, out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    let _ = write!(out, "\\u{:04x}", u32::from(character));
}

pub(crate) fn integer(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(crate) fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
    out.push(b'"');
}

pub(crate) fn time(bytes: &[u8], has_microseconds: bool, out: &mut Vec<u8>) -> Result<(), Cause> {
    if bytes.is_empty() {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    let [seconds, nanoseconds] = wire::fields(bytes, "meta.Time")?.map(number_or_zero);
    let (time, nanoseconds) = (Timestamp::from_second(seconds?), nanoseconds?);
    let time = time.ok().map(|time| Offset::UTC.to_datetime(time));
    let time = time.filter(|time| time.year() >= 0 && (0..1_000_000_000).contains(&nanoseconds));
    let time = time.ok_or(Cause::Malformed("a time is out of range"))?;

    // The digits are written by hand. A pod has a dozen timestamps, and `write!` would take longer
    // for them than the rest of the pod takes.
    let mut text = *b"\"0000-00-00T00:00:00.000000";
    put_digits(time.year().into(), &mut text[1..5]);
    let parts = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
    for (part, place) in parts.into_iter().zip(text[6..].chunks_mut(3)) {
        put_digits(part.into(), &mut place[..2]);
    }
    put_digits(nanoseconds / 1000, &mut text[21..]);
    out.extend_from_slice(if has_microseconds { &text } else { &text[..20] });
    out.extend_from_slice(b"Z\"");
    Ok(())
}

fn put_digits(mut number: i64, place: &mut [u8]) {
    for digit in place.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

pub(crate) fn quantity(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
    let [text] = wire::fields(bytes, "resource.Quantity")?;
    string(text.map_or(Ok(&b"0"[..]), |text| text.bytes())?, out);
    Ok(())
}

pub(crate) fn int_or_string(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
    let [form, number, text] = wire::fields(bytes, "intstr.IntOrString")?;
    match number_or_zero(form)? {
        0 => integer(number_or_zero(number)?, out),
        1 => string(bytes_or_empty(text)?, out),
        _ => return Err(Cause::Malformed("a value is neither an integer nor a string")),
    }
    Ok(())
}

pub(crate) fn strings(mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
    out.push(b'[');
    while !bytes.is_empty() {
        match take_field(&mut bytes)? {
            (1, element) => string(element.bytes()?, out),
            (other, _) => return Err(wire::unknown("a list of strings", other)),
        }
        out.extend((!bytes.is_empty()).then_some(b','));
    }
    out.push(b']');
    Ok(())
}

/// Go copies such text without its white space, and escapes it as it does a string.
pub(crate) fn json(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
    let [text] = wire::fields(bytes, "runtime.RawExtension")?;
    let text = Some(bytes_or_empty(text)?).filter(|text| !text.is_empty()).unwrap_or(b"null");
    let text =
        str::from_utf8(text).ok().filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let text = text.ok_or(Cause::Malformed("an embedded document is not JSON"))?;
    let needs_work =
        |byte: u8| (byte <= b' ') | (byte >= 0x80) | matches!(byte, b'<' | b'>' | b'&');
    if !text.bytes().fold(false, |any, byte| any | needs_work(byte)) {
        out.extend_from_slice(text.as_bytes());
        return Ok(());
    }
    let (mut in_string, mut is_escaped) = (false, false);
    for next in text.chars() {
        if in_string || !next.is_ascii_whitespace() {
            character(next, out);
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
    }
    Ok(())
}
