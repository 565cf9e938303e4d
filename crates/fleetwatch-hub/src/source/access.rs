//! Addresses and credentials that an inventory keeps in a form of its own.
//!
//! They are written out as a kubeconfig and read back, so that one reader decides what is trusted.

use fleetwatch::{Connection, Error, Reason};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::HubSettings;

/// A kubeconfig's `cluster`, less the field that names a file.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: Option<String>,
    pub(super) tls_server_name: Option<String>,
    pub(super) insecure_skip_tls_verify: Option<bool>,
    pub(super) certificate_authority_data: Option<String>,
    pub(super) proxy_url: Option<String>,
    pub(super) extensions: Option<Vec<Extension>>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Extension {
    pub(super) name: String,
    /// Its shape is known only to whoever reads the extension of that name.
    pub(super) extension: Option<Value>,
}

/// A kubeconfig's `user`.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) token: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
    pub(super) exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: Option<String>,
    pub(super) command: String,
    pub(super) args: Option<Vec<String>>,
    pub(super) env: Option<Vec<Variable>>,
    pub(super) install_hint: Option<String>,
    pub(super) provide_cluster_info: Option<bool>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Serialize)]
struct Kubeconfig {
    clusters: [Named; 1],
    users: [Named; 1],
    contexts: [Named; 1],
}

#[derive(Serialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Cluster(Cluster),
    User(User),
    Context { cluster: String, user: String },
}

/// Errors call the context, the cluster and the user `name`.
pub(super) fn connection(
    name: &str,
    cluster: Cluster,
    user: User,
    hub: &HubSettings,
) -> Result<Connection, Error> {
    let named = |body| [Named { name: name.to_owned(), body }];
    let kubeconfig = Kubeconfig {
        clusters: named(Body::Cluster(cluster)),
        users: named(Body::User(user)),
        contexts: named(Body::Context { cluster: name.to_owned(), user: name.to_owned() }),
    };
    let text = serde_json::to_vec(&kubeconfig).map_err(|error| invalid(error.to_string()))?;
    Connection::from_kubeconfig(&text, None, &hub.trust)
}

pub(super) fn invalid(message: impl AsRef<str>) -> Error {
    Error::new(Reason::InvalidKubeconfig, message)
}
