//! Tasks for those who work on Fleetwatch. Run them as `cargo xtask TASK`.

mod bench;
mod binary;
mod cargo;
mod demo;
mod soak;

use anyhow::Result;
use clap::Parser;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Start a hub and two members on real API servers, and watch them as one fleet.
    Demo(demo::Args),
    /// Measure Fleetwatch beside client-go and kube.
    Bench(bench::Args),
    /// Run churn and faults against real API servers, checking convergence and memory.
    Soak(soak::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Soak(args) => soak::run(&args),
    }
}
