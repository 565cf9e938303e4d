//! The last release, which every later commit has to stay compatible with.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use crate::{cargo, command};

/// The commit of the last release.
pub(crate) const RELEASED: &str = "95981fa";

/// Returns a folder with the source of that commit. It is unpacked once, into the target folder.
pub(crate) async fn source() -> Result<PathBuf> {
    let target = cargo::target_folder()?;
    let (source, archive) = (target.join(RELEASED), target.join("released.tar"));
    if !source.join("Cargo.toml").exists() {
        let mut git = command::new("git");
        command::run(git.args(["archive", RELEASED, "--output"]).arg(&archive))
            .await
            .context("the released commit is needed; run `git fetch --unshallow`")?;
        fs::create_dir_all(&source)?;
        command::run(command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source)).await?;
    }
    Ok(source)
}
