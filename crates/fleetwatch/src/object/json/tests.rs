use serde::de::IgnoredAny;

use super::*;
use crate::object::fixtures::{self, for_seeds};

/// Reads the value at the start of `pieces`, and returns how many bytes it took if it ended.
fn read(
    pieces: &[&[u8]],
    mut step: impl FnMut(&mut &[u8]) -> Result<bool, Malformed>,
) -> Option<usize> {
    let mut used = 0;
    for piece in pieces {
        let mut input = *piece;
        let ended = step(&mut input).ok()?;
        used += piece.len() - input.len();
        if ended {
            return Some(used);
        }
        assert!(input.is_empty(), "a starved reader left input");
    }
    None
}

#[test]
fn a_copy_is_the_same_value_on_one_line() {
    for_seeds(1000, |random| {
        let expected = fixtures::value(random, 5);
        let text = fixtures::spell(random, &expected) + ",";
        let (mut value, mut sink) = (Value::default(), Sink::new(usize::MAX));
        let pieces = fixtures::split(random, text.as_bytes());
        assert_eq!(read(&pieces, |input| value.copy(input, &mut sink)), Some(text.len() - 1));
        let copy = sink.get().unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(copy).unwrap(), expected);
        assert!(!copy.iter().any(|byte| b"\n\r\t".contains(byte)));
    });
}

#[test]
fn skipping_stops_exactly_at_the_end() {
    for_seeds(2000, |random| {
        let expected = fixtures::value(random, 5);
        let text = fixtures::spell(random, &expected);
        let followed = format!("{text}]}},\"]}}]}}]}}");
        let mut value = Value::default();
        let pieces = fixtures::split(random, followed.as_bytes());
        assert_eq!(read(&pieces, |input| value.skip(input)), Some(text.len()));
    });
}

#[test]
fn damaged_input_is_accepted_exactly_when_serde_json_accepts_it() {
    for_seeds(10_000, |random| {
        let original = fixtures::value(random, 2);
        let mut bytes = fixtures::spell(random, &original).into_bytes();
        fixtures::damage(random, &mut bytes);
        bytes.push(b' ');
        let (mut value, mut sink) = (Value::default(), Sink::new(usize::MAX));
        let used = read(&fixtures::split(random, &bytes), |input| value.copy(input, &mut sink));
        let accepted = used.is_some_and(|used| peek(&mut &bytes[used..]).is_none());
        let expected = serde_json::from_slice::<IgnoredAny>(&bytes).is_ok();
        assert_eq!(accepted, expected, "{}", bytes.escape_ascii());
    });
}

#[test]
fn plain_text_ends_at_the_first_special_byte_whatever_precedes_it() {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
    for first in 0..=u8::MAX {
        for second in 0..=u8::MAX {
            let mut bytes = *b"a string of some length\"";
            (bytes[2], bytes[3]) = (first, second);
            assert_eq!(
                Some(vector::end_of_plain_text(&bytes, 0)),
                bytes.iter().position(is_special)
            );
        }
    }
}

#[test]
fn a_sink_frees_its_buffer_once_past_its_limit() {
    let mut sink = Sink::new(4);
    sink.push(b"1234");
    assert_eq!(sink.get(), Some(&b"1234"[..]));
    sink.push(b"5");
    sink.push(b"6");
    assert_eq!((sink.get(), sink.capacity()), (None, 0));
}
