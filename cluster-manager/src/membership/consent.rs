//! The question before a change that a person may not have meant.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;

use crate::terminal;

/// Fails unless the person at the terminal agrees. Without a terminal there is nobody to ask, and
/// the command goes on.
pub(super) async fn ask() -> Result<()> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(());
    }
    let answer = spawn_blocking(|| {
        terminal::catch_up();
        io::stderr().write_all(b"Go on? [y/N] ")?;
        io::stdin().lines().next().transpose()
    });
    let answer = answer.await?.context("cannot ask at the terminal; add --yes to go on")?;
    let answer = answer.unwrap_or_default().trim().to_lowercase();
    ensure!(matches!(answer.as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
