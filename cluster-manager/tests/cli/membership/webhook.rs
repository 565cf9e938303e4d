//! An admission webhook that answers each write with a conflict, the first time that it is tried.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Json, Router, extract::State, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::{Authority, Cluster, eventually};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Webhook {
    refused: Refused,
    _server: AbortOnDropHandle<()>,
}

type Refused = Arc<Mutex<BTreeSet<Write>>>;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(flatten)]
    write: Write,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
struct Write {
    operation: String,
    kind: Kind,
    name: Option<String>,
    dry_run: bool,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    kind: String,
}

impl Webhook {
    /// Returns once it is in force for the kinds that `join` writes.
    pub(super) async fn install(cluster: &Cluster) -> Self {
        let (authority, refused) = (Authority::generate(), Refused::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let server = tokio::spawn(serve(listener, acceptor(&authority), refused.clone()));
        let resources = [
            "namespaces",
            "serviceaccounts",
            "serviceaccounts/token",
            "secrets",
            "clusterroles",
            "clusterrolebindings",
            "rolebindings",
            "memberclusters",
        ];
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "conflicts"},
            "webhooks": [{
                "name": "conflicts.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.pem())},
                "timeoutSeconds": 30,
                "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}],
            }],
        });
        cluster.apply(configuration).await;
        let kubectl = cluster.kubectl();
        let probe = ["create", "namespace", "probe", "--dry-run=server"];
        let answer = || async { kubectl.output(probe).await.stderr };
        eventually("the webhook to be called", answer, |error| error.contains("modified")).await;
        refused.lock().clear();
        Self { refused, _server: AbortOnDropHandle::new(server) }
    }

    /// Whether it has refused such a write, as in `DELETE` and `Secret`.
    pub(super) fn has_refused(&self, operation: &str, kind: &str) -> bool {
        self.refused.lock().iter().any(|own| own.operation == operation && own.kind.kind == kind)
    }
}

fn acceptor(authority: &Authority) -> TlsAcceptor {
    let identity = authority.server(&["127.0.0.1"]);
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config =
        ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
    TlsAcceptor::from(Arc::new(config.unwrap()))
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, refused: Refused) {
    let service =
        TowerToHyperService::new(Router::new().route("/", post(review)).with_state(refused));
    while let Ok((socket, _)) = listener.accept().await {
        if let Ok(stream) = tls.accept(socket).await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    }
}

async fn review(State(refused): State<Refused>, Json(review): Json<Review>) -> Json<Value> {
    let is_first = refused.lock().insert(review.request.write);
    let status =
        json!({"code": 409, "reason": "Conflict", "message": "the object has been modified"});
    let response = json!({"uid": review.request.uid, "allowed": !is_first, "status": is_first.then_some(status)});
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}
