//! Builds the Go programs that Fleetwatch is tested and measured with.

use std::path::Path;

use anyhow::{Context, Result};

use crate::command;

/// Builds the package in `folder`, which is relative to the repository's root, as `program`.
pub(crate) async fn build(folder: &str, program: &Path) -> Result<()> {
    let mut go = command::new("go");
    go.args(["-C", folder, "build", "-buildvcs=false", "-o"]).arg(program);
    command::run(&mut go).await.with_context(|| format!("cannot build {folder}, which needs Go"))
}
