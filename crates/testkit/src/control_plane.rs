//! A kube-apiserver and its etcd, and the ways in which they fail.

use std::{ops::Deref, path::Path, sync::Arc};

use anyhow::Result;
use rcgen::KeyPair;
use tokio::task::spawn_blocking;

use crate::{
    Authority, Cluster, Etcd, Kubeconfig, Port, Process, Scratch, Snapshot, audit, eventually_ok,
    process::start_server, tools::Binaries, unique,
};

const SERVER_NAMES: &[&str] = &["127.0.0.1", "localhost", "kubernetes", "kubernetes.default.svc"];

/// Selectable fields are alpha in 1.30. Its default way of serving watches logs each as complete at
/// once and never again, which leaves [`Requests::open`](crate::Requests::open) nothing to count.
const GATES_OF_1_30: &str =
    "--feature-gates=CustomResourceFieldSelectors=true,APIServingWithRoutine=false";

/// Options for a [`ControlPlane`].
#[derive(Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    name: Option<String>,
    flags: Vec<String>,
    etcd: Option<Arc<Etcd>>,
    binaries: Option<Binaries>,
}

impl ControlPlaneBuilder {
    /// Names the cluster, and the context of its kubeconfig.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a flag for kube-apiserver, as `--name=value`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Serves straight from etcd. Streaming lists then work with any etcd, and compaction shows at once.
    pub fn without_watch_cache(self) -> Self {
        self.flag("--watch-cache=false")
    }

    /// Stores in another control plane's etcd instead of starting one.
    pub fn etcd(mut self, etcd: &Arc<Etcd>) -> Self {
        self.etcd = Some(etcd.clone());
        self
    }

    /// Runs these programs instead of those of [`Binaries::find`].
    pub fn binaries(mut self, binaries: Binaries) -> Self {
        self.binaries = Some(binaries);
        self
    }

    /// Starts the control plane and waits until it is ready.
    pub async fn start(self) -> ControlPlane {
        self.try_start()
            .await
            .unwrap_or_else(|error| panic!("cannot start a control plane: {error:#}"))
    }

    /// As [`start`](Self::start), without the panic.
    pub async fn try_start(mut self) -> Result<ControlPlane> {
        let binaries = match self.binaries {
            Some(binaries) => binaries,
            None => spawn_blocking(Binaries::find).await??,
        };
        let asked = binaries.clone();
        if spawn_blocking(move || asked.minor_version()).await?? == 30 {
            self.flags.insert(0, GATES_OF_1_30.into());
        }
        let etcd = match self.etcd {
            Some(etcd) => etcd,
            None => Arc::new(Etcd::start(&binaries.etcd).await?),
        };
        let (port, scratch) = (Port::reserve()?, Arc::new(Scratch::new()?));
        let (serving_ca, client_ca) = (Authority::generate(), Authority::generate());
        let (token, signing_key) = (format!("{:032x}", fastrand::u128(..)), KeyPair::generate()?);
        write_serving_identity(&scratch, &serving_ca)?;
        scratch.write("client-ca.pem", client_ca.pem())?;
        scratch.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
        scratch.write("accounts.key", signing_key.serialize_pem())?;
        scratch.write("accounts.pub", signing_key.public_key_pem())?;
        scratch.write("audit-policy.yaml", audit::POLICY)?;

        let name = self.name.unwrap_or_else(|| unique("cluster"));
        let kubeconfig = Kubeconfig::new(&name, &format!("https://{}", port.address()));
        let kubeconfig = kubeconfig.with_ca(&serving_ca.pem()).with_token(&token);
        let log = audit::Log::new(scratch.path().join("audit.log"));
        let cluster =
            Cluster::new(kubeconfig, binaries.kubectl.clone(), scratch.clone(), Some(log))?;
        let mut plane = ControlPlane {
            process: None,
            prefix: unique(&name),
            flags: self.flags,
            cluster,
            binaries,
            etcd,
            port,
            serving_ca,
            client_ca,
            scratch,
        };
        plane.launch().await?;
        Ok(plane)
    }
}

/// A real kube-apiserver on loopback, with RBAC and no controllers. It dereferences to its [`Cluster`].
///
/// Its processes and files go when it is dropped, or when this process dies.
#[derive(Debug)]
pub struct ControlPlane {
    process: Option<Process>,
    cluster: Cluster,
    binaries: Binaries,
    flags: Vec<String>,
    etcd: Arc<Etcd>,
    prefix: String,
    port: Port,
    serving_ca: Authority,
    client_ca: Authority,
    scratch: Arc<Scratch>,
}

impl ControlPlane {
    /// Starts one with the default options and its own etcd.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// The id of the API server's process, while it runs.
    pub fn pid(&mut self) -> Option<u32> {
        self.process.as_mut().map(|process| process.child().id())
    }

    /// Options for starting one.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// Its etcd.
    pub fn etcd(&self) -> &Arc<Etcd> {
        &self.etcd
    }

    /// The authority behind the serving certificate.
    pub fn serving_ca(&self) -> &Authority {
        &self.serving_ca
    }

    /// The authority whose client certificates the server accepts.
    pub fn client_ca(&self) -> &Authority {
        &self.client_ca
    }

    /// Kills the API server without warning. Its port refuses connections until [`restart`](Self::restart).
    pub fn kill(&mut self) {
        if self.process.take().is_some() {
            self.cluster.audit_log().note_kill();
        }
    }

    /// Starts the API server again, with the same address and data, first killing it if it runs.
    pub async fn restart(&mut self) {
        self.kill();
        self.launch()
            .await
            .unwrap_or_else(|error| panic!("cannot restart {}: {error:#}", self.name()));
    }

    /// Puts a different, empty cluster at this address. The CAs and the admin token stay valid.
    pub async fn replace_cluster(&mut self) {
        self.prefix = unique(self.name());
        self.restart().await;
    }

    /// Copies etcd's data, with every write acknowledged so far. Open connections survive.
    pub async fn snapshot(&self) -> Snapshot {
        self.etcd.snapshot().await.expect("copy etcd's data")
    }

    /// Takes etcd back to a snapshot, revision and all, and restarts the API server.
    pub async fn restore(&mut self, snapshot: &Snapshot) {
        assert_eq!(Arc::strong_count(&self.etcd), 1, "a shared etcd cannot be restored");
        self.kill();
        self.etcd.restore(snapshot).await.expect("restore etcd");
        self.restart().await;
    }

    /// Serves new connections with a certificate from `authority`, and updates the kubeconfig.
    /// Open connections survive.
    pub async fn rotate_serving_ca(&mut self, authority: Authority) {
        write_serving_identity(&self.scratch, &authority).expect("write the serving certificate");
        let kubeconfig = self.kubeconfig().with_ca(&authority.pem());
        self.cluster = self.cluster.with_kubeconfig(kubeconfig);
        self.serving_ca = authority;
        if self.process.is_some() {
            eventually_ok("the new serving certificate", || self.cluster.try_get("/version")).await;
        }
    }

    /// Runs `program`, a kube-controller-manager, with the controllers for accounts, their tokens,
    /// namespaces and garbage. The envtest bundle lacks it, so `cargo test` must not need it.
    pub async fn start_controllers(&self, program: &Path) -> Result<Process> {
        let dir = self.scratch.path().display();
        let args = [
            format!("--kubeconfig={}", self.kubeconfig_path().display()),
            format!("--service-account-private-key-file={dir}/accounts.key"),
            "--controllers=serviceaccount,serviceaccount-token,namespace,garbagecollector".into(),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
        ];
        let account = "/api/v1/namespaces/kube-system/serviceaccounts/default";
        let ready = || async { self.cluster.try_get(account).await.map(drop) };
        start_server(program, &args, self.scratch.path().join("controllers.log"), ready).await
    }

    async fn launch(&mut self) -> Result<()> {
        let dir = self.scratch.path().display();
        let mut args = vec![
            format!("--etcd-servers={}", self.etcd.url()),
            format!("--etcd-prefix=/{}", self.prefix),
            format!("--secure-port={}", self.port.address().port()),
            format!("--tls-cert-file={dir}/serving.pem"),
            format!("--tls-private-key-file={dir}/serving.pem"),
            format!("--client-ca-file={dir}/client-ca.pem"),
            format!("--token-auth-file={dir}/tokens.csv"),
            format!("--service-account-key-file={dir}/accounts.pub"),
            format!("--service-account-signing-key-file={dir}/accounts.key"),
            format!("--audit-policy-file={dir}/audit-policy.yaml"),
            format!("--audit-log-path={dir}/audit.log"),
        ];
        let fixed = [
            "--audit-log-maxsize=100000",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            // No controller makes the default ServiceAccount, without which this plugin refuses pods.
            "--disable-admission-plugins=ServiceAccount",
            // History goes only when a test says so.
            "--etcd-compaction-interval=0",
        ];
        args.extend(fixed.map(String::from));
        args.extend(self.flags.iter().cloned());
        let ready = || async {
            self.cluster.send("GET", "/readyz", None).await?;
            // These are made in the background, and may trail readiness.
            for namespace in ["kube-system", "default"] {
                self.cluster.send("GET", &format!("/api/v1/namespaces/{namespace}"), None).await?;
            }
            Ok(())
        };
        let log = self.scratch.path().join("apiserver.log");
        self.process = Some(start_server(&self.binaries.apiserver, &args, log, ready).await?);
        Ok(())
    }
}

impl Deref for ControlPlane {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// One file holds the certificate and the key, so the server never reloads half of a pair.
fn write_serving_identity(scratch: &Scratch, authority: &Authority) -> Result<()> {
    let identity = authority.server(SERVER_NAMES);
    scratch.write("serving.pem", identity.certificate + &identity.key).map(drop)
}
