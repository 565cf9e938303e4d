//! Runs the soak, which is a program of its own because it counts its allocations.

use anyhow::Result;

use crate::{cargo, command};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long to run
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// Repeat the writes and faults of the run that printed this seed
    #[arg(long)]
    seed: Option<u64>,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let mut cargo = cargo::command();
    cargo.args(["run", "--locked", "--example=soak", "--"]);
    cargo.arg(format!("--minutes={}", args.minutes));
    cargo.args(args.seed.map(|seed| format!("--seed={seed}")));
    // The symbols for an error's backtrace stay on the heap, and would dwarf what is measured.
    cargo.env("RUST_LIB_BACKTRACE", "0");
    command::run(&mut cargo).await
}
