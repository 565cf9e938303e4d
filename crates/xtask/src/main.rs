//! Tasks for those who work on Fleetwatch. Run them as `cargo xtask TASK`.

mod bench;
mod cargo;
mod client_go;
mod command;
mod demo;
mod e2e;
mod generate;
mod go;
mod lint;
mod protobuf;
mod released;
mod semver;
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
    /// Write the tables for protobuf, and compare its conversion with Go's. This needs Go.
    Protobuf(protobuf::Args),
    /// Check the chart, the GitHub Actions workflow, and the licences and sources of dependencies.
    Lint,
    /// Check that the libraries keep every public item of the last release.
    Semver,
    /// Test the gateway with client-go's informers. This needs Go.
    ClientGo(client_go::Args),
    /// Run churn and faults against real API servers, checking convergence and memory.
    Soak(soak::Args),
}

impl Task {
    async fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(&args).await,
            Self::Bench(args) => bench::run(&args).await,
            Self::E2e(args) => e2e::run(&args).await,
            Self::Generate(args) => generate::run(&args).await,
            Self::Protobuf(args) => protobuf::run(&args).await,
            Self::Lint => lint::run().await,
            Self::Semver => semver::run().await,
            Self::ClientGo(args) => client_go::run(&args).await,
            Self::Soak(args) => soak::run(&args).await,
        }
    }
}

fn main() -> Result<()> {
    let (task, runtime) = (Task::parse(), Runtime::new()?);
    let outcome = runtime.block_on(task.run());
    // A download that is under way must not delay the exit.
    runtime.shutdown_background();
    outcome
}
