//! The kind clusters.

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::{self, Stdio},
};

use anyhow::Result;
use testkit::{Cluster, Port, Scratch, eventually_ok, unique};
use tokio::{net::TcpStream, process::Child};

use super::{Member, release::NAMESPACE};
use crate::command::{self, Tool};

const KIND: Tool = Tool("kind", "kubernetes-kind=0.31.0");
/// kind's own default follows its version. This one was built for that version.
const NODE_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";

/// The clusters of one run. They are deleted when this is dropped.
pub(super) struct Kind {
    program: PathBuf,
    prefix: String,
    created: Vec<String>,
    files: Scratch,
}

impl Kind {
    pub(super) async fn new() -> Result<Self> {
        let (program, files) = (KIND.find_exact().await?, Scratch::new()?);
        Ok(Self { program, prefix: unique("fleetwatch"), created: Vec::new(), files })
    }

    pub(super) async fn create(&mut self, name: &str) -> Result<Member> {
        let full_name = format!("{}-{name}", self.prefix);
        let kubeconfig = self.files.path().join(&full_name);
        self.created.push(full_name.clone());
        let mut kind = command::new(&self.program);
        kind.args(["create", "cluster", "--wait=5m", "--image", NODE_IMAGE, "--name", &full_name]);
        command::run(kind.arg("--kubeconfig").arg(&kubeconfig)).await?;
        Ok(Member {
            cluster: Cluster::existing(name, &kubeconfig).await,
            // The kubeconfig has a port on the host's loopback. Nodes know each other by name.
            server: format!("https://{full_name}-control-plane:6443"),
        })
    }

    pub(super) async fn load_image(&self, cluster: &Cluster, image: &str) -> Result<()> {
        let name = format!("--name={}-{}", self.prefix, cluster.name());
        command::run(command::new(&self.program).args(["load", "docker-image", image, &name])).await
    }
}

impl Drop for Kind {
    fn drop(&mut self) {
        for name in &self.created {
            let mut kind = process::Command::new(&self.program);
            kind.args(["delete", "cluster", "--name", name, "--kubeconfig"]);
            if !kind.arg(self.files.path().join(name)).status().is_ok_and(|end| end.success()) {
                eprintln!("the cluster {name} is left; run `kind delete cluster --name {name}`");
            }
        }
    }
}

/// The gateway is at the returned address until the child is dropped.
pub(super) async fn forward_gateway(hub: &Cluster) -> Result<(Child, SocketAddr)> {
    let address = Port::reserve()?.address();
    let mut kubectl = hub.kubectl().command();
    kubectl.args(["port-forward", "--namespace", NAMESPACE, "service/cluster-manager"]);
    let child = kubectl.arg(format!("{}:443", address.port())).stdout(Stdio::null()).spawn()?;
    eventually_ok("kubectl port-forward", || TcpStream::connect(address)).await;
    Ok((child, address))
}
