//! `cluster-manager serve`, as an operator would run it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use http::Request;
use http_body_util::BodyExt;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use testkit::Process;
use tokio::time::{Instant, sleep};

use crate::{Bench, meter::Meter, peer::PATIENCE};

pub(crate) struct Serve {
    pub(crate) meter: Meter,
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    _process: Process,
}

impl Serve {
    /// Returns once the gateway answers a list of pods.
    pub(crate) async fn start(bench: &Bench, kubeconfig: &str, args: &[&str]) -> Result<Self> {
        let members = bench.scratch.write("kubeconfig", kubeconfig)?;
        let [written, log] = ["gateway", "log"].map(testkit::unique);
        let [written, log] = [written, log].map(|name| bench.scratch.path().join(name));
        let errors = File::create(&log)?;
        let mut process = Process::spawn(bench.programs.join("cluster-manager"), |command| {
            command.arg("serve").args(args).arg("--kubeconfig").arg(members);
            command.args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]);
            command.arg("--write-kubeconfig").arg(&written).stderr(errors);
        })?;
        let (meter, deadline) = (Meter { pid: process.child().id() }, Instant::now() + PATIENCE);
        loop {
            match connect(&written).await {
                Ok(client) => {
                    return Ok(Self { meter, client, kubeconfig: written, _process: process });
                }
                Err(error) if Instant::now() > deadline => bail!("serve is not ready: {error:#}"),
                Err(_) => sleep(Duration::from_millis(250)).await,
            }
            if let Some(status) = process.child().try_wait()? {
                bail!("serve ended with {status}:\n{}", fs::read_to_string(&log)?);
            }
        }
    }
}

async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    (config.proxy_url, config.default_retry) = (None, false);
    let client = Client::try_from(config)?;
    // This view refuses while any member has no data.
    get(&client, "/qualified/api/v1/namespaces/none/pods").await?;
    Ok(client)
}

pub(crate) async fn get(client: &Client, path: &str) -> Result<bytes::Bytes> {
    let response = client.send(Request::get(path).body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "GET {path} failed with {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes())
}
