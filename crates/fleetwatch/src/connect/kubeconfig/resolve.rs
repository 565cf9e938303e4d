//! From a context to a connection: kubectl's checks, and its rules for which field wins.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue};
use kube::config::{
    AuthInfo, AuthProviderConfig, Cluster, Context, ExecConfig, ExecInteractiveMode,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

use super::{EXEC_EXTENSION, Entries, Entry, Kubeconfig, sample};
use crate::{
    Connection, Error, Trust,
    connect::{
        address::{Address, Password},
        invalid,
        profile::{
            Authority, ClientCertificate, Exec, ExecCluster, Login, Oidc, Pem, Profile, Provider,
            Server, bearer,
        },
        proxy::Proxy,
        tls,
    },
};

const EXEC_VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];
const NOT_IN_HEADER_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What is wrong, beginning with the field.
type Fault = String;

/// As in Go, a field that is not set is the same as an empty one.
fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn secret(field: &Option<SecretString>) -> &str {
    field.as_ref().map_or("", ExposeSecret::expose_secret)
}

fn setting<'a>(settings: &'a HashMap<String, String>, key: &str) -> &'a str {
    settings.get(key).map_or("", String::as_str)
}

impl Kubeconfig {
    /// Follows one context to its cluster and its user. Does no I/O.
    pub(crate) fn connection(&self, context: &str, trust: &Trust) -> Result<Connection, Error> {
        let origin = self.origin(context);
        let (profile, namespace) =
            self.resolve(context, trust).map_err(|fault| invalid(fault).during(&origin))?;
        Ok(Connection::described(profile, &origin, namespace))
    }

    fn resolve(&self, name: &str, trust: &Trust) -> Result<(Profile, &str), Fault> {
        let entry = self.contexts.get(name).ok_or("it is not defined")?;
        let context = entry.value.as_ref()?;
        if name.is_empty() {
            return Err("name is not set".to_owned());
        }
        if context.cluster.is_empty() && !self.clusters.contains_key("") {
            return Err("cluster is not set".to_owned());
        }
        let cluster = Part::find(&self.clusters, "cluster", &context.cluster, entry, trust)?;
        let (server, password) = cluster.server().map_err(|fault| cluster.locate_fault(fault))?;
        let authority = cluster.authority(&server).map_err(|fault| cluster.locate_fault(fault))?;
        let mut profile = Profile {
            server,
            authority,
            login: Login::default(),
            impersonation: Vec::new(),
            disable_compression: cluster.value.disable_compression.unwrap_or_default(),
        };

        let user = text(&context.user);
        let is_anonymous = user.is_empty() || !profile.server.address.is_tls();
        if self.users.contains_key(user) || !is_anonymous {
            let user = Part::find(&self.users, "user", user, entry, trust)?;
            profile.impersonation =
                user.impersonation().map_err(|fault| user.locate_fault(fault))?;
            let login =
                user.login(cluster.value, &profile).map_err(|fault| user.locate_fault(fault))?;
            // Like kubectl, never send a user's credentials in the clear.
            if profile.server.address.is_tls() {
                profile.login = login;
            }
        }
        if profile.login.authorization.is_none() {
            profile.login.authorization = password.as_ref().map(Password::header);
        }
        Ok((profile, text(&context.namespace)))
    }
}

/// The cluster or the user of a context.
struct Part<'a, T> {
    label: String,
    entry: &'a Entry<T>,
    value: &'a T,
    trust: &'a Trust,
}

impl<'a, T> Part<'a, T> {
    fn find(
        entries: &'a Entries<T>,
        kind: &str,
        name: &str,
        context: &Entry<Context>,
        trust: &'a Trust,
    ) -> Result<Self, Fault> {
        let entry = entries.get(name).ok_or_else(|| match entries.len() {
            0 => format!("{kind} {name:?} is not defined"),
            _ => format!(
                "{kind} {name:?} is not defined; there are {}",
                sample(entries.keys().map(String::as_str))
            ),
        })?;
        let label = match &entry.file {
            Some(file) if entry.file != context.file => {
                format!("{kind} {name:?} of {}", file.display())
            }
            _ => format!("{kind} {name:?}"),
        };
        let value = entry.value.as_ref().map_err(|fault| format!("{label}: {fault}"))?;
        Ok(Self { label, entry, value, trust })
    }

    fn locate_fault(&self, fault: Fault) -> Fault {
        format!("{}: {fault}", self.label)
    }

    /// Turns a field into a path. Every path goes through here, so that each is checked against the
    /// kubeconfig's trust.
    fn file(&self, field: &str, path: &str, instead: &str) -> Result<Option<PathBuf>, Fault> {
        match path {
            "" => Ok(None),
            _ if self.trust.is_local() => Ok(Some(self.entry.locate(path))),
            _ => Err(format!(
                "{field} names a local file, which an untrusted kubeconfig may not do; use {instead}"
            )),
        }
    }

    /// Reads a pair of fields such as `client-key` and `client-key-data`.
    fn pem<P>(
        &self,
        field: &str,
        path: &str,
        data: &str,
        check: fn(&[u8]) -> Result<P, &'static str>,
    ) -> Result<Option<Pem>, Fault> {
        let data: String = data.split_ascii_whitespace().collect();
        match self.file(field, path, &format!("{field}-data"))? {
            Some(_) if !data.is_empty() => {
                Err(format!("{field} and {field}-data are both set; remove one"))
            }
            Some(file) => Ok(Some(Pem::File(file))),
            None if data.is_empty() => Ok(None),
            None => {
                let bytes =
                    STANDARD.decode(data).map_err(|_| format!("{field}-data is not base64"))?;
                check(&bytes).map_err(|fault| format!("{field}-data {fault}"))?;
                Ok(Some(Pem::Inline(bytes.into())))
            }
        }
    }
}

impl Part<'_, Cluster> {
    fn server(&self) -> Result<(Server, Option<Password>), Fault> {
        let Cluster { server, tls_server_name, proxy_url, .. } = self.value;
        let (server, proxy_url) = (text(server), text(proxy_url));
        if server.is_empty() {
            return Err("server is not set".to_owned());
        }
        let (address, password) =
            Address::parse(server).map_err(|fault| format!("server {fault}"))?;
        if !matches!(address.scheme(), "http" | "https") {
            return Err("server must begin with https:// or http://".to_owned());
        }
        let proxy = (!proxy_url.is_empty()).then(|| Proxy::parse(proxy_url)).transpose();
        let proxy = proxy.map_err(|fault| format!("proxy-url {fault}"))?;
        let tls_name = tls_server_name.clone().filter(|name| !name.is_empty());
        Ok((Server { address, tls_name, proxy }, password))
    }

    fn authority(&self, server: &Server) -> Result<Authority, Fault> {
        let Cluster { certificate_authority: file, certificate_authority_data: data, .. } =
            self.value;
        let pem = self.pem("certificate-authority", text(file), text(data), tls::certificates)?;
        match (pem, self.value.insecure_skip_tls_verify.unwrap_or_default()) {
            (Some(_), true) if server.address.is_tls() => {
                Err("insecure-skip-tls-verify and a certificate-authority are both set; remove one"
                    .to_owned())
            }
            (Some(pem), _) => Ok(Authority::Certificates(pem)),
            (None, true) => Ok(Authority::Nobody),
            (None, false) => Ok(Authority::System),
        }
    }
}

impl Part<'_, AuthInfo> {
    fn login(&self, cluster: &Cluster, profile: &Profile) -> Result<Login, Fault> {
        let user = self.value;
        let token_file = self.file("tokenFile", text(&user.token_file), "token")?;
        let (token, username, password) =
            (secret(&user.token), text(&user.username), secret(&user.password));
        let has_password = !username.is_empty() || !password.is_empty();
        let authorization = match (!token.trim().is_empty(), has_password) {
            (has_token, true) if has_token || token_file.is_some() => {
                return Err(
                    "a token and a username or password are both set; remove one".to_owned()
                );
            }
            (true, _) => Some(bearer(token).map_err(|fault| format!("token {fault}"))?),
            (false, _) if username.is_empty() => None,
            (false, _) => {
                Some(Password { user: username.into(), password: password.into() }.header())
            }
        };
        let certificate = self.certificate()?;

        let has_header = authorization.is_some() || token_file.is_some();
        let provider = match (&user.exec, &user.auth_provider) {
            (Some(_), Some(_)) => {
                return Err("exec and auth-provider are both set; remove one".to_owned());
            }
            (Some(exec), None) => {
                let plugin = self.exec(exec, cluster, profile)?;
                // kubectl does not run a plugin for a user who has other credentials.
                (!has_header && certificate.is_none()).then_some(Provider::Exec(plugin))
            }
            (None, Some(provider)) => {
                Some(Provider::Oidc(self.oidc(provider)?)).filter(|_| !has_header)
            }
            (None, None) => None,
        };
        Ok(Login { authorization, token_file, certificate, provider: provider.map(Arc::new) })
    }

    fn certificate(&self) -> Result<Option<ClientCertificate>, Fault> {
        let user = self.value;
        let (file, data) = (text(&user.client_certificate), text(&user.client_certificate_data));
        let (key_file, key_data) = (text(&user.client_key), secret(&user.client_key_data));
        let Some(chain) = self.pem("client-certificate", file, data, tls::certificates)? else {
            // kubectl ignores a key that has no certificate.
            return self.file("client-key", key_file, "client-key-data").map(|_| None);
        };
        let key = self.pem("client-key", key_file, key_data, tls::private_key)?;
        Ok(Some(ClientCertificate {
            chain,
            key: key.ok_or("client-certificate needs a client-key")?,
        }))
    }

    fn exec(&self, exec: &ExecConfig, cluster: &Cluster, profile: &Profile) -> Result<Exec, Fault> {
        let command = text(&exec.command);
        if command.is_empty() {
            return Err("exec.command is not set".to_owned());
        }
        // A bare name is looked up on PATH.
        let is_path = command.contains(std::path::is_separator);
        let extension =
            cluster.extensions.iter().flatten().find(|extension| extension.name == EXEC_EXTENSION);
        let variable = |item| (setting(item, "name").into(), setting(item, "value").into());
        let plugin = Exec {
            command: if is_path { self.entry.locate(command) } else { command.into() },
            args: exec.args.clone().unwrap_or_default(),
            env: exec.env.iter().flatten().map(variable).collect(),
            api_version: text(&exec.api_version).into(),
            install_hint: text(&exec.install_hint).into(),
            cluster: exec.provide_cluster_info.then(|| ExecCluster {
                server: text(&cluster.server).into(),
                tls_server_name: text(&cluster.tls_server_name).into(),
                authority: profile.authority.clone(),
                proxy_url: text(&cluster.proxy_url).into(),
                disable_compression: cluster.disable_compression.unwrap_or_default(),
                config: extension.map(|extension| extension.extension.clone()),
            }),
        };
        self.trust.admit(&plugin, profile)?;
        if !EXEC_VERSIONS.contains(&plugin.api_version.as_str()) {
            return Err(format!("exec.apiVersion must be {}", EXEC_VERSIONS.join(" or ")));
        }
        if plugin.env.iter().any(|(name, _)| name.is_empty() || name.contains('=')) {
            return Err("exec.env has a variable without a valid name".to_owned());
        }
        if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err(
                "exec.interactiveMode is Always, but plugins cannot prompt here; use IfAvailable"
                    .to_owned(),
            );
        }
        Ok(plugin)
    }

    fn oidc(&self, provider: &AuthProviderConfig) -> Result<Oidc, Fault> {
        if !self.trust.is_local() {
            return Err("auth-provider is not allowed in an untrusted kubeconfig; use a token or a certificate".to_owned());
        }
        let replaced_by = |plugin| {
            format!(
                "auth-provider {} is gone from kubectl; use the exec plugin {plugin}",
                provider.name
            )
        };
        match provider.name.as_str() {
            "oidc" => {}
            "gcp" => return Err(replaced_by("gke-gcloud-auth-plugin")),
            "azure" => return Err(replaced_by("kubelogin")),
            other => {
                return Err(format!("auth-provider {other:?} is unknown; only oidc is supported"));
            }
        }
        let config = |key| setting(&provider.config, key);
        if config("client-id").is_empty() {
            return Err("auth-provider.config.client-id is not set".to_owned());
        }
        let (issuer, _) = Address::parse(config("idp-issuer-url"))
            .map_err(|fault| format!("auth-provider.config.idp-issuer-url {fault}"))?;
        // A bare host would be taken for plain HTTP, and be sent the refresh token in the clear.
        if !config("idp-issuer-url").contains("://") || !matches!(issuer.scheme(), "http" | "https")
        {
            return Err("auth-provider.config.idp-issuer-url must begin with https://".to_owned());
        }
        // Here kubectl lets the data win, and takes the path from the working directory.
        let data = config("idp-certificate-authority-data");
        let inline = self.pem(
            "auth-provider.config.idp-certificate-authority",
            "",
            data,
            tls::certificates,
        )?;
        let file = Some(config("idp-certificate-authority")).filter(|file| !file.is_empty());
        Ok(Oidc {
            issuer,
            authority: inline
                .or(file.map(|file| Pem::File(file.into())))
                .map_or(Authority::System, Authority::Certificates),
            client_id: config("client-id").into(),
            client_secret: config("client-secret").into(),
            id_token: config("id-token").into(),
            refresh_token: config("refresh-token").into(),
        })
    }

    fn impersonation(&self) -> Result<Vec<(HeaderName, HeaderValue)>, Fault> {
        let user = self.value;
        let mut headers = Vec::new();
        let mut add = |field: &str, name: &str, value: &str| {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
            headers.push(
                header.ok_or_else(|| format!("{field} has a line break or a control character"))?,
            );
            Ok::<_, Fault>(())
        };
        for (field, name, value) in [
            ("as", "impersonate-user", text(&user.impersonate)),
            ("as-uid", "impersonate-uid", text(&user.impersonate_uid)),
        ] {
            if !value.is_empty() {
                add(field, name, value)?;
            }
        }
        for group in user.impersonate_groups.iter().flatten() {
            add("as-groups", "impersonate-group", group)?;
        }
        // The keys are sorted, so that two readings of one file give equal connections.
        for (key, values) in BTreeMap::from_iter(user.impersonate_user_extra.iter().flatten()) {
            let name =
                format!("impersonate-extra-{}", utf8_percent_encode(key, NOT_IN_HEADER_NAMES));
            for value in values {
                add("as-user-extra", &name, value)?;
            }
        }
        if text(&user.impersonate).is_empty() && !headers.is_empty() {
            return Err(
                "as-uid, as-groups and as-user-extra need `as`, the user to impersonate".to_owned()
            );
        }
        Ok(headers)
    }
}
