//! `cargo xtask lint`: the checks of files that are not Rust, and of the dependencies.

use anyhow::Result;

use crate::command::{self, HELM, Tool};

const ACTIONLINT: Tool = Tool("actionlint", "actionlint=1.7.12");
const CARGO_DENY: Tool = Tool("cargo-deny", "cargo-deny=0.19.0");

pub(crate) async fn run() -> Result<()> {
    let checks: [(Tool, &[&str]); 3] = [
        (HELM, &["lint", "--strict", "--quiet", "deploy/chart"]),
        (ACTIONLINT, &[".github/workflows/ci.yaml", ".github/workflows/release.yaml"]),
        // Not advisories: a new one would fail a change that has nothing to do with it.
        (CARGO_DENY, &["--locked", "check", "licenses", "bans", "sources"]),
    ];
    for (tool, args) in checks {
        command::run(tool.command().await?.args(args)).await?;
    }
    Ok(())
}
