//! The `argocd` source.

use std::collections::BTreeMap;

use fleetwatch::{Error, Member, Object, Watch};
use kube::config::{AuthInfo, Cluster, ExecConfig, NamedExtension};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Format, HubSettings, Secrets,
    access::{self, invalid},
    any_case::AnyCase,
    foreign_member, labelled_secrets, marker,
    secret_cache::{Secret, SecretScope},
};

/// For this server Argo CD takes the CA, and by default the token, from its own pod.
const OWN_CLUSTER: &str = "https://kubernetes.default.svc";

/// Where a kubeconfig keeps what a plugin is told about the cluster.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub(super) struct ArgoCd;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    bearer_token: Option<String>,
    username: Option<String>,
    password: Option<String>,
    proxy_url: Option<String>,
    tls_client_config: Option<AnyCase<Tls>>,
    exec_provider_config: Option<AnyCase<ExecProvider>>,
    aws_auth_config: Option<AnyCase<AwsAuth>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tls {
    insecure: Option<bool>,
    server_name: Option<String>,
    ca_data: Option<String>,
    cert_data: Option<String>,
    key_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecProvider {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    api_version: Option<String>,
    install_hint: Option<String>,
    provide_cluster_info: Option<bool>,
    /// Its shape is known only to the plugin.
    config: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AwsAuth {
    cluster_name: Option<String>,
    role_arn: Option<String>,
    profile: Option<String>,
}

impl Format for ArgoCd {
    fn entries(&self, hub: &HubSettings) -> Watch {
        labelled_secrets(hub, marker("argocd.argoproj.io/secret-type=cluster"))
    }

    fn secret_scope(&self, _: &HubSettings) -> SecretScope {
        SecretScope::None
    }

    fn member(&self, entry: &Object, _: &Secrets<'_>, hub: &HubSettings) -> Result<Member, Error> {
        let secret = Secret::decode(entry)?;
        let text = |key| {
            String::from_utf8_lossy(secret.require(key).unwrap_or_default()).trim().to_owned()
        };
        let name = Some(text("name")).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| entry.name().to_owned());
        let server = text("server").trim_end_matches('/').to_owned();
        let config = Config::parse(&text("config"));
        if server == OWN_CLUSTER && config.as_ref().is_ok_and(Config::needs_a_pod) {
            return Err(invalid(
                "it stands for Argo CD's own cluster, and lacks the credentials or the CA; \
                 join that cluster with a MemberCluster instead",
            ));
        }
        let access = config.map(|config| config.into_access(&server));
        let connection =
            access.and_then(|(cluster, user)| access::connection(&name, cluster, user, hub));
        let namespaces = text("namespaces");
        let namespaces =
            namespaces.split(',').map(str::trim).filter(|namespace| !namespace.is_empty());
        Ok(foreign_member(entry, &name, connection).namespaces(namespaces))
    }
}

impl Config {
    fn parse(json: &str) -> Result<Self, Error> {
        if json.is_empty() {
            return Ok(Self::default());
        }
        // serde's own message could quote a token.
        serde_json::from_str::<AnyCase<Self>>(json).map(|config| config.0).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            invalid(match error.is_data() {
                true => "the Secret's key \"config\" has a value of the wrong type".to_owned(),
                false => format!(
                    "the Secret's key \"config\" is malformed at line {line}, column {column}"
                ),
            })
        })
    }

    /// Whether the credentials or the CA are left to the pod that connects.
    fn needs_a_pod(&self) -> bool {
        let Some(AnyCase(tls)) = &self.tls_client_config else { return true };
        let is_unset = |value: &Option<String>| value.as_deref().is_none_or(str::is_empty);
        let has_plugin = self.aws_auth_config.is_some() || self.exec_provider_config.is_some();
        let secrets = [&self.bearer_token, &self.password, &tls.key_data];
        (!has_plugin && secrets.into_iter().all(is_unset))
            || (tls.insecure != Some(true) && is_unset(&tls.ca_data))
    }

    fn into_access(self, server: &str) -> (Cluster, AuthInfo) {
        let AnyCase(tls) = self.tls_client_config.unwrap_or_default();
        let for_plugin = self.exec_provider_config.as_ref().and_then(|own| own.0.config.clone());
        let extension = |extension| NamedExtension { name: EXEC_EXTENSION.to_owned(), extension };
        let cluster = Cluster {
            server: Some(server.to_owned()),
            tls_server_name: tls.server_name,
            insecure_skip_tls_verify: tls.insecure,
            certificate_authority_data: tls.ca_data,
            proxy_url: self.proxy_url,
            extensions: for_plugin.map(|config| vec![extension(config)]),
            ..Cluster::default()
        };
        let user = AuthInfo {
            client_certificate_data: tls.cert_data,
            client_key_data: tls.key_data.map(Into::into),
            ..AuthInfo::default()
        };
        // This is the order in which Argo CD prefers them.
        let user = match (self.aws_auth_config, self.exec_provider_config) {
            (Some(AnyCase(aws)), _) => AuthInfo { exec: Some(aws.into()), ..user },
            (None, Some(AnyCase(provider))) => AuthInfo { exec: Some(provider.into()), ..user },
            (None, None) => AuthInfo {
                token: self.bearer_token.map(Into::into),
                username: self.username,
                password: self.password.map(Into::into),
                ..user
            },
        };
        (cluster, user)
    }
}

impl From<ExecProvider> for ExecConfig {
    fn from(provider: ExecProvider) -> Self {
        Self {
            api_version: provider.api_version,
            command: provider.command,
            args: provider.args,
            env: Some(provider.env.into_iter().flatten().map(access::variable).collect()),
            install_hint: provider.install_hint,
            provide_cluster_info: provider.provide_cluster_info.unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// The command that Argo CD itself runs for it.
impl From<AwsAuth> for ExecConfig {
    fn from(aws: AwsAuth) -> Self {
        let mut args =
            vec!["aws".into(), "--cluster-name".into(), aws.cluster_name.unwrap_or_default()];
        for (flag, value) in [("--role-arn", aws.role_arn), ("--profile", aws.profile)] {
            args.extend(
                value.filter(|value| !value.is_empty()).into_iter().flat_map(|v| [flag.into(), v]),
            );
        }
        Self {
            api_version: Some("client.authentication.k8s.io/v1beta1".into()),
            command: Some("argocd-k8s-auth".into()),
            args: Some(args),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(config: &str) -> (Cluster, AuthInfo) {
        Config::parse(config).unwrap().into_access("")
    }

    #[test]
    fn an_entry_stands_alone_only_with_credentials_and_a_way_to_trust_the_server() {
        for (config, stands_alone) in [
            ("", false),
            (r#"{"bearerToken": "", "tlsClientConfig": {"caData": "c"}}"#, false),
            (r#"{"bearerToken": "t", "tlsClientConfig": {"insecure": false}}"#, false),
            (r#"{"bearerToken": "t", "tlsClientConfig": {"insecure": true}}"#, true),
            (r#"{"bearerToken": "t", "tlsClientConfig": {"caData": "c"}}"#, true),
        ] {
            assert_eq!(!Config::parse(config).unwrap().needs_a_pod(), stands_alone, "{config}");
        }
    }

    #[test]
    fn keys_are_read_in_any_letter_case_but_variables_keep_theirs() {
        let (cluster, user) = access(
            r#"{"proxyURL": "p", "TLSClientConfig": {"CAData": "c"},
                "execproviderconfig": {"Env": {"Command": "v"}}}"#,
        );
        assert_eq!(cluster.proxy_url.as_deref(), Some("p"));
        assert_eq!(cluster.certificate_authority_data.as_deref(), Some("c"));
        assert_eq!(user.exec.unwrap().env.unwrap()[0]["name"], "Command");
    }

    #[test]
    fn aws_settings_become_arguments_and_outrank_a_token() {
        let (_, user) = access(
            r#"{"bearerToken": "t", "awsAuthConfig": {"clusterName": "c", "roleARN": "r", "profile": ""}}"#,
        );
        assert_eq!(
            user.exec.unwrap().args.unwrap(),
            ["aws", "--cluster-name", "c", "--role-arn", "r"]
        );
        assert!(user.token.is_none());
    }
}
