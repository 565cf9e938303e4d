//! From a connection back to a kubeconfig, for use on another machine.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Serialize;

use super::files;
use crate::{
    Connection, Error,
    connect::{
        Kind,
        address::Address,
        blocking, invalid,
        profile::{self, Login, Profile, Provider, Server, bearer},
        proxy::Proxy,
        tls::{self, Roots},
    },
};

const NAME: &str = "default";

impl Connection {
    /// The same server, with a bearer token in place of every credential and any impersonation.
    ///
    /// # Errors
    ///
    /// If the token cannot be sent, if the server's address is not `https`, or if the connection
    /// did not come from a kubeconfig or a pod.
    pub fn with_token(&self, token: &str) -> Result<Self, Error> {
        let token =
            bearer(token).map_err(|fault| Error::invalid_input(format!("the token {fault}")))?;
        self.altered(|profile| {
            profile.login = Login { authorization: Some(token), ..Login::default() };
            profile.impersonation.clear();
        })
    }

    /// The same cluster and credentials at another address, without the kubeconfig's `proxy-url`.
    /// Its `tls-server-name` stays.
    ///
    /// # Errors
    ///
    /// If `url` is not a plain `https` URL, or if the connection did not come from a kubeconfig or
    /// a pod.
    pub fn with_server(&self, url: &str) -> Result<Self, Error> {
        let refuse = |fault| Error::invalid_input(format!("the server's address {fault}"));
        let (address, None) = Address::parse(url).map_err(refuse)? else {
            return Err(refuse("must not hold a password"));
        };
        self.altered(|profile| {
            profile.server =
                Server { address, tls_name: profile.server.tls_name.take(), proxy: None };
        })
    }

    /// Writes a kubeconfig of one context, with the present content of every file inlined.
    ///
    /// **The text holds the credentials.** Of a certificate's file it has the certificates alone.
    /// An exec plugin is written as it was named, and is not run.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, if the credentials come from an `auth-provider`, or if the
    /// connection did not come from a kubeconfig or a pod.
    pub async fn to_kubeconfig(&self) -> Result<String, Error> {
        let (profile, namespace) = (self.profile()?.0.clone(), self.namespace().map(str::to_owned));
        blocking(move || write(&profile, namespace.as_deref())).await?
    }

    fn profile(&self) -> Result<(&Profile, &str), Error> {
        match &self.kind {
            Kind::Described { profile, origin } => Ok((profile, origin)),
            Kind::Client(_) => Err(Error::invalid_input("a client does not tell how it connects")),
            Kind::Unusable(error) => Err(error.clone()),
        }
    }

    fn altered(&self, alter: impl FnOnce(&mut Profile)) -> Result<Self, Error> {
        let (profile, origin) = self.profile()?;
        let mut profile = profile.clone();
        alter(&mut profile);
        if !profile.server.address.is_tls() {
            let address = &profile.server.address;
            let message = format!("{address} is not https, so it cannot be sent credentials");
            return Err(Error::invalid_input(message));
        }
        Ok(Self::described(profile, origin, self.namespace().unwrap_or_default()))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Document<'a> {
    #[serde(rename = "apiVersion")]
    api_version: &'a str,
    kind: &'a str,
    current_context: &'a str,
    contexts: [Named<'a>; 1],
    clusters: [Named<'a>; 1],
    users: [Named<'a>; 1],
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "kebab-case")]
enum Body<'a> {
    Context {
        cluster: &'a str,
        user: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<&'a str>,
    },
    Cluster {
        server: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        tls_server_name: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        certificate_authority_data: Option<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        insecure_skip_tls_verify: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        proxy_url: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        extensions: Vec<Named<'a>>,
    },
    User(Box<User<'a>>),
    Extension(&'a serde_json::Value),
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
struct User<'a> {
    /// The fields whose values are plain text, such as `token`.
    #[serde(flatten)]
    texts: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    as_groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    as_user_extra: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exec: Option<Exec<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Exec<'a> {
    api_version: &'a str,
    command: String,
    args: &'a [String],
    env: Vec<Variable<'a>>,
    provide_cluster_info: bool,
    interactive_mode: &'a str,
}

#[derive(Serialize)]
struct Variable<'a> {
    name: &'a str,
    value: &'a str,
}

/// This blocks.
fn write(profile: &Profile, namespace: Option<&str>) -> Result<String, Error> {
    let plugin = match profile.login.provider.as_deref() {
        Some(Provider::Oidc(_)) => {
            return Err(invalid("the tokens of an auth-provider cannot be handed on"));
        }
        Some(Provider::Exec(plugin)) => Some(plugin),
        None => None,
    };
    let loaded = files::load(profile, None)?;
    let mut user = User { exec: plugin.map(Exec::of), ..User::default() };
    if let Some(pair) = &profile.login.certificate {
        let chain = files::read(&pair.chain, "client-certificate", tls::certificates)?;
        let key = files::read(&pair.key, "client-key", tls::private_key)?;
        user.texts.insert("client-certificate-data", certificate_data(&chain));
        user.texts.insert("client-key-data", key_data(&key));
    }
    loaded.authorization.iter().for_each(|header| user.authorize(header));
    profile.impersonation.iter().for_each(|(name, value)| user.impersonate(name, value));

    let extension = plugin.and_then(|plugin| plugin.cluster.as_ref()?.config.as_ref());
    let extension = extension.map(|config| Named {
        name: "client.authentication.k8s.io/exec",
        body: Body::Extension(config),
    });
    let cluster = Body::Cluster {
        server: profile.server.address.as_str(),
        tls_server_name: profile.server.tls_name.as_deref(),
        certificate_authority_data: match &loaded.roots {
            Roots::Certificates(roots) => Some(certificate_data(roots)),
            Roots::System | Roots::Unchecked => None,
        },
        insecure_skip_tls_verify: matches!(loaded.roots, Roots::Unchecked),
        proxy_url: profile.server.proxy.as_ref().map(proxy_url),
        extensions: extension.into_iter().collect(),
    };
    let only = |body| [Named { name: NAME, body }];
    let document = Document {
        api_version: "v1",
        kind: "Config",
        current_context: NAME,
        contexts: only(Body::Context { cluster: NAME, user: NAME, namespace }),
        clusters: only(cluster),
        users: only(Body::User(Box::new(user))),
    };
    // The cause might quote a credential.
    serde_saphyr::to_string(&document).map_err(|_| invalid("it cannot be written as YAML"))
}

impl User<'_> {
    fn authorize(&mut self, header: &HeaderValue) {
        let header = String::from_utf8_lossy(header.as_bytes());
        match header.split_once(' ').unwrap_or_default() {
            ("Basic", pair) => {
                let pair = STANDARD.decode(pair).unwrap_or_default();
                let pair = String::from_utf8_lossy(&pair);
                let (name, password) = pair.split_once(':').unwrap_or_default();
                self.texts.extend([("username", name.into()), ("password", password.into())]);
            }
            (_, token) => _ = self.texts.insert("token", token.to_owned()),
        }
    }

    fn impersonate(&mut self, name: &HeaderName, value: &HeaderValue) {
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match name.as_str() {
            "impersonate-user" => _ = self.texts.insert("as", value),
            "impersonate-uid" => _ = self.texts.insert("as-uid", value),
            "impersonate-group" => self.as_groups.push(value),
            extra => {
                let key = extra.strip_prefix("impersonate-extra-").unwrap_or(extra);
                let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                self.as_user_extra.entry(key).or_default().push(value);
            }
        }
    }
}

impl<'a> Exec<'a> {
    fn of(plugin: &'a profile::Exec) -> Self {
        Self {
            api_version: &plugin.api_version,
            command: plugin.command.display().to_string(),
            args: &plugin.args,
            env: plugin.env.iter().map(|(name, value)| Variable { name, value }).collect(),
            provide_cluster_info: plugin.cluster.is_some(),
            interactive_mode: "Never",
        }
    }
}

fn proxy_url(proxy: &Proxy) -> String {
    let url = proxy.address.as_str();
    let Some(login) = &proxy.password else { return url.to_owned() };
    let [user, password] =
        [&login.user, &login.password].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    url.replacen("://", &format!("://{user}:{password}@"), 1)
}

fn certificate_data(certificates: &[CertificateDer<'_>]) -> String {
    STANDARD.encode(certificates.iter().map(|der| pem("CERTIFICATE", der)).collect::<String>())
}

fn key_data(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    STANDARD.encode(pem(label, key.secret_der()))
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

#[cfg(test)]
mod tests;
