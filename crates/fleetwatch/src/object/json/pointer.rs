//! JSON pointers, as in RFC 6901.

use std::borrow::Cow;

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
