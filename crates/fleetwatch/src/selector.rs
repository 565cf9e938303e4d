//! Label, field and cluster selectors.
//!
//! Each is held as one constraint per key. Equivalent spellings then compare equal, which is what
//! lets watches share a cache, and matching looks each key up once.

mod cluster;
mod field;
pub(crate) mod label;
#[cfg(test)]
mod tests;

pub(crate) use self::field::unescape;
pub use self::{cluster::ClusterSelector, field::FieldSelector, label::LabelSelector};
use crate::Error;

const MAX_SELECTOR_BYTES: usize = 64 * 1024;

pub(crate) fn check_length(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_SELECTOR_BYTES {
        return Err(Error::invalid_input(format!(
            "its {bytes} bytes are over the limit of 64 KiB"
        )));
    }
    Ok(())
}

/// Quotes input for an error, cut so that the explanation after it still fits the message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
