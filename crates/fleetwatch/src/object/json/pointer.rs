//! JSON pointers, as in RFC 6901.

use std::borrow::Cow;

use super::{Members, Sink};
use crate::Error;

/// The keys and indexes that a pointer names, unescaped.
pub(crate) fn segments(pointer: &str) -> Result<impl Iterator<Item = Cow<'_, str>>, Error> {
    let refuse = |why| Error::invalid_input(format!("{pointer:?} is not a JSON pointer: {why}"));
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err(refuse("it must start with a slash, as in /spec/template"));
    }
    if !pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1'])) {
        return Err(refuse("within a key, write ~ as ~0 and / as ~1"));
    }
    Ok(pointer.split('/').skip(1).map(|segment| match segment.contains('~') {
        true => segment.replace("~1", "/").replace("~0", "~").into(),
        false => segment.into(),
    }))
}

/// The value at a path in a compact, well-formed document. Of two equal keys the later counts.
pub(crate) fn locate(
    document: &[u8],
    path: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<&[u8]> {
    let mut key = Sink::new(usize::MAX);
    path.into_iter().try_fold(document, |mut input, segment| {
        let segment = segment.as_ref();
        let mut members = Members::open(&mut input)?;
        if !members.is_object() {
            let index =
                segment.parse::<usize>().ok().filter(|index| index.to_string() == segment)?;
            return std::iter::from_fn(|| members.next_whole(&mut input, &mut key)).nth(index);
        }
        let mut found = None;
        while let Some(value) = members.next_whole(&mut input, &mut key) {
            if key.text().is_some_and(|key| key == segment) {
                found = Some(value);
            }
        }
        found
    })
}
