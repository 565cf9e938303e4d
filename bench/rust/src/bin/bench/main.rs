//! Runs the scenarios, and reports on them. `cargo xtask bench` builds this and what it starts.

mod data;
mod measure;
mod meter;
mod peer;
mod real_server;
mod report;
mod results;
mod scenario;
mod serve;
mod sizes;

use std::{env, fs, num::NonZero, path::PathBuf};

use anyhow::{Context, Result, ensure};
use bench::protocol::Client;
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testkit::Scratch;

use self::{
    data::Data, real_server::RealServer, results::Results, scenario::Scenario, sizes::Sizes,
};

/// Measures Fleetwatch beside client-go and kube. It needs Linux, Go and 10 GB of memory.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The scenarios to run [default: all]. The report keeps the last results of the others.
    scenarios: Vec<Scenario>,
    /// Run only this client; may be repeated.
    #[arg(long = "client", value_name = "CLIENT")]
    clients: Vec<Client>,
    /// How often each measurement is repeated.
    #[arg(long, default_value = "3")]
    runs: NonZero<usize>,
    /// Pod templates for the `corpus` scenario: a PodTemplateSpec on each line, in JSON.
    #[arg(long, value_name = "FILE")]
    corpus: Option<PathBuf>,
    /// Use a few objects, once. This checks that everything works, and measures nothing.
    #[arg(long)]
    tiny: bool,
    /// Have every client list in pages, or else stream, instead of whichever suits it best.
    #[arg(long, value_name = "BOOL")]
    paged: Option<bool>,
    /// Add to the last results of the scenarios instead of replacing them.
    #[arg(long)]
    append: bool,
    /// Run nothing, and only report the last results.
    #[arg(long, conflicts_with = "scenarios")]
    report: bool,
    /// Also draw the results of `peers` as an SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// What every scenario works with.
struct Bench {
    args: Args,
    sizes: Sizes,
    /// The folder of this program, and so of those that it starts.
    programs: PathBuf,
    scratch: Scratch,
    data: Data,
    results: Results,
    /// It is kept from one scenario to the next, since filling it takes minutes.
    real: Option<RealServer>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    bench::install_tls();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    let mut scenarios = args.scenarios.clone();
    ensure!(
        args.corpus.is_some() || !scenarios.contains(&Scenario::Corpus),
        "the corpus scenario needs --corpus FILE"
    );
    if scenarios.is_empty() && !args.report {
        scenarios.extend(Scenario::value_variants());
        scenarios.retain(|&scenario| scenario != Scenario::Corpus || args.corpus.is_some());
        scenarios.retain(|&scenario| scenario != Scenario::Huge || args.tiny);
    }
    // Each simulated cluster takes a listener and a connection.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let programs = env::current_exe()?.parent().context("this program has no folder")?.to_owned();
    let state = programs.join(if args.tiny { "bench-tiny" } else { "bench-data" });
    fs::create_dir_all(&state)?;
    let mut bench = Bench {
        sizes: if args.tiny { Sizes::TINY } else { Sizes::FULL },
        data: Data::new(programs.join("go-protobuf"), state.clone(), args.corpus.as_deref())?,
        results: Results::open(state.join("results.json"))?,
        scratch: Scratch::new()?,
        real: None,
        programs,
        args,
    };
    for scenario in scenarios {
        if !bench.args.append {
            bench.results.forget(scenario, &bench.args.clients);
        }
        measure::run(scenario, &mut bench)
            .await
            .with_context(|| format!("in scenario {scenario}"))?;
        bench.results.save()?;
    }
    print!("{}", report::markdown(&bench.results, &bench.sizes));
    if let Some(path) = &bench.args.chart {
        let chart = report::chart(&bench.results, &bench.sizes)?;
        fs::write(path, chart).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

impl Bench {
    fn runs(&self) -> usize {
        if self.args.tiny { 1 } else { self.args.runs.get() }
    }

    /// Each wanted client once for each run. They take turns, so that noise falls on all alike.
    fn turns(&self, clients: &[Client]) -> Vec<Client> {
        let only = &self.args.clients;
        let wanted = clients.iter().copied().filter(|c| only.is_empty() || only.contains(c));
        wanted.collect::<Vec<_>>().repeat(self.runs())
    }
}
