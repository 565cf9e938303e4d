//! From a connection back to a kubeconfig, for use on another machine.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue};
use kube::config::{
    AuthInfo, Cluster, Context, ExecConfig, ExecInteractiveMode, Kubeconfig, NamedAuthInfo,
    NamedCluster, NamedContext, NamedExtension,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::files;
use crate::{
    Connection, Error,
    connect::{
        Kind,
        address::Address,
        blocking, invalid,
        kubeconfig::EXEC_EXTENSION,
        profile::{Exec, Login, Profile, Provider, Server, bearer},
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
        blocking(move || write(&profile, namespace)).await?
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

/// This blocks.
fn write(profile: &Profile, namespace: Option<String>) -> Result<String, Error> {
    let plugin = match profile.login.provider.as_deref() {
        Some(Provider::Oidc(_)) => {
            return Err(invalid("the tokens of an auth-provider cannot be handed on"));
        }
        Some(Provider::Exec(plugin)) => Some(plugin),
        None => None,
    };
    let loaded = files::load(profile, None)?;
    let mut user = AuthInfo { exec: plugin.map(exec_config), ..AuthInfo::default() };
    if let Some(pair) = &profile.login.certificate {
        let chain = files::read(&pair.chain, "client-certificate", tls::certificates)?;
        let key = files::read(&pair.key, "client-key", tls::private_key)?;
        user.client_certificate_data = Some(certificate_data(&chain));
        user.client_key_data = Some(key_data(&key).into());
    }
    loaded.authorization.iter().for_each(|header| authorize(&mut user, header));
    profile.impersonation.iter().for_each(|(name, value)| impersonate(&mut user, name, value));

    let extension = plugin.and_then(|plugin| plugin.cluster.as_ref()?.config.clone());
    let cluster = Cluster {
        server: Some(profile.server.address.to_string()),
        tls_server_name: profile.server.tls_name.clone(),
        certificate_authority_data: match &loaded.roots {
            Roots::Certificates(roots) => Some(certificate_data(roots)),
            Roots::System | Roots::Unchecked => None,
        },
        insecure_skip_tls_verify: (loaded.roots == Roots::Unchecked).then_some(true),
        proxy_url: profile.server.proxy.as_ref().map(proxy_url),
        disable_compression: profile.disable_compression.then_some(true),
        extensions: extension
            .map(|extension| vec![NamedExtension { name: EXEC_EXTENSION.into(), extension }]),
        ..Cluster::default()
    };
    // The cause might quote a credential.
    yaml(&document(cluster, user, namespace)).ok_or_else(|| invalid("it cannot be written as YAML"))
}

fn document(cluster: Cluster, user: AuthInfo, namespace: Option<String>) -> Kubeconfig {
    let name = || NAME.to_owned();
    let context = Context { cluster: name(), user: Some(name()), namespace, ..Context::default() };
    Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        current_context: Some(name()),
        contexts: vec![NamedContext { name: name(), context: Some(context), ..Default::default() }],
        clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        ..Kubeconfig::default()
    }
}

/// kube keeps some fields in hash maps. Sorting the keys gives one connection one text.
fn yaml(kubeconfig: &Kubeconfig) -> Option<String> {
    let mut fields = serde_json::to_value(kubeconfig).ok()?;
    fields.sort_all_objects();
    serde_saphyr::to_string(&fields).ok()
}

fn authorize(user: &mut AuthInfo, header: &HeaderValue) {
    let header = String::from_utf8_lossy(header.as_bytes());
    match header.split_once(' ').unwrap_or_default() {
        ("Basic", pair) => {
            let pair = STANDARD.decode(pair).unwrap_or_default();
            let pair = String::from_utf8_lossy(&pair);
            let (name, password) = pair.split_once(':').unwrap_or_default();
            (user.username, user.password) = (Some(name.into()), Some(password.into()));
        }
        (_, token) => user.token = Some(token.into()),
    }
}

fn impersonate(user: &mut AuthInfo, name: &HeaderName, value: &HeaderValue) {
    let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
    match name.as_str() {
        "impersonate-user" => user.impersonate = Some(value),
        "impersonate-uid" => user.impersonate_uid = Some(value),
        "impersonate-group" => user.impersonate_groups.get_or_insert_default().push(value),
        extra => {
            let key = extra.strip_prefix("impersonate-extra-").unwrap_or(extra);
            let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
            user.impersonate_user_extra.get_or_insert_default().entry(key).or_default().push(value);
        }
    }
}

fn exec_config(plugin: &Exec) -> ExecConfig {
    let variable = |(name, value)| [("name".into(), name), ("value".into(), value)].into();
    ExecConfig {
        api_version: Some(plugin.api_version.clone()),
        command: Some(plugin.command.display().to_string()),
        args: Some(plugin.args.clone()),
        env: Some(plugin.env.iter().cloned().map(variable).collect()),
        provide_cluster_info: plugin.cluster.is_some(),
        interactive_mode: Some(ExecInteractiveMode::Never),
        ..ExecConfig::default()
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
