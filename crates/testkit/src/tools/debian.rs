//! Programs out of Debian's and Ubuntu's packages.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

/// Unpacks one package into `folder`. That needs no rights, and starts none of its services.
pub(super) fn unpack(package: &str, folder: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    run(Command::new("apt-get").args(["download", package]).current_dir(&downloads))?;
    let archive = fs::read_dir(&downloads)?.next().context("apt-get downloaded nothing")??;
    run(Command::new("dpkg-deb").arg("--extract").arg(archive.path()).arg(folder))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
