//! An administrator's handle on a cluster.

mod access;
mod cleanup;
mod crd;
mod hub;
mod kubectl;
mod namespace;
mod objects;

use std::{
    fmt,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use http::{HeaderValue, Uri, header};
use kube::Client;
use tokio::task::spawn_blocking;

pub use self::{
    access::{Grant, Rule, User},
    crd::Crd,
    kubectl::{Kubectl, KubectlOutput},
    namespace::Namespace,
};
use crate::{Kubeconfig, Relay, Requests, Scratch, audit, tools::Binaries};

/// An administrator's handle on a cluster, tied to the runtime that made it.
#[derive(Clone)]
pub struct Cluster {
    kubeconfig: Kubeconfig,
    kubeconfig_path: PathBuf,
    client: Client,
    kubectl: PathBuf,
    scratch: Arc<Scratch>,
    audit: Option<audit::Log>,
    collections: Arc<objects::Collections>,
}

impl Cluster {
    /// A handle on the cluster of a kubeconfig's current context, under the given name.
    pub async fn existing(name: &str, kubeconfig: &Path) -> Self {
        let open = async {
            let program = spawn_blocking(Binaries::find).await??.kubectl;
            let scratch = Arc::new(Scratch::new()?);
            let kubectl = Kubectl::at(program.clone(), kubeconfig.into(), scratch.clone());
            let minified =
                kubectl.run(["config", "view", "--minify", "--flatten", "--output=json"]).await;
            Self::new(Kubeconfig::from_minified(name, &minified)?, program, scratch, None)
        };
        open.await.unwrap_or_else(|error| panic!("cannot use {}: {error:#}", kubeconfig.display()))
    }

    pub(crate) fn new(
        kubeconfig: Kubeconfig,
        kubectl: PathBuf,
        scratch: Arc<Scratch>,
        audit: Option<audit::Log>,
    ) -> Result<Self> {
        let kubeconfig_path = scratch.write("kubeconfig", kubeconfig.text())?;
        let client = own_client(&kubeconfig)?;
        Ok(Self {
            kubeconfig,
            kubeconfig_path,
            client,
            kubectl,
            scratch,
            audit,
            collections: Arc::default(),
        })
    }

    /// A handle for the current runtime. It rewrites the kubeconfig's file.
    pub(crate) fn with_kubeconfig(&self, kubeconfig: Kubeconfig) -> Self {
        Self::new(kubeconfig, self.kubectl.clone(), self.scratch.clone(), self.audit.clone())
            .expect("connect to the cluster")
    }

    /// The cluster's name, which is also its context's.
    pub fn name(&self) -> &str {
        self.kubeconfig.name()
    }

    /// The API server's address.
    pub fn address(&self) -> SocketAddr {
        let url: Uri = self.kubeconfig.server().parse().expect("the server is a URL");
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let addresses = (host, url.port_u16().unwrap_or(443)).to_socket_addrs();
        addresses
            .ok()
            .and_then(|mut addresses| addresses.next())
            .unwrap_or_else(|| panic!("cannot resolve {url}"))
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    /// A file that holds the administrator's kubeconfig. Other tests may be reading it.
    pub fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig_path
    }

    /// A new client for the administrator, with connections of its own.
    pub fn client(&self) -> Client {
        self.kubeconfig.client()
    }

    /// kubectl, as the administrator.
    pub fn kubectl(&self) -> Kubectl {
        let scratch = Arc::new(Scratch::new().expect("make a folder for kubectl"));
        Kubectl::at(self.kubectl.clone(), self.kubeconfig_path.clone(), scratch)
    }

    /// Starts a relay to the API server, and gives an administrator's kubeconfig that goes through it.
    pub fn relay(&self) -> (Relay, Kubeconfig) {
        let relay = Relay::start(self.address());
        let kubeconfig = self.kubeconfig.via(relay.address());
        (relay, kubeconfig)
    }

    /// The requests that the server has seen, but for those made by this handle's own methods.
    pub fn requests(&self) -> Requests {
        self.audit_log().requests()
    }

    pub(crate) fn audit_log(&self) -> &audit::Log {
        self.audit
            .as_ref()
            .expect("only a control plane started here has an audit log: use testkit::local")
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.kubeconfig).finish()
    }
}

fn own_client(kubeconfig: &Kubeconfig) -> Result<Client> {
    let agent = HeaderValue::from_static(audit::OWN_USER_AGENT);
    kubeconfig.connect(|config| config.headers.push((header::USER_AGENT, agent)))
}
