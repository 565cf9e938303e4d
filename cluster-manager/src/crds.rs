//! `cluster-manager crds`.

use anyhow::{Context, Result};

use crate::{exit::Exit, terminal};

pub(crate) fn run() -> Result<Exit> {
    for definition in fleetwatch_hub::crds() {
        let yaml = serde_saphyr::to_string(&definition).context("cannot write a definition")?;
        terminal::print(format!("---\n{yaml}"))?;
    }
    Ok(Exit::Success)
}
