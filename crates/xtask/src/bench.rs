//! Builds the benchmark and every program that it starts, and runs it.

use std::{env, ffi::OsString};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{cargo, command, go};

/// Everything but a leading `--profile` goes to the benchmark, whose `--help` lists its options.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Cargo's profile: by default `release`, or `dev` with `--tiny`.
    #[arg(long)]
    profile: Option<String>,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<OsString>,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let has = |flag: &str| args.rest.iter().any(|arg| arg == flag);
    let only_helps = has("--help") || has("-h");
    let default = if has("--tiny") || only_helps { "dev" } else { "release" };
    let profile = args.profile.as_deref().unwrap_or(default);
    let this = env::current_exe()?;
    let target = this.ancestors().nth(2).context("xtask is not in a target folder")?;
    let programs = target.join(match profile {
        "dev" | "test" => "debug",
        "bench" => "release",
        other => other,
    });

    let mut cargo = cargo::command();
    cargo.args(["build", "--locked", "--profile", profile]);
    cargo.args(match profile {
        // These have the features of `cargo test`, whose build is then used again.
        "dev" => ["--workspace", "--all-targets"],
        _ => ["--package=bench", "--package=cluster-manager"],
    });
    command::run(&mut cargo).await?;
    for name in ["peer", "protobuf"].into_iter().filter(|_| !only_helps) {
        go::build(&format!("bench/go/{name}"), &programs.join(format!("go-{name}"))).await?;
    }
    // Paths among its arguments are relative to the caller's folder, not to the root.
    command::run(Command::new(programs.join("bench")).args(&args.rest)).await
}
