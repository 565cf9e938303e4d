//! The chart, installed in a hub.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testkit::{Cluster, Kubeconfig, Kubectl, Scratch, StandIn, User, unique};
use tokio::process::Command;

use super::{Member, image::Build};
use crate::command::{self, HELM};

pub(super) const NAMESPACE: &str = "fleetwatch-system";

pub(super) struct Release {
    pub(super) hub: Cluster,
    pub(super) files: Scratch,
    helm: PathBuf,
    program: PathBuf,
}

impl Release {
    pub(super) async fn new(hub: &Cluster, program: PathBuf) -> Result<Self> {
        Ok(Self { hub: hub.clone(), files: Scratch::new()?, helm: HELM.find().await?, program })
    }

    /// Installs or upgrades it.
    pub(super) async fn install(&self, flags: &[&str]) -> Result<()> {
        self.install_chart(Path::new("deploy/chart"), flags).await
    }

    /// As [`install`](Self::install) with an image that the nodes have, and waits for the replicas.
    /// Helm does not upgrade CRDs, so they are applied first.
    pub(super) async fn roll_out(&self, build: &Build, flags: &[&str]) -> Result<()> {
        if self.hub.try_get("/apis/fleetwatch.dev").await.is_ok() {
            let mut kubectl = self.hub.kubectl().command();
            command::run(kubectl.args(["apply", "--filename"]).arg(build.chart.join("crds")))
                .await?;
        }
        let image = format!("--set-string=image.tag={},image.pullPolicy=Never", build.tag);
        self.install_chart(&build.chart, &[&["--wait", &image], flags].concat()).await
    }

    async fn install_chart(&self, chart: &Path, flags: &[&str]) -> Result<()> {
        let args = ["upgrade", "--install", "--create-namespace", "fleetwatch"];
        command::run(self.helm().args(args).arg(chart).args(flags)).await
    }

    pub(super) async fn uninstall(&self) -> Result<()> {
        command::run(self.helm().args(["uninstall", "fleetwatch", "--wait"])).await
    }

    pub(super) async fn stand_in(&self) -> StandIn {
        StandIn::start(&self.hub, NAMESPACE, "cluster-manager", &self.program).await
    }

    /// `cluster-manager`, as an administrator of the hub.
    pub(super) fn manager(&self) -> Command {
        let mut manager = command::new(&self.program);
        manager.env("KUBECONFIG", self.hub.kubeconfig_path());
        manager
    }

    pub(super) async fn join(
        &self,
        Member { cluster, server }: &Member,
        flags: &[&str],
    ) -> Result<()> {
        let mut join = self.manager();
        join.args(["join", cluster.name(), "--member-server", server]).args(flags);
        command::run(join.arg("--member-kubeconfig").arg(cluster.kubeconfig_path())).await
    }

    pub(super) async fn leave(&self, Member { cluster, .. }: &Member) -> Result<()> {
        let mut leave = self.manager();
        leave.args(["leave", cluster.name(), "--member-kubeconfig"]);
        command::run(leave.arg(cluster.kubeconfig_path())).await
    }

    /// The authority behind the certificate that the replicas have made.
    pub(super) async fn authority(&self) -> String {
        let template = r#"--template={{index .data "ca.crt" | base64decode}}"#;
        self.hub
            .kubectl()
            .run(["get", "secret/cluster-manager-tls", "-n", NAMESPACE, template])
            .await
    }

    /// kubectl for the gateway at `address`, which has to show a certificate for the Service's name.
    pub(super) fn reader(&self, address: SocketAddr, ca: &str, token: &str) -> Result<Kubectl> {
        let kubeconfig = Kubeconfig::new("fleet", &format!("https://{address}"))
            .with_cluster_field(
                "tls-server-name",
                json!(format!("cluster-manager.{NAMESPACE}.svc")),
            )
            .with_ca(ca)
            .with_token(token);
        let file = self.files.write(&unique("reader"), kubeconfig.text());
        file.map(Kubectl::new).context("cannot write a reader's kubeconfig")
    }

    /// kubectl with the kubeconfig that `cluster-manager kubeconfig` writes for a user.
    pub(super) async fn kubeconfig_for(
        &self,
        user: &User,
        gateway: SocketAddr,
        namespace: &str,
    ) -> Result<Kubectl> {
        let account = user.name().replace("system:serviceaccount:", "").replace(':', "/");
        let (file, mut write) = (self.files.path().join(unique("reader")), self.manager());
        write.args(["kubeconfig", "--service-account", &account, "--namespace", namespace]);
        write.arg(format!("--server=https://{gateway}")).arg("--output").arg(&file);
        command::run(&mut write).await?;
        Ok(Kubectl::new(file))
    }

    /// The flag that gives helm these values.
    pub(super) fn values(&self, values: &Value) -> Result<String> {
        let file = self.files.write(&unique("values"), values.to_string())?;
        Ok(format!("--values={}", file.display()))
    }

    fn helm(&self) -> Command {
        let mut helm = command::new(&self.helm);
        helm.env("KUBECONFIG", self.hub.kubeconfig_path()).args(["--namespace", NAMESPACE]);
        helm.env("KUBECACHEDIR", self.files.path().join("cache"));
        helm
    }
}
