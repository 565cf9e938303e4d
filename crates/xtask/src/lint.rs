//! `cargo xtask lint`: the checks of files that are not Rust.

use anyhow::Result;

use crate::command::{self, HELM, Tool};

const ACTIONLINT: Tool = Tool("actionlint", "actionlint=1.7.12");

pub(crate) async fn run() -> Result<()> {
    command::run(HELM.command().await?.args(["lint", "--strict", "--quiet", "deploy/chart"]))
        .await?;
    command::run(ACTIONLINT.command().await?.arg(".github/workflows/ci.yaml")).await
}
