//! Temporary folders that cannot outlive this process.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Removes twice, because a server that is being killed at the same moment may still write.
const JANITOR: &str = r#"read -r _; rm -rf -- "$1"; sleep 1; rm -rf -- "$1""#;

/// A private folder that is removed when this is dropped or this process dies, even of SIGKILL.
#[derive(Debug)]
pub struct Scratch {
    dir: TempDir,
    janitor: Child,
}

impl Scratch {
    /// Makes an empty folder.
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("testkit-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "testkit"])
            .arg(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { dir, janitor })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the folder, so that a reader sees all of it or none, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        let draft = tempfile::NamedTempFile::new_in(self.path())?;
        fs::write(&draft, content)?;
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}
