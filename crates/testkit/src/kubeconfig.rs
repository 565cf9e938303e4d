//! Kubeconfigs with one context, and variations on them.

use std::{fmt, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::FutureExt;
use kube::{Client, Config, config::KubeConfigOptions};
use serde_json::{Value, json};

use crate::Identity;

/// A self-contained kubeconfig whose one context, cluster and user share a name.
///
/// The stanzas are plain JSON, so that a test can write what no typed kubeconfig could hold.
#[derive(Clone)]
pub struct Kubeconfig {
    name: String,
    cluster: Value,
    user: Value,
    namespace: Option<String>,
}

impl Kubeconfig {
    /// A kubeconfig for `server` (a URL), with no CA and no credentials.
    pub fn new(name: &str, server: &str) -> Self {
        Self {
            name: name.into(),
            cluster: json!({"server": server}),
            user: json!({}),
            namespace: None,
        }
    }

    /// Reads the output of `kubectl config view --minify --flatten -o json`.
    pub(crate) fn from_minified(name: &str, json: &str) -> Result<Self> {
        let file: Value = serde_json::from_str(json)?;
        let stanza =
            |pointer| file.pointer(pointer).cloned().with_context(|| format!("no {pointer}"));
        let (cluster, user) = (stanza("/clusters/0/cluster")?, stanza("/users/0/user")?);
        Ok(Self { name: name.into(), cluster, user, namespace: None })
    }

    /// The context's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        self.cluster["server"].as_str().unwrap_or_default()
    }

    /// The bearer token, if that is the credential.
    pub fn token(&self) -> Option<&str> {
        self.user["token"].as_str()
    }

    /// The trusted authorities, in PEM.
    pub fn ca(&self) -> Option<String> {
        String::from_utf8(
            STANDARD.decode(self.cluster["certificate-authority-data"].as_str()?).ok()?,
        )
        .ok()
    }

    /// A copy with another name.
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// A copy whose context names a namespace.
    pub fn with_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// A copy that connects to another address, such as a [`Relay`](crate::Relay)'s.
    pub fn via(&self, address: SocketAddr) -> Self {
        self.with_cluster_field("server", format!("https://{address}"))
    }

    /// A copy that trusts the authorities in `pem`.
    pub fn with_ca(&self, pem: &str) -> Self {
        self.with_cluster_field("certificate-authority-data", STANDARD.encode(pem))
    }

    /// A copy with one field of the `cluster` stanza set, or removed by null.
    pub fn with_cluster_field(&self, field: &str, value: impl Into<Value>) -> Self {
        let mut copy = self.clone();
        copy.cluster[field] = value.into();
        if let Some(fields) = copy.cluster.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        copy
    }

    /// A copy whose only credential is a bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        self.with_user(json!({"token": token}))
    }

    /// A copy whose only credential is a client certificate.
    pub fn with_identity(&self, identity: &Identity) -> Self {
        self.with_user(json!({
            "client-certificate-data": STANDARD.encode(&identity.certificate),
            "client-key-data": STANDARD.encode(&identity.key),
        }))
    }

    /// A copy with another `user` stanza.
    pub fn with_user(&self, user: Value) -> Self {
        Self { user, ..self.clone() }
    }

    /// The file's content, in YAML.
    pub fn text(&self) -> String {
        Self::merge([self])
    }

    /// The content of one file with several contexts, of which the first is current.
    pub fn merge<'a>(configs: impl IntoIterator<Item = &'a Self>) -> String {
        let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
        for Self { name, cluster, user, namespace } in configs {
            let mut context = json!({"cluster": name, "user": name});
            if let Some(namespace) = namespace {
                context["namespace"] = json!(namespace);
            }
            clusters.push(json!({"name": name, "cluster": cluster}));
            users.push(json!({"name": name, "user": user}));
            contexts.push(json!({"name": name, "context": context}));
        }
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": contexts.first().map(|context| &context["name"]),
            "clusters": clusters,
            "users": users,
            "contexts": contexts,
        });
        serde_saphyr::to_string(&file).expect("JSON is YAML")
    }

    /// Writes the file.
    pub fn write(&self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        std::fs::write(path, self.text())
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }

    /// A new client on kube's own stack, tied to the current runtime.
    pub fn client(&self) -> Client {
        self.connect(|_| ())
            .unwrap_or_else(|error| panic!("cannot make a client for {}: {error:#}", self.name))
    }

    pub(crate) fn connect(&self, adjust: impl FnOnce(&mut Config)) -> Result<Client> {
        // With two providers compiled in, rustls panics unless one is installed.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let file = kube::config::Kubeconfig::from_yaml(&self.text())?;
        let loaded =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).now_or_never();
        let mut config = loaded.context("loading the kubeconfig blocked")??;
        if self.cluster.get("proxy-url").is_none() {
            config.proxy_url = None;
        }
        adjust(&mut config);
        Ok(Client::try_from(config)?)
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubeconfig")
            .field("name", &self.name)
            .field("server", &self.server())
            .finish_non_exhaustive()
    }
}
