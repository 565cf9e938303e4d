//! Files that hold secrets. All of this blocks.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 16 << 20;

pub(crate) struct Found {
    pub(crate) text: String,
    /// Whether no other user can have read it, or have put it there.
    pub(crate) is_private: bool,
}

/// `None` if the file is missing or empty, so that nothing is lost by writing it.
pub(crate) fn read(path: &Path) -> Result<Option<Found>> {
    let read = || {
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure!(!path.is_symlink(), "it is a link to nothing");
                return Ok(None);
            }
            metadata => metadata?,
        };
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_BYTES, "it is over 16 MiB");
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
        let is_private = is_ours && metadata.mode() & 0o077 == 0;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        Ok((!text.is_empty()).then_some(Found { text, is_private }))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Replaces the file, or what it links to, in one step and with mode 0600.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().context("it is not a file")?;
        ensure!(folder.is_dir(), "there is no directory {}", folder.display());
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(target).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
