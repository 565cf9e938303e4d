//! Tasks for those who work on Fleetwatch. Run them as `cargo xtask TASK`.

mod bench;
mod binary;
mod cargo;
mod client_go;
mod command;
mod demo;
mod e2e;
mod generate;
mod lint;
mod soak;

use anyhow::Result;
use clap::Parser;
use tokio::runtime::Runtime;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Start a hub and two members on real API servers, and watch them as one fleet.
    Demo(demo::Args),
    /// Measure Fleetwatch beside client-go and kube.
    Bench(bench::Args),
    /// Install the chart in a hub, join two members, and run the integration tests against them.
    E2e(e2e::Args),
    /// Write the chart's CRDs and the plain manifests.
    Generate(generate::Args),
    /// Check the chart and the GitHub Actions workflow.
    Lint,
    /// Test the gateway with client-go's informers. This needs Go.
    ClientGo(client_go::Args),
    /// Run churn and faults against real API servers, checking convergence and memory.
    Soak(soak::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::E2e(args) => Runtime::new()?.block_on(e2e::run(args)),
        Task::Generate(args) => Runtime::new()?.block_on(generate::run(args)),
        Task::Lint => Runtime::new()?.block_on(lint::run()),
        Task::ClientGo(args) => client_go::run(&args),
        Task::Soak(args) => soak::run(&args),
    }
}
