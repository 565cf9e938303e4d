//! `cluster-manager serve` or `run`, as an operator would run it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use http::{Request, header};
use http_body_util::BodyExt;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use testkit::{Process, Signal};
use tokio::time::{Instant, sleep};

use crate::{Bench, meter::Meter, peer::PATIENCE};

const NO_PODS: &str = "/api/v1/namespaces/none/pods";
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Serve {
    pub(crate) meter: Meter,
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    /// How long the fleet view took to have data of every member.
    pub(crate) answered_after: Duration,
    process: Process,
}

impl Serve {
    /// Returns once the gateway answers a list of pods.
    pub(crate) async fn start(bench: &Bench, kubeconfig: &str, args: &[&str]) -> Result<Self> {
        let members = bench.scratch.write("kubeconfig", kubeconfig)?;
        Self::launch(
            bench,
            &[&["serve", "--kubeconfig", &members.to_string_lossy()], args].concat(),
            "127.0.0.1:0",
        )
        .await
    }

    /// The same for any command that serves a gateway.
    pub(crate) async fn launch(bench: &Bench, args: &[&str], listen: &str) -> Result<Self> {
        let [written, log] = ["gateway", "log"].map(testkit::unique);
        let [written, log] = [written, log].map(|name| bench.scratch.path().join(name));
        let errors = File::create(&log)?;
        let mut process = Process::spawn(bench.programs.join("cluster-manager"), |command| {
            command.args(args).args(["--listen", listen, "--admin-listen=127.0.0.1:0"]);
            command.arg("--write-kubeconfig").arg(&written).stderr(errors);
        })?;
        let (meter, start) = (Meter { pid: process.child().id() }, Instant::now());
        let (mut client, mut answered_after) = (None, None);
        loop {
            let attempt = async {
                let client = match &client {
                    Some(client) => Client::clone(client),
                    None => client.insert(connect(&written).await?).clone(),
                };
                if answered_after.is_none() {
                    check_complete(&client).await?;
                }
                let answered_after = *answered_after.get_or_insert(start.elapsed());
                // This view refuses until every member has synced.
                get(&client, &format!("/qualified{NO_PODS}")).await?;
                anyhow::Ok((client, answered_after))
            };
            match attempt.await {
                Ok((client, answered_after)) => {
                    return Ok(Self {
                        meter,
                        client,
                        kubeconfig: written,
                        answered_after,
                        process,
                    });
                }
                Err(error) if start.elapsed() > PATIENCE => bail!("serve is not ready: {error:#}"),
                Err(_) => sleep((start.elapsed() / 50).min(LONGEST_PAUSE)).await,
            }
            if let Some(status) = process.child().try_wait()? {
                bail!("serve ended with {status}:\n{}", fs::read_to_string(&log)?);
            }
        }
    }

    /// Stops it cleanly.
    pub(crate) fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        ensure!(self.process.child().wait()?.success(), "serve has failed");
        Ok(())
    }
}

async fn check_complete(client: &Client) -> Result<()> {
    let response = client.send(Request::get(NO_PODS).body(Body::empty())?).await?;
    let mut warnings = response.headers().get_all(header::WARNING).iter();
    let lacks = warnings.any(|text| text.to_str().is_ok_and(|text| text.contains("incomplete")));
    ensure!(response.status().is_success() && !lacks, "the fleet view is incomplete");
    Ok(())
}

async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    (config.proxy_url, config.default_retry) = (None, false);
    Ok(Client::try_from(config)?)
}

pub(crate) async fn get(client: &Client, path: &str) -> Result<bytes::Bytes> {
    let response = client.send(Request::get(path).body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "GET {path} failed with {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes())
}
