//! Builds `cluster-manager`.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;

/// The one line of cargo's output that matters.
#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
}

/// Builds the debug binary, and returns where cargo put it.
pub(crate) async fn build() -> Result<PathBuf> {
    let mut cargo = Command::from(crate::cargo::command());
    // Like the `xtask` alias this names no package, so both get the same features and share
    // their dependencies' builds.
    cargo.args(["build", "--bin", "cluster-manager", "--message-format=json-render-diagnostics"]);
    let child = cargo.stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let output = child.context("cannot run cargo")?.wait_with_output().await?;
    ensure!(output.status.success(), "cannot build cluster-manager");
    let mut lines = output.stdout.split(|&byte| byte == b'\n');
    let artifact = lines.find_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    Ok(artifact.context("cargo did not say where cluster-manager is")?.executable)
}
