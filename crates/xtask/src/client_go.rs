//! `cargo xtask client-go`: client-go's informers on the gateway's `/qualified` view.
//!
//! It is a task rather than a test so that `cargo test` needs no Go.

mod churn;
mod informers;
mod shards;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use testkit::{Cluster, ControlPlane, PATIENCE, Port, Process, Scratch};
use tokio::time::{Instant, sleep};

use self::{
    churn::Churn,
    informers::{Heard, Informers, Kind},
};
use crate::{cargo, go};

const NAMESPACE: &str = "default";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Run this cluster-manager instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let folder = Scratch::new()?;
    let client = folder.path().join("informers");
    go::build("tests/go", &client).await?;
    let program = match &args.binary {
        Some(file) => file.clone(),
        None => cargo::build_manager().await?,
    };
    let a = ControlPlane::builder().name("a").try_start().await?;
    let member = |name| ControlPlane::builder().name(name).etcd(a.etcd()).try_start();
    let (b, c) = tokio::try_join!(member("b"), member("c"))?;
    let ((relay, relayed), all) = (b.relay(), [&*a, &*b, &*c]);
    let (members, kubeconfig) = (folder.path().join("members"), folder.path().join("fleet"));
    fs::create_dir(&members)?;
    a.kubeconfig().write(members.join("a"));
    relayed.write(members.join("b"));

    let port = Port::reserve()?;
    let serve = || {
        Process::spawn(&program, |command| {
            command.args(["serve", "configmaps", "--admin-listen", "127.0.0.1:0", "--listen"]);
            command.arg(port.address().to_string()).arg("--kubeconfig").arg(&members);
            command.arg("--write-kubeconfig").arg(&kubeconfig);
        })
    };
    let mut scene = Scene { churn: Churn::new(), programs: Vec::new() };
    scene.churn.round(&all).await;
    let mut gateway = serve()?;
    testkit::eventually_eq("the written kubeconfig", true, async || kubeconfig.exists()).await;
    for streaming in [true, false] {
        scene.programs.push(Informers::start(&client, &kubeconfig, streaming)?);
    }
    scene.churn.round(&all).await;
    scene.converge("two members", &all[..2]).await?;

    c.kubeconfig().write(members.join("c"));
    scene.churn_and_converge("a member joins", &all).await?;

    relay.refuse();
    scene.churn.round(&[&a, &c]).await;
    scene.converge("a member is down", &all).await?;

    scene.forget_refusals();
    drop(gateway);
    scene.churn.round(&all).await;
    gateway = serve()?;
    let refused = |heard: &Heard| heard.kinds.contains(&Kind::Refused);
    scene.until("the gateway restarts while it is down", refused).await?;
    relay.pass();
    scene.churn_and_converge("the member returns", &all).await?;

    scene.churn.gone.extend(scene.churn.expected(&[&c]).into_keys());
    fs::remove_file(members.join("c"))?;
    scene.churn_and_converge("a member leaves", &all[..2]).await?;
    drop(gateway);
    scene.check_list_paths()?;

    scene.programs.clear();
    shards::run(scene, &all[..2], (&program, &client)).await
}

struct Scene {
    churn: Churn,
    programs: Vec<Informers>,
}

impl Scene {
    async fn churn_and_converge(&mut self, stage: &str, members: &[&Cluster]) -> Result<()> {
        self.churn.round(members).await;
        self.converge(stage, members).await
    }

    async fn converge(&mut self, stage: &str, members: &[&Cluster]) -> Result<()> {
        let expected = self.churn.expected(members);
        let outcome = self.until(stage, |heard| heard.objects == expected).await;
        outcome.with_context(|| format!("expected {expected:?}"))
    }

    /// Waits until every informer has heard what `holds` asks for.
    async fn until(&mut self, stage: &str, holds: impl Fn(&Heard) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.programs.iter_mut().try_for_each(|program| program.catch_up(&self.churn.gone))?;
            let mut all = self.programs.iter().flat_map(|program| &program.heard);
            match all.find(|(_, heard)| !holds(heard)) {
                None => break,
                Some(behind) if Instant::now() > deadline => bail!("{stage}: {behind:?}"),
                Some(_) => sleep(Duration::from_millis(100)).await,
            }
        }
        println!("ok: {stage}");
        Ok(())
    }

    fn forget_refusals(&mut self) {
        for heard in self.programs.iter_mut().flat_map(|program| program.heard.values_mut()) {
            heard.kinds.remove(&Kind::Refused);
        }
    }

    /// Fails if the switch for streaming lists had no effect, which would leave a path untested.
    fn check_list_paths(&self) -> Result<()> {
        for Informers { streaming, heard, .. } in &self.programs {
            for (name, Heard { kinds, .. }) in heard {
                let as_asked = kinds.contains(&Kind::Stream) == *streaming
                    && (*streaming || kinds.contains(&Kind::List));
                ensure!(as_asked, "with streaming={streaming} the {name} informer saw {kinds:?}");
            }
        }
        Ok(())
    }
}
