//! `cargo xtask e2e`: installs the chart in a hub, joins two members, reads them through the
//! gateway, and then runs the integration tests against those three clusters.
//!
//! With `--kind` the replicas are real pods, and the install is first taken through its [`lifecycle`].
//! The members then have kubelets, which the [`streams`] need. The [`placement`] example runs last.

mod image;
mod kind;
mod lifecycle;
mod placement;
mod reader;
mod release;
mod streams;
mod teams;
mod tour;
mod values;

use std::{env, path::PathBuf};

use anyhow::{Result, bail, ensure};
use testkit::{Cluster, ControlPlane, tools};
use tokio::{process::Command, task::spawn_blocking};

use self::{image::Build, kind::Kind, release::Release};
use crate::{cargo, command};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Use kind clusters and the real image, instead of bare API servers and a local process
    #[arg(long)]
    kind: bool,
    /// Run only the integration tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

/// A member, and its address as the hub sees it.
struct Member {
    cluster: Cluster,
    server: String,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let work = async {
        let program =
            cargo::built_by("cluster-manager", integration_tests().arg("--no-run"), &[]).await?;
        if args.kind { on_kind(args, program).await } else { on_this_host(args, program).await }
    };
    // The clusters go when the work is dropped.
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn on_this_host(args: &Args, program: PathBuf) -> Result<()> {
    let hub = ControlPlane::builder().name("hub").try_start().await?;
    let member = |name| ControlPlane::builder().name(name).etcd(hub.etcd()).try_start();
    let (one, two) = tokio::try_join!(member("member-1"), member("member-2"))?;
    // One member has a token controller, as real clusters do. `join` has to do without in the other.
    let controllers = spawn_blocking(tools::controller_manager).await??;
    let _controllers = one.start_controllers(&controllers).await?;
    let members = [&*one, &*two].map(|cluster| Member {
        server: cluster.kubeconfig().server().to_owned(),
        cluster: cluster.clone(),
    });

    let release = Release::new(&hub, program).await?;
    release.install(&[]).await?;
    let mut pod = release.stand_in().await;
    pod.ready().await;
    tour::take(&release, &members, pod.address("gateway")).await?;
    drop(pod);
    let requested = |plane: &ControlPlane| {
        let requests = plane.requests().resource("serviceaccounts").verb("create").all();
        requests.iter().any(|request| request.uri.contains("/token"))
    };
    ensure!(!requested(&one) && requested(&two), "join did not take both ways to a token");
    teams::check(&release, &members).await?;
    values::check(&release, &one).await?;
    release.uninstall().await?;

    // Every connection to a member begins by reading `kube-system`.
    let probes = || two.requests().resource("namespaces").verb("get").count();
    let before = probes();
    suite(args, [&hub, &one, &two]).await?;
    ensure!(probes() > before, "none of those tests used these clusters");
    Ok(())
}

async fn on_kind(args: &Args, program: PathBuf) -> Result<()> {
    let mut kind = Kind::new().await?;
    let (released, current) = (Build::released(&program).await?, Build::current(&program).await?);
    let example = placement::Example::build().await?;
    // The static builds have taken the place of the programs that the tests run.
    command::run(integration_tests().arg("--no-run")).await?;
    let hub = kind.create("hub").await?;
    let members = [kind.create("member-1").await?, kind.create("member-2").await?];
    kind.load_image(&hub.cluster, &released.image()).await?;
    for node in members.iter().chain([&hub]) {
        kind.load_image(&node.cluster, &current.image()).await?;
    }

    let release = lifecycle::run(&hub.cluster, &members, &released, &current).await?;
    let (forwarder, gateway) = kind::forward_gateway(&hub.cluster).await?;
    tour::take(&release, &members, gateway).await?;
    drop(forwarder);
    streams::check(&release, &members, &current).await?;
    // Its replicas would write to the tests' MemberClusters.
    release.uninstall().await?;
    if let Some(example) = example {
        kind.load_image(&hub.cluster, placement::IMAGE).await?;
        example.check(&hub.cluster, &members).await?;
    }
    suite(args, [&hub.cluster, &members[0].cluster, &members[1].cluster]).await
}

/// These have the features of `cargo test --workspace`, so both use one build.
fn integration_tests() -> Command {
    let mut cargo = cargo::command();
    cargo.args(["test", "--workspace", "--locked", "--test=fleet", "--test=cli"]);
    cargo
}

/// Runs the integration tests in their external-cluster mode.
async fn suite(args: &Args, clusters: [&Cluster; 3]) -> Result<()> {
    // Otherwise a renamed test would drop out of a selection unnoticed.
    let names = command::output(integration_tests().args(["--quiet", "--", "--list"])).await?;
    for filter in &args.filters {
        ensure!(names.contains(filter), "no test's name contains {filter:?}");
    }
    let list = env::join_paths(clusters.map(Cluster::kubeconfig_path))?;
    let mut tests = integration_tests();
    // The ignored ones need programs that only these tasks may ask for.
    tests.args(["--", "--include-ignored"]).args(&args.filters);
    command::run(tests.env("FLEETWATCH_TEST_KUBECONFIGS", list)).await
}
