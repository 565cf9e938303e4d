//! A single etcd member.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde::Deserialize;
use tokio::task::spawn_blocking;

use crate::{PATIENCE, Port, Process, Scratch, process::start_server};

const COMPACTED: &str = "required revision has been compacted";

/// An etcd that any number of API servers can share, each under its own prefix.
#[derive(Debug)]
pub struct Etcd {
    process: Mutex<Option<Process>>,
    program: PathBuf,
    clients: Port,
    peers: Port,
    scratch: Scratch,
}

/// A copy of an etcd's data, from [`ControlPlane::snapshot`](crate::ControlPlane::snapshot).
#[derive(Debug)]
pub struct Snapshot(Scratch);

#[derive(Deserialize)]
struct Reply {
    header: Header,
}

#[derive(Deserialize)]
struct Header {
    revision: String,
}

impl Etcd {
    pub(crate) async fn start(program: &Path) -> Result<Self> {
        let etcd = Self {
            process: Mutex::default(),
            program: program.into(),
            clients: Port::reserve()?,
            peers: Port::reserve()?,
            scratch: Scratch::new()?,
        };
        etcd.launch().await?;
        Ok(etcd)
    }

    /// The URL for clients.
    pub fn url(&self) -> String {
        format!("http://{}", self.clients.address())
    }

    /// The latest revision, of which resource versions are made.
    pub async fn revision(&self) -> u64 {
        self.read_revision().await.expect("read etcd's revision")
    }

    /// Discards all history before a new revision, which it returns.
    ///
    /// Callers may overlap. A watch cache has its own history: restart the API server, or run it without one, to see a 410.
    pub async fn compact(&self) -> u64 {
        // A watch from revision N needs only N + 1, so it takes two writes to expire every version handed out.
        let put = || self.call("put", r#"{"key":"dGVzdGtpdA=="}"#.into());
        put().await.expect("write to etcd");
        let revision = put().await.expect("write to etcd");
        let request = format!(r#"{{"revision":{revision},"physical":true}}"#);
        if let Err(error) = self.call("compaction", request).await {
            // Another caller has then discarded this history, and more.
            assert!(error.to_string().contains(COMPACTED), "cannot compact etcd: {error:#}");
        }
        revision
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        // A lone etcd 3.4 acknowledges a write while it is still logging it. A read waits for the
        // next turn of the loop that logs, so after one the files hold every acknowledged write.
        self.read_revision().await?;
        let snapshot = Snapshot(Scratch::new()?);
        let mut process = self.process.lock();
        let pid = Pid::from_child(process.as_mut().context("etcd is not running")?.child());
        // The files of a stopped etcd are what a crash would leave, and it recovers from those.
        // That needs no etcdctl, which the envtest bundle lacks.
        kill_process(pid, Signal::STOP)?;
        let stopped = waitpid(Some(pid), WaitOptions::UNTRACED).map_err(anyhow::Error::from);
        let copied = stopped.and_then(|_| copy_data(&self.data(), snapshot.0.path()));
        kill_process(pid, Signal::CONT)?;
        copied.map(|()| snapshot)
    }

    pub(crate) async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        drop(self.process.lock().take());
        fs::remove_dir_all(self.data())?;
        copy_data(snapshot.0.path(), &self.data())?;
        self.launch().await
    }

    fn data(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    async fn launch(&self) -> Result<()> {
        let (clients, peers) = (self.url(), format!("http://{}", self.peers.address()));
        let args = [
            format!("--data-dir={}", self.data().display()),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
            "--unsafe-no-fsync".into(),
        ];
        let ready = || async { self.read_revision().await.map(drop) };
        let process =
            start_server(&self.program, &args, self.scratch.path().join("log"), ready).await?;
        *self.process.lock() = Some(process);
        Ok(())
    }

    async fn read_revision(&self) -> Result<u64> {
        self.call("range", r#"{"key":"AA=="}"#.into()).await
    }

    /// Calls the key-value service through etcd's JSON gateway, and returns the revision of the reply.
    async fn call(&self, method: &str, body: String) -> Result<u64> {
        let url = format!("{}/v3/kv/{method}", self.url());
        spawn_blocking(move || {
            let agent = ureq::Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false)
                .timeout_global(Some(PATIENCE))
                .build()
                .new_agent();
            let mut response = agent.post(url).send(body)?;
            let text = response.body_mut().read_to_string()?;
            ensure!(response.status().is_success(), "etcd answered {}: {text}", response.status());
            let reply: Reply = serde_json::from_str(&text)?;
            Ok(reply.header.revision.parse()?)
        })
        .await?
    }
}

fn copy_data(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_data(&source, &target)?;
        } else if source.extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
