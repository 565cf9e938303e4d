//! Runs cargo from within `cargo xtask`.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

use crate::command;

/// The one kind of line in cargo's output that matters.
#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
}

/// The cargo that started this program.
pub(crate) fn command() -> Command {
    let mut cargo = command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Build scripts that watch these would run again, now and in the next plain build.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// The target folder that this program was built in.
pub(crate) fn target_folder() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).context("this program is in no target folder")?.to_owned())
}

/// Builds the debug `cluster-manager`, and returns where cargo put it.
pub(crate) async fn build_manager() -> Result<PathBuf> {
    // Like the `xtask` alias this names no package, so both get the same features and share
    // their dependencies' builds.
    built_by("cluster-manager", command().args(["build", "--bin", "cluster-manager"]), &[]).await
}

/// Runs a build that includes `program`, and returns where cargo put it.
pub(crate) async fn built_by(
    program: &str,
    build: &mut Command,
    last_args: &[&str],
) -> Result<PathBuf> {
    let messages =
        command::output(build.arg("--message-format=json-render-diagnostics").args(last_args))
            .await?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut programs = artifacts.map(|artifact| artifact.executable);
    programs
        .find(|path| path.ends_with(program))
        .with_context(|| format!("cargo built no {program}"))
}
