//! Kubeconfigs and the files that they name, as bytes and as text.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
};

pub(super) const MAX_BYTES: usize = 16 << 20;
pub(super) const TOO_LARGE: &str = "it is over the limit of 16 MiB";

/// Reads a kubeconfig, or a file that one names, up to the size limit. This blocks.
pub(crate) fn read_limited(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        Err(io::Error::new(io::ErrorKind::FileTooLarge, TOO_LARGE))
    } else {
        Ok(bytes)
    }
}

/// Decodes UTF-8 or, after a byte order mark, the UTF-16 that PowerShell's `>` writes.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, _, true) => Err("is not text in UTF-8, or in UTF-16 with a byte order mark"),
    }
}
