//! The same informers on `run --sharded`, while its replicas are added, stopped, killed and restarted.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use testkit::{Cluster, Port, Process, Scratch, Signal, eventually, eventually_eq};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Scene, informers::Informers};

/// Replicas notice within this time that another has come, or has fallen silent.
const NOTICE_TIME: Duration = Duration::from_millis(3500);

/// What one replica keeps across restarts.
struct Replica<'a> {
    program: &'a Path,
    hub: &'a Cluster,
    name: &'a str,
    port: Port,
    files: Scratch,
}

/// The first member is also the hub.
pub(super) async fn run(
    mut scene: Scene,
    members: &[&Cluster],
    (program, client): (&Path, &Path),
) -> Result<()> {
    let hub = members[0];
    hub.prepare_hub(program).await;
    hub.watch_everywhere("configmaps").await;
    for member in members {
        hub.join(member.name(), member.kubeconfig()).await;
    }
    let replica = |name| {
        anyhow::Ok(Replica { program, hub, name, port: Port::reserve()?, files: Scratch::new()? })
    };
    let (one, two, three) = (replica("one")?, replica("two")?, replica("three")?);
    let (mut first, second) = (one.start()?, two.start()?);
    for replica in [&one, &two] {
        eventually_eq("the written kubeconfig", true, async || replica.kubeconfig().exists()).await;
    }
    // client-go pauses longer after each 410, up to a minute. So each stage gets informers of its own.
    let begin = async |scene: &mut Scene| {
        let start = |(replica, streaming): (&Replica<'_>, bool)| {
            Informers::start(client, &replica.kubeconfig(), streaming)
        };
        scene.programs =
            [(&one, true), (&two, false)].into_iter().map(start).collect::<Result<_>>()?;
        scene.converge("informers have synced", members).await
    };

    begin(&mut scene).await?;
    let mut third = three.start()?;
    let kubectl = hub.kubectl();
    let leases = async || kubectl.run(["get", "leases", "-n", "fleetwatch-system", "-oyaml"]).await;
    eventually("the third replica's Lease", leases, |all| all.contains("replica: three")).await;
    sleep(NOTICE_TIME).await;
    scene.churn_and_converge("a replica is added", members).await?;

    for (stopped, stage) in
        [(&third, "a peer is stopped"), (&second, "the readers' replica is stopped")]
    {
        begin(&mut scene).await?;
        stopped.signal(Signal::STOP)?;
        scene.churn.round(members).await;
        sleep(NOTICE_TIME).await;
        stopped.signal(Signal::CONT)?;
        scene.churn_and_converge(stage, members).await?;
    }

    begin(&mut scene).await?;
    first.signal(Signal::KILL)?;
    first.child().wait()?;
    first = one.start()?;
    scene.churn_and_converge("a replica is killed, and restarted", members).await?;

    begin(&mut scene).await?;
    third.signal(Signal::TERM)?;
    scene.churn.round(members).await;
    let status = spawn_blocking(move || third.child().wait()).await??;
    ensure!(status.success(), "a replica that was asked to stop has ended with {status}");
    scene.churn_and_converge("a replica hands over its members", members).await?;
    drop((first, second));
    Ok(())
}

impl Replica<'_> {
    fn kubeconfig(&self) -> PathBuf {
        self.files.path().join("fleet")
    }

    fn start(&self) -> Result<Process> {
        let address = self.port.address().to_string();
        Process::spawn(self.program, |command| {
            command.args([
                "run",
                "--sharded",
                "--admin-listen=127.0.0.1:0",
                "--replica-name",
                self.name,
            ]);
            command.args(["--listen", &address, "--advertise-address", &address]);
            command.arg("--hub-kubeconfig").arg(self.hub.kubeconfig_path());
            command.arg("--write-kubeconfig").arg(self.kubeconfig());
        })
    }
}
