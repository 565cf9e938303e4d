//! Addresses and credentials that an inventory keeps in a form of its own.
//!
//! They are written out as a kubeconfig and read back, so that one reader decides what is trusted.

use std::collections::HashMap;

use fleetwatch::{Connection, Error, Reason};
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext,
};

use super::HubSettings;

/// Errors call the context, the cluster and the user `name`.
pub(super) fn connection(
    name: &str,
    cluster: Cluster,
    user: AuthInfo,
    hub: &HubSettings,
) -> Result<Connection, Error> {
    let name = || name.to_owned();
    // An inventory cannot name a file of this machine, however far it is trusted.
    let cluster =
        Cluster { certificate_authority: None, server: server(&cluster, &user), ..cluster };
    let context = Context { cluster: name(), user: Some(name()), ..Context::default() };
    let kubeconfig = Kubeconfig {
        contexts: vec![NamedContext { name: name(), context: Some(context), ..Default::default() }],
        clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        ..Kubeconfig::default()
    };
    let text = serde_json::to_vec(&kubeconfig).map_err(|error| invalid(error.to_string()))?;
    Connection::from_kubeconfig(&text, None, &hub.trust)
}

/// The tools hand their settings straight to client-go. Unlike a kubeconfig's reader, that takes an
/// address without a scheme for `https` if anything about TLS is set.
fn server(cluster: &Cluster, user: &AuthInfo) -> Option<String> {
    let server = cluster.server.as_deref()?.trim();
    let certificates = [&cluster.certificate_authority_data, &user.client_certificate_data];
    let wants_tls = cluster.insecure_skip_tls_verify == Some(true)
        || certificates.into_iter().flatten().any(|data| !data.is_empty());
    let is_bare = !server.is_empty() && !server.contains("://");
    Some(if is_bare && wants_tls { format!("https://{server}") } else { server.to_owned() })
}

/// An item of an exec plugin's `env`.
pub(super) fn variable((name, value): (String, String)) -> HashMap<String, String> {
    [("name".to_owned(), name), ("value".to_owned(), value)].into()
}

pub(super) fn invalid(message: impl AsRef<str>) -> Error {
    Error::new(Reason::InvalidKubeconfig, message)
}
