//! Reading parts of JSON text that is all at hand.

use std::{borrow::Cow, fmt, iter};

use super::{is_space, nested::Nested, peek, unquote};

/// One JSON value, read where it lies. It builds no tree, and is as cheap to copy as a slice.
///
/// ```
/// # fn example(pod: fleetwatch::Object) -> Option<()> {
/// let pod = pod.unpack();
/// for container in pod.json().get("spec")?.get("containers")?.elements() {
///     println!("{}", container.get("image")?.text()?);
/// }
/// # None
/// # }
/// ```
///
/// Each step reads through the value that it starts from, so keep a value that you need twice.
/// Its `Debug` output never shows the text, which may be a Secret's.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// The value that `text` holds. The text is not checked: reading malformed JSON gives parts of
    /// it or nothing, and never panics.
    pub fn new(text: &'a [u8]) -> Self {
        Self(text.trim_ascii())
    }

    /// The value as it is written. That of a part is a subslice of that of the whole.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The text of a string, without its quotes and escapes. `None` for any other value.
    pub fn text(self) -> Option<Cow<'a, str>> {
        unquote(self.0)
    }

    /// The value that an object has under `key`. Of two equal keys the later counts.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().filter(|(own, _)| own.is_text(key)).last().map(|(_, value)| value)
    }

    /// An object's keys and values, in the order of the text. Any other value has none.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut unread = self.0.strip_prefix(b"{").unwrap_or_default();
        iter::from_fn(move || Some((take_value(&mut unread)?, take_value(&mut unread)?)))
    }

    /// An array's elements. Any other value has none.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let mut unread = self.0.strip_prefix(b"[").unwrap_or_default();
        iter::from_fn(move || take_value(&mut unread))
    }

    /// Follows the segments of a JSON pointer, each of which is a key or an index.
    pub(crate) fn at(self, path: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        path.into_iter().try_fold(self, |value, segment| {
            let segment = segment.as_ref();
            if !value.0.starts_with(b"[") {
                return value.get(segment);
            }
            let index = segment.parse::<usize>().ok().filter(|index| index.to_string() == segment);
            value.elements().nth(index?)
        })
    }

    /// Whether this is the string `text`. Only a longer string can be `text` with escapes.
    pub(crate) fn is_text(self, text: &str) -> bool {
        let [b'"', inner @ .., b'"'] = self.0 else { return false };
        match inner.len() >= text.len() && inner.contains(&b'\\') {
            true => self.text().is_some_and(|own| own == text),
            false => inner == text.as_bytes(),
        }
    }
}

/// Takes a key or a value, and the colon or comma after it. `None` at a closing bracket.
pub(crate) fn take_value<'a>(input: &mut &'a [u8]) -> Option<Json<'a>> {
    let first = peek(input)?;
    let whole = *input;
    let length = match first {
        b'}' | b']' | b',' | b':' => return None,
        b'"' => string_length(whole)?,
        b'{' | b'[' => {
            let mut unread = &whole[1..];
            Nested::new(1, first).skip(&mut unread).then(|| whole.len() - unread.len())?
        }
        _ => whole.iter().position(|&byte| b",}]".contains(&byte) || is_space(byte))?,
    };
    let (value, rest) = whole.split_at(length);
    *input = rest;
    take_separator(input);
    Some(Json(value))
}

pub(crate) fn take_separator(input: &mut &[u8]) {
    if let Some(b',' | b':') = peek(input) {
        *input = &input[1..];
    }
}

/// Takes what is left of an object, from between two of its members to its closing brace.
pub(crate) fn take_rest(input: &mut &[u8]) -> Option<()> {
    Nested::new(1, b'{').skip(input).then_some(())
}

/// The length of the string with which `text` starts, with both its quotes.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Json").field("bytes", &self.0.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::object::fixtures::for_seeds;

    /// Rebuilds a tree from what the walk finds.
    fn rebuild(json: Json<'_>) -> Value {
        match json.as_bytes()[0] {
            b'{' => {
                json.entries().map(|(key, value)| (key.text().unwrap(), rebuild(value))).collect()
            }
            b'[' => json.elements().map(rebuild).collect(),
            _ => serde_json::from_slice(json.as_bytes()).unwrap(),
        }
    }

    fn sample() -> Value {
        json!({
            "a\"}": [1, -2.5e3, null, true, [], {}, [["]"]], "\\"],
            "": {"é": {"x": "\\\"{[,:".repeat(40)}},
            "last": false,
        })
    }

    #[test]
    fn a_walk_finds_what_a_parser_finds_with_or_without_white_space() {
        for text in [format!("{}", sample()), format!(" {:#}\n", sample())] {
            assert_eq!(rebuild(Json::new(text.as_bytes())), sample());
        }
    }

    #[test]
    fn a_key_is_compared_as_text_and_the_later_of_two_counts() {
        let json = Json::new(br#"{"a":1,"\u0061":2,"\\n":3,"\n":4}"#);
        let found = ["a", "\\n", "\n", "b"].map(|key| json.get(key).map(Json::as_bytes));
        assert_eq!(found, [Some(&b"2"[..]), Some(b"3"), Some(b"4"), None]);
    }

    #[test]
    fn damaged_text_gives_only_parts_of_itself() {
        fn walk(json: Json<'_>) {
            for part in json.entries().flat_map(<[_; 2]>::from).chain(json.elements()) {
                assert!((1..json.as_bytes().len()).contains(&part.as_bytes().len()));
                walk(part);
            }
        }
        for_seeds(2000, |random| {
            let mut text = sample().to_string().into_bytes();
            text.truncate(random.usize(1..=text.len()));
            let at = random.usize(..text.len());
            text[at] = random.choice(*b"{}[]\",:\\ \xff").unwrap();
            walk(Json::new(&text));
        });
    }
}
