//! The other replicas of `run --sharded`: how to reach them, and how to tell them from anyone else.
//!
//! All replicas share one certificate, which is good for both ends of a connection. Its authority
//! signs nothing else, and has nothing to do with the gateway's certificate, which may be a public one.

mod secret;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fleetwatch::{Connection, Ownership, Trust};
use futures::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Limited};
use kube::{
    Client,
    client::Body,
    config::{
        AuthInfo, Cluster, Context as KubeContext, Kubeconfig, NamedAuthInfo, NamedCluster,
        NamedContext,
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

pub(crate) use self::secret::Credentials;

/// What a replica asks for in its TLS handshake. No public authority can issue this name.
pub(crate) const SERVER_NAME: &str = "peers.fleetwatch.internal";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) ownership: Ownership,
    pub(crate) credentials: Arc<Credentials>,
    /// The port at which the others reach this replica.
    pub(crate) port: u16,
    /// By address.
    clients: Arc<Mutex<BTreeMap<String, Client>>>,
}

impl Peers {
    pub(crate) fn new(ownership: Ownership, credentials: Credentials, port: u16) -> Self {
        Self { ownership, credentials: credentials.into(), port, clients: Arc::default() }
    }

    /// A client with sockets of its own.
    pub(crate) fn connect(&self, address: &str) -> Result<Client, fleetwatch::Error> {
        let [ca, certificate, key] = self.credentials.encoded();
        let cluster = Cluster {
            server: Some(format!("https://{address}")),
            tls_server_name: Some(SERVER_NAME.to_owned()),
            certificate_authority_data: Some(ca),
            ..Cluster::default()
        };
        let user = AuthInfo {
            client_certificate_data: Some(certificate),
            client_key_data: Some(key.into()),
            ..AuthInfo::default()
        };
        let name = || "peer".to_owned();
        let context = KubeContext { cluster: name(), user: Some(name()), ..KubeContext::default() };
        let kubeconfig = Kubeconfig {
            clusters: vec![NamedCluster {
                name: name(),
                cluster: Some(cluster),
                ..Default::default()
            }],
            auth_infos: vec![NamedAuthInfo {
                name: name(),
                auth_info: Some(user),
                ..Default::default()
            }],
            contexts: vec![NamedContext {
                name: name(),
                context: Some(context),
                ..Default::default()
            }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        };
        let text = serde_json::to_vec(&kubeconfig).unwrap_or_default();
        Ok(Connection::from_kubeconfig(&text, None, &Trust::local())?.client())
    }

    /// What each other replica answers at `path`. Those that fail or hang are left out.
    pub(crate) async fn ask_all<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        let addresses = self.ownership.addresses();
        self.clients.lock().retain(|address, _| addresses.contains(address));
        let ask = async |address: &String| {
            let answer = timeout(ANSWER_TIMEOUT, self.ask(address, path))
                .await
                .context("it did not answer")
                .flatten();
            if let Err(error) = &answer {
                self.clients.lock().remove(address);
                tracing::debug!(
                    address,
                    path,
                    error = format!("{error:#}"),
                    "a replica is left out"
                );
            }
            answer.ok()
        };
        join_all(addresses.iter().map(ask)).await.into_iter().flatten().collect()
    }

    async fn ask<T: DeserializeOwned>(&self, address: &str, path: &str) -> Result<T> {
        let known = self.clients.lock().get(address).cloned();
        let client = known.map_or_else(|| self.connect(address), Ok)?;
        self.clients.lock().insert(address.to_owned(), client.clone());
        let answer = client.send(Request::get(path).body(Body::empty())?).await?;
        ensure!(answer.status().is_success(), "it answered {}", answer.status());
        let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await;
        Ok(serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
    }
}

impl std::fmt::Debug for Peers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Peers").finish_non_exhaustive()
    }
}
