//! One client, in a process of its own.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use bench::{
    digest::Digest,
    protocol::{Client, Command},
};
use clap::ValueEnum;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{self, Child, ChildStdin, ChildStdout},
    time::{Instant, timeout},
};

use crate::{Bench, meter::Meter};

pub(crate) const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) client: Client,
    pub(crate) paged: bool,
    pub(crate) handlers: usize,
    pub(crate) resource: &'static str,
}

impl From<Client> for Settings {
    fn from(client: Client) -> Self {
        // Its streaming lists take more CPU than its pages, though they lower its peak.
        Self { client, paged: client == Client::GoTyped, handlers: 1, resource: "pods" }
    }
}

pub(crate) struct Peer {
    pub(crate) client: Client,
    meter: Meter,
    /// Its memory before it connected.
    baseline: f64,
    commands: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
    _child: Child,
}

/// The start of a phase.
pub(crate) struct Mark {
    cpu: f64,
    time: Instant,
}

/// What a phase took, in seconds and bytes.
pub(crate) struct Usage {
    pub(crate) cpu: f64,
    pub(crate) time: f64,
    pub(crate) peak: f64,
}

impl Peer {
    pub(crate) async fn start(bench: &Bench, settings: Settings, kubeconfig: &str) -> Result<Self> {
        let Settings { client, paged, handlers, resource } = settings;
        let is_go = matches!(client, Client::GoTyped | Client::GoStreaming | Client::GoDynamic);
        // Huge pages spare it most of its page faults, and its heap is large enough to fill them.
        let is_kube = matches!(client, Client::KubeTyped | Client::KubeDynamic);
        let program = bench.programs.join(if is_go { "go-peer" } else { "peer" });
        let name = client.to_possible_value().context("it is not a peer")?;
        let mut child = process::Command::new(&program)
            .args(["--client", name.get_name(), "--resource", resource, "--kubeconfig"])
            .arg(bench.scratch.write("kubeconfig", kubeconfig)?)
            .args(bench.args.paged.unwrap_or(paged).then_some("--paged"))
            .args((handlers != 1).then(|| format!("--handlers={handlers}")))
            .envs(is_kube.then_some(("MIMALLOC_ALLOW_THP", "1")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let mut peer = Self {
            client,
            meter: Meter { pid: child.id().context("it has ended")? },
            baseline: 0.0,
            commands: child.stdin.take().context("it has no input")?,
            replies: BufReader::new(child.stdout.take().context("it has no output")?).lines(),
            _child: child,
        };
        peer.baseline = peer.memory().await?;
        Ok(peer)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&mut self, command: Command) -> Result<T> {
        let exchange = async {
            self.commands.write_all((serde_json::to_string(&command)? + "\n").as_bytes()).await?;
            let reply = timeout(PATIENCE, self.replies.next_line()).await??;
            anyhow::Ok(serde_json::from_str(&reply.context("it has ended")?)?)
        };
        exchange.await.with_context(|| format!("{} failed at {command:?}", self.client))
    }

    pub(crate) async fn tell(&mut self, command: Command) -> Result<()> {
        self.ask(command).await
    }

    /// How much it has grown by, after a forced collection.
    pub(crate) async fn memory(&mut self) -> Result<f64> {
        self.tell(Command::Collect).await?;
        Ok(self.meter.memory()? - self.baseline)
    }

    pub(crate) fn mark(&self) -> Result<Mark> {
        self.meter.reset_peak()?;
        Ok(Mark { cpu: self.meter.cpu()?, time: Instant::now() })
    }

    pub(crate) fn since(&self, mark: Mark) -> Result<Usage> {
        let time = mark.time.elapsed().as_secs_f64();
        Ok(Usage {
            cpu: self.meter.cpu()? - mark.cpu,
            time,
            peak: self.meter.peak()? - self.baseline,
        })
    }

    pub(crate) async fn sync(&mut self) -> Result<Usage> {
        let mark = self.mark()?;
        self.tell(Command::Sync).await?;
        self.since(mark)
    }

    /// Fails unless it holds what the servers do.
    pub(crate) async fn verify(&mut self, expected: Digest) -> Result<()> {
        if self.client != Client::Floor {
            let held: Digest = self.ask(Command::Digest).await?;
            ensure!(held == expected, "{} holds {held:?}, not {expected:?}", self.client);
        }
        Ok(())
    }
}
