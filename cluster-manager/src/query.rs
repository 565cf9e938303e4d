//! `cluster-manager query`.
//!
//! A gateway always does the work. Without `--gateway`, it is one in this process.

mod answer;
mod ask;
mod output;
mod question;
mod source;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use clap::ValueHint;
use tokio_util::sync::CancellationToken;

use self::{output::Output, question::Question, source::Source};
use crate::{
    exit::{Exit, Partial},
    fleet::{self, clusters},
    terminal, units,
};

const EXAMPLES: &str = "\
Examples:
  cluster-manager query pods --where 'STATUS notin (Running,Completed)'
  cluster-manager query pods --where 'spec.containers[*].image~=log4j' -o csv
  cluster-manager query pods --sort-by RESTARTS --reverse --limit 10
  cluster-manager query deploy,sts --count-by 'CLUSTER,spec.template.spec.containers[*].image'

A PATH is a JSONPath without braces, a printed column in capitals, CLUSTER or CLUSTER.labels.KEY.
A QUERY is terms joined by commas: PATH, !PATH, or PATH with one of
= == != < <= > >= ~= !~ and a value, or with `in (a,b)` or `notin (a,b)`.";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    question: Question,
    /// What to print on stdout
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Ask the gateway in this kubeconfig, instead of reading the clusters
    #[arg(long, value_name = "KUBECONFIG", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with = "kubeconfig")]
    gateway: Option<PathBuf>,
    /// How long to wait for the gateway; or for clusters that are still listing, once none has finished
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = units::duration)]
    timeout: Duration,
    #[command(flatten)]
    clusters: clusters::Args,
    #[command(flatten)]
    limits: fleet::Limits,
}

impl Args {
    async fn source(&self) -> Result<Source> {
        match &self.gateway {
            Some(file) => Source::remote(file, self.clusters.contexts()).await,
            None => {
                let (watches, options) = (self.question.watches(), self.limits.options());
                let fleet = fleet::Fleet::start(&self.clusters, watches, options, false).await?;
                Source::local(fleet, self.timeout)
            }
        }
    }
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    args.question.check()?;
    let source = unless_interrupted(&shutdown, args.source()).await??;
    let answer =
        unless_interrupted(&shutdown, ask::all(&source, &args.question, args.timeout)).await;
    source.stop().await;

    let mut answer = answer??;
    args.question.arrange(&mut answer);
    answer.warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
    let (output, missing) = (args.output, std::mem::take(&mut answer.missing));
    // A reader that does not read must not keep a signal from being heard.
    let printed = tokio::task::spawn_blocking(move || output.print(&answer));
    unless_interrupted(&shutdown, printed).await???;
    if !missing.is_empty() {
        let lines: String =
            missing.iter().map(|line| format!("\n  {}", terminal::escape_controls(line))).collect();
        bail!(Partial(format!("the answer is incomplete{lines}")));
    }
    Ok(Exit::Success)
}

async fn unless_interrupted<F: Future>(shutdown: &CancellationToken, work: F) -> Result<F::Output> {
    shutdown.run_until_cancelled(work).await.context("interrupted")
}
