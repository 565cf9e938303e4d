//! One context of a kubeconfig, checked and with its references followed.
//!
//! Nothing here implements `Debug`, so nothing here can reach a log by accident.

use std::{path::PathBuf, sync::Arc};

use http::{HeaderName, HeaderValue};

use super::{address::Address, proxy::Proxy};

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Profile {
    pub(super) server: Server,
    pub(super) authority: Authority,
    pub(super) login: Login,
    pub(super) impersonation: Vec<(HeaderName, HeaderValue)>,
    pub(super) disable_compression: bool,
}

/// Where to connect.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Server {
    pub(super) address: Address,
    /// The name that the certificate must have, if it is not the host's.
    pub(super) tls_name: Option<String>,
    /// `None` leaves the choice to the environment.
    pub(super) proxy: Option<Proxy>,
}

/// What a server's certificate is checked against.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Authority {
    System,
    Certificates(Pem),
    Nobody,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Pem {
    Inline(Arc<[u8]>),
    File(PathBuf),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    /// A bearer token or a password. If there is a token file that can be read, that is used
    /// instead.
    pub(super) authorization: Option<HeaderValue>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) certificate: Option<ClientCertificate>,
    pub(super) provider: Option<Arc<Provider>>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ClientCertificate {
    pub(super) chain: Pem,
    pub(super) key: Pem,
}

/// Something that issues short-lived credentials.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Provider {
    Exec(Exec),
    Oidc(Oidc),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Exec {
    pub(super) command: PathBuf,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) api_version: String,
    pub(super) install_hint: String,
    /// Present if the plugin asked for it with `provideClusterInfo`.
    pub(super) cluster: Option<ExecCluster>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ExecCluster {
    pub(super) server: String,
    pub(super) tls_server_name: String,
    pub(super) authority: Authority,
    pub(super) proxy_url: String,
    pub(super) disable_compression: bool,
    /// The cluster's extension for plugins, whose shape only the plugin knows.
    pub(super) config: Option<serde_json::Value>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Oidc {
    pub(super) issuer: Address,
    pub(super) authority: Authority,
    pub(super) client_id: String,
    pub(super) client_secret: String,
    pub(super) id_token: String,
    pub(super) refresh_token: String,
}

/// The `Authorization` header for a token. Space around the token, such as a file's last newline,
/// is no part of it.
pub(super) fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let token = token.trim();
    if token.is_empty() {
        return Err("is empty");
    }
    let mut header = HeaderValue::from_bytes(format!("Bearer {token}").as_bytes())
        .map_err(|_| "has a line break or a control character")?;
    header.set_sensitive(true);
    Ok(header)
}
