//! `cargo xtask demo`.

mod shell;
mod tour;
mod transcript;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use testkit::{ControlPlane, Port, Process, Scratch, tools::Binaries};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::sleep,
};

use self::shell::{SET_PATH, Shell, heading, quote, say};
use crate::cargo;

const TUTORIAL: &str = "docs/start/operators.md";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Check the outcome, follow the operators' tutorial and exit, instead of staying up until Ctrl-C
    #[arg(long)]
    once: bool,
    /// Run this cluster-manager instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

/// The servers and their files go when it returns, or however else this process ends.
pub(crate) async fn run(args: &Args) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        outcome = show(args) => return outcome,
    }
    if args.once {
        bail!("interrupted before the outcome was checked");
    }
    heading("Stopped")
}

async fn show(args: &Args) -> Result<()> {
    let program = match &args.binary {
        Some(file) => fs::canonicalize(file).with_context(|| format!("no {}", file.display()))?,
        None => {
            heading("Building cluster-manager")?;
            cargo::build_manager().await?
        }
    };
    heading("Starting a hub and two members (the first run may download Kubernetes)")?;
    let (binaries, folder) = (spawn_blocking(Binaries::find).await??, Scratch::new()?);
    let plane = |name| ControlPlane::builder().name(name).binaries(binaries.clone());
    let hub = plane("hub").try_start().await?;
    let member = |name| plane(name).etcd(hub.etcd()).try_start();
    let members = tokio::try_join!(member("eu-1"), member("us-1"))?;
    for cluster in [&hub, &members.0, &members.1] {
        cluster.kubeconfig().write(folder.path().join(cluster.name()));
        say(&format!("{} is at {}", cluster.name(), cluster.kubeconfig().server()))?;
    }
    let shell = Shell::new(&binaries.kubectl, &program, folder.path())?;
    tour::install(&shell, &hub, &program).await?;

    heading("Running cluster-manager against the hub")?;
    let (admin, log) = (Port::reserve()?, folder.path().join("cluster-manager.log"));
    let mut manager = start_manager(&program, folder.path(), &admin, &log)?;
    let rest = async {
        tour::join(&shell).await?;
        tour::change(&shell).await?;
        if args.once {
            transcript::follow(&shell, TUTORIAL).await?;
            // Its transcript shows the fleet as the tutorial leaves it.
            transcript::follow(&shell, "README.md").await?;
            return heading("The fleet behaves as the manual says");
        }
        invite(folder.path(), &admin)?;
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = rest => outcome,
        outcome = survive(&mut manager) => outcome,
    };
    let log = || fs::read_to_string(&log).unwrap_or_default();
    outcome.with_context(|| format!("the demo failed; cluster-manager logged:\n{}", log()))
}

fn start_manager(program: &Path, folder: &Path, admin: &Port, log: &Path) -> Result<Process> {
    let args = format!(
        "run --hub-kubeconfig hub --hub-namespace fleetwatch-system --write-kubeconfig fleet \
         --listen 127.0.0.1:0 --admin-listen {}",
        admin.address()
    );
    say(&format!("$ cluster-manager {args} &"))?;
    let log = File::create(log)?;
    Process::spawn(program, |command| {
        command.args(args.split(' ')).current_dir(folder).stderr(log);
    })
}

/// Returns only to say that the process has ended.
async fn survive(process: &mut Process) -> Result<()> {
    loop {
        if let Some(status) = process.child().try_wait()? {
            bail!("cluster-manager ended with {status}");
        }
        sleep(Duration::from_millis(250)).await;
    }
}

fn invite(folder: &Path, admin: &Port) -> Result<()> {
    heading("The fleet is up until Ctrl-C. In another terminal, try:")?;
    say(&format!(
        "cd {folder}
{SET_PATH}

kubectl --kubeconfig hub get fleetwatch
kubectl --kubeconfig fleet get pods -A
cluster-manager query pods --gateway fleet --count-by CLUSTER,STATUS
tail cluster-manager.log

{TUTORIAL} goes on from here.
The status page is at http://{admin}/",
        folder = quote(&folder.to_string_lossy()),
        admin = admin.address(),
    ))
}
