//! The clients that are written in Rust. All have the same runtime, allocator and handler.

mod floor;
mod informer;
mod progress;
mod reflector;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Barrier},
};

use anyhow::{Context, Result, bail};
use bench::{
    digest::Digest,
    protocol::{Client, Command},
};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use tokio::runtime::{Handle, Runtime};

use self::progress::Progress;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Caches the pods of every context in a kubeconfig, on the benchmark's commands.
#[derive(Parser)]
struct Args {
    #[arg(long)]
    client: Client,
    #[arg(long)]
    kubeconfig: PathBuf,
    /// Do not ask for streaming lists.
    #[arg(long)]
    paged: bool,
    /// What Fleetwatch watches. The other clients have only pods.
    #[arg(long, default_value = "pods")]
    resource: String,
    /// How many handlers Fleetwatch calls.
    #[arg(long, default_value_t = 1)]
    handlers: usize,
}

/// What a client holds once it has synced.
trait Cache {
    fn digest(&self) -> Result<Digest>;

    /// Counts containers by way of whole `Pod`s.
    fn read(&self) -> Result<usize>;

    fn read_fields(&self) -> Result<usize> {
        bail!("this client reads only whole objects")
    }
}

fn main() -> Result<()> {
    bench::install_tls();
    let (args, runtime) = (Args::parse(), Runtime::new()?);
    let mut peer = Peer { args, progress: Arc::default(), cache: None };
    for line in io::stdin().lines() {
        println!("{}", runtime.block_on(peer.obey(serde_json::from_str(&line?)?))?);
    }
    // Freeing gigabytes, piece by piece, would only keep the benchmark waiting.
    std::process::exit(0)
}

struct Peer {
    args: Args,
    progress: Arc<Progress>,
    cache: Option<Box<dyn Cache>>,
}

impl Peer {
    async fn obey(&mut self, command: Command) -> Result<Value> {
        let cache = self.cache.as_ref().context("there is no cache");
        match command {
            Command::Sync => self.sync().await?,
            Command::Collect => collect().await?,
            Command::Await { version } => self.progress.reach(version).await,
            Command::Note => self.progress.note(),
            Command::Arrivals => return Ok(json!(self.progress.arrivals())),
            Command::Read => return Ok(json!(cache?.read()?)),
            Command::ReadFields => return Ok(json!(cache?.read_fields()?)),
            Command::Digest => return Ok(json!(cache?.digest()?)),
        }
        Ok(Value::Null)
    }

    async fn sync(&mut self) -> Result<()> {
        let Self { args, progress, .. } = self;
        self.cache = Some(match args.client {
            Client::Fleetwatch => Box::new(informer::sync(args, progress).await?),
            Client::KubeTyped => Box::new(reflector::sync::<Pod>(args, progress).await?),
            Client::KubeDynamic => {
                Box::new(reflector::sync::<DynamicObject>(args, progress).await?)
            }
            Client::Floor => return floor::read(args).await,
            other => bail!("{other} is not written in Rust"),
        });
        Ok(())
    }
}

/// mimalloc collects only the calling thread's heap. The barrier gives each worker one task.
async fn collect() -> Result<()> {
    let workers = Handle::current().metrics().num_workers();
    let barrier = Arc::new(Barrier::new(workers));
    let tasks = (0..workers).map(|_| {
        let barrier = Arc::clone(&barrier);
        tokio::spawn(async move {
            barrier.wait();
            mimalloc::collect(true);
        })
    });
    futures::future::try_join_all(tasks).await?;
    mimalloc::collect(true);
    Ok(())
}
