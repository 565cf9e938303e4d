//! Running other programs from the repository's root.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, task::spawn_blocking};

/// A program, and the conda-forge package to install if it is not on `PATH`.
#[derive(Clone, Copy)]
pub(crate) struct Tool(pub(crate) &'static str, pub(crate) &'static str);

pub(crate) const HELM: Tool = Tool("helm", "kubernetes-helm=4.2.0");

impl Tool {
    pub(crate) async fn find(self) -> Result<PathBuf> {
        spawn_blocking(move || testkit::tools::tool(self.0, self.1)).await?
    }

    /// Prefers the package to another version on `PATH`.
    pub(crate) async fn find_exact(self) -> Result<PathBuf> {
        spawn_blocking(move || testkit::tools::exact_tool(self.0, self.1)).await?
    }

    pub(crate) async fn command(self) -> Result<Command> {
        Ok(new(self.find().await?))
    }
}

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The child is killed when dropped.
pub(crate) fn new(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).kill_on_drop(true);
    command
}

/// Shows the command, runs it, and requires success.
pub(crate) async fn run(command: &mut Command) -> Result<()> {
    let inner = command.as_std();
    let name = Path::new(inner.get_program()).file_name().unwrap_or_default();
    let words: Vec<_> = [name].into_iter().chain(inner.get_args()).collect();
    eprintln!("$ {}", words.join(OsStr::new(" ")).display());
    finish(command).await.map(drop)
}

/// Runs it, requires success, and returns what it printed.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    finish(command.stdout(Stdio::piped())).await
}

async fn finish(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let child = command.spawn().with_context(|| format!("cannot start {program}"))?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
