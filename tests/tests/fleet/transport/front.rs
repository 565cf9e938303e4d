//! A TLS server for what stands before or beside an API server: a gateway, or an OIDC provider.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use kube::client::Body;
use serde_json::json;
use testkit::{Authority, Identity, Kubeconfig};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Front {
    pub(crate) address: SocketAddr,
    pub(crate) ca: String,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    /// Serves `answer`, offering only the given ALPN protocols.
    pub(crate) async fn start<F>(
        protocols: &[&str],
        answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let authority = Authority::generate();
        let tls = acceptor(&authority.server(&["127.0.0.1"]), protocols);
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen");
        let address = listener.local_addr().expect("an address");
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, answer) = (tls.clone(), answer.clone());
                let service = service_fn(move |request: Request<Incoming>| {
                    let answer = answer.clone();
                    async move {
                        let (head, body) = request.into_parts();
                        let body = body.collect().await.unwrap_or_default().to_bytes();
                        Ok::<_, Infallible>(answer(Request::from_parts(head, body.into())).await)
                    }
                });
                connections.spawn(async move {
                    let stream = TokioIo::new(tls.accept(stream).await?);
                    auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
                });
            }
        });
        Self { address, ca: authority.pem(), _task: AbortOnDropHandle::new(task) }
    }

    /// Passes what is below `prefix` on to `upstream`'s server, with the caller's own token. Returns
    /// `upstream` as it looks from before the gateway.
    pub(crate) async fn gateway(
        upstream: &Kubeconfig,
        protocols: &[&str],
        prefix: &'static str,
    ) -> (Self, Kubeconfig) {
        let client = upstream.with_user(json!({})).client();
        let front = Self::start(protocols, move |mut request| {
            let client = client.clone();
            async move {
                let target = request.uri().path_and_query().expect("a path").as_str();
                *request.uri_mut() =
                    target.strip_prefix(prefix).unwrap_or("/outside").parse().expect("a path");
                *request.version_mut() = Version::HTTP_11;
                client.send(request).await.expect("reach the API server")
            }
        })
        .await;
        let server = format!("https://{}{prefix}", front.address);
        let kubeconfig = upstream.with_cluster_field("server", server).with_ca(&front.ca);
        (front, kubeconfig)
    }
}

pub(crate) fn acceptor(identity: &Identity, protocols: &[&str]) -> TlsAcceptor {
    let chain = vec![
        CertificateDer::from_pem_slice(identity.certificate.as_bytes()).expect("a certificate"),
    ];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a key");
    let provider =
        CryptoProvider::get_default().expect("a cluster's client has installed a provider");
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let mut config = builder
        .expect("usable versions")
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .expect("a pair");
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
    Arc::new(config).into()
}
