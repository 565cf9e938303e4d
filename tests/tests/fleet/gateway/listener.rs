//! A gateway behind TLS on a loopback port. kubectl sends no token without TLS.

use std::{ffi::OsStr, process::Stdio, sync::Arc};

use fleetwatch_gateway::Gateway;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use testkit::{Authority, Kubeconfig, Kubectl, Scratch, unique, within};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::TcpListener,
    process::{Child, ChildStdout},
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig, crypto,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tokio_util::task::AbortOnDropHandle;

use super::front::{Front, TOKEN};

pub(super) struct Listener {
    url: String,
    authority: Authority,
    scratch: Scratch,
    serving: Arc<Mutex<(Gateway, JoinSet<()>)>>,
    _task: AbortOnDropHandle<()>,
}

/// A kubectl that goes on printing.
pub(super) struct Running {
    _child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Listener {
    pub(super) async fn start(front: &Front) -> Self {
        let authority = Authority::generate();
        let acceptor = acceptor(&authority);
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", socket.local_addr().unwrap());
        let serving = Arc::new(Mutex::new((front.gateway.clone(), JoinSet::new())));
        let shared = Arc::clone(&serving);
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (gateway, connections) = &mut *shared.lock();
                let (service, handshake) =
                    (TowerToHyperService::new(gateway.clone()), acceptor.accept(stream));
                connections.spawn(async move {
                    let Ok(stream) = handshake.await else { return };
                    let server = auto::Builder::new(TokioExecutor::new());
                    let _ =
                        server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
                });
            }
        });
        let (scratch, _task) = (Scratch::new().unwrap(), AbortOnDropHandle::new(task));
        Self { url, authority, scratch, serving, _task }
    }

    /// Breaks every connection, and gives new ones to another gateway.
    pub(super) fn restart(&self, front: &Front) {
        *self.serving.lock() = (front.gateway.clone(), JoinSet::new());
    }

    pub(super) fn kubeconfig(&self, prefix: &str) -> Kubeconfig {
        let server = format!("{}{prefix}", self.url);
        Kubeconfig::new("gateway", &server).with_ca(&self.authority.pem()).with_token(TOKEN)
    }

    pub(super) fn kubectl(&self, prefix: &str) -> Kubectl {
        self.kubectl_with(&self.kubeconfig(prefix))
    }

    pub(super) fn kubectl_with(&self, kubeconfig: &Kubeconfig) -> Kubectl {
        Kubectl::new(self.scratch.write(&unique("kubeconfig"), kubeconfig.text()).unwrap())
    }
}

pub(super) fn acceptor(authority: &Authority) -> TlsAcceptor {
    let identity = authority.server(&["127.0.0.1"]);
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let provider = crypto::aws_lc_rs::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    TlsAcceptor::from(Arc::new(config))
}

impl Running {
    pub(super) fn start(kubectl: &Kubectl, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut child = kubectl.command().args(args).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), _child: child }
    }

    /// The words of its next line.
    pub(super) async fn line(&mut self) -> Vec<String> {
        let line = within("kubectl to print", self.lines.next_line()).await.unwrap();
        line.expect("kubectl to go on").split_whitespace().map(str::to_owned).collect()
    }
}
