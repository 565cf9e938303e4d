//! Tasks for those who work on Fleetwatch. Run them as `cargo xtask TASK`.

mod bench;
mod cargo;
mod soak;

use anyhow::Result;
use clap::Parser;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Measure Fleetwatch beside client-go and kube.
    Bench(bench::Args),
    /// Run churn and faults against real API servers, checking convergence and memory.
    Soak(soak::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(&args),
        Task::Soak(args) => soak::run(&args),
    }
}
