//! Builds the benchmark and every program that it starts, and runs it.

use std::{env, ffi::OsString, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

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

pub(crate) fn run(args: &Args) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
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

    let mut cargo = crate::cargo::command();
    cargo.args(["build", "--locked", "--profile", profile]);
    cargo.args(match profile {
        // These have the features of `cargo test`, whose build is then used again.
        "dev" => ["--workspace", "--all-targets"],
        _ => ["--package=bench", "--package=cluster-manager"],
    });
    succeed(&mut cargo)?;
    for program in ["peer", "protobuf"].into_iter().filter(|_| !only_helps) {
        let mut go = Command::new("go");
        go.current_dir(root.join("bench/go")).args(["build", "-buildvcs=false", "-o"]);
        succeed(go.arg(programs.join(format!("go-{program}"))).arg(format!("./{program}")))?;
    }
    succeed(Command::new(programs.join("bench")).args(&args.rest))
}

fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}
