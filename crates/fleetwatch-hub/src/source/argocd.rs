//! The `argocd` source.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Error, Member, Object, Watch};
use serde::Deserialize;

use super::{
    Format, Secrets,
    access::{self, Cluster, Exec, User, Variable, invalid},
    foreign_member, labelled_secrets,
    vault::Secret,
};
use crate::Hub;

/// With no credentials, this tells Argo CD to use those of its own pod.
const OWN_CLUSTER: &str = "https://kubernetes.default.svc";

pub(super) struct ArgoCd;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    bearer_token: Option<String>,
    username: Option<String>,
    password: Option<String>,
    proxy_url: Option<String>,
    tls_client_config: Option<Tls>,
    exec_provider_config: Option<ExecProvider>,
    aws_auth_config: Option<AwsAuth>,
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AwsAuth {
    cluster_name: Option<String>,
    /// Go ignores the case of keys, so both spellings are in use.
    #[serde(rename = "roleARN", alias = "roleArn")]
    role_arn: Option<String>,
    profile: Option<String>,
}

impl Format for ArgoCd {
    fn entries(&self, hub: &Hub) -> Watch {
        labelled_secrets(hub, "argocd.argoproj.io/secret-type=cluster")
    }

    fn secret_namespaces(&self, _: &Hub) -> BTreeSet<String> {
        BTreeSet::new()
    }

    fn member(&self, entry: &Object, _: &Secrets<'_>, hub: &Hub) -> Result<Member, Error> {
        let secret = Secret::decode(entry)?;
        let text = |key| {
            String::from_utf8_lossy(secret.require(key).unwrap_or_default()).trim().to_owned()
        };
        let name = Some(text("name")).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| entry.name().to_owned());
        let server = text("server").trim_end_matches('/').to_owned();
        let access = Config::parse(&text("config")).map(|config| config.into_access(&server));
        if server == OWN_CLUSTER && access.as_ref().is_ok_and(|(_, user)| is_anonymous(user)) {
            return Err(invalid(
                "it stands for Argo CD's own cluster, and has no credentials; \
                 join that cluster with a MemberCluster instead",
            ));
        }
        let connection =
            access.and_then(|(cluster, user)| access::connection(&name, cluster, user, hub));
        let namespaces = text("namespaces");
        let namespaces =
            namespaces.split(',').map(str::trim).filter(|namespace| !namespace.is_empty());
        Ok(foreign_member(entry, &name, connection).namespaces(namespaces))
    }
}

fn is_anonymous(user: &User) -> bool {
    let secrets = [&user.token, &user.password, &user.client_key_data];
    user.exec.is_none() && secrets.iter().all(|secret| secret.as_deref().is_none_or(str::is_empty))
}

impl Config {
    fn parse(json: &str) -> Result<Self, Error> {
        if json.is_empty() {
            return Ok(Self::default());
        }
        // serde's own message could quote a token.
        serde_json::from_str(json).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            invalid(format!(
                "the Secret's key \"config\" is malformed at line {line}, column {column}"
            ))
        })
    }

    fn into_access(self, server: &str) -> (Cluster, User) {
        let tls = self.tls_client_config.unwrap_or_default();
        let cluster = Cluster {
            server: Some(server.to_owned()),
            tls_server_name: tls.server_name,
            insecure_skip_tls_verify: tls.insecure,
            certificate_authority_data: tls.ca_data,
            proxy_url: self.proxy_url,
            extensions: None,
        };
        let user = User {
            client_certificate_data: tls.cert_data,
            client_key_data: tls.key_data,
            ..User::default()
        };
        // This is the order in which Argo CD prefers them.
        let user = match (self.aws_auth_config, self.exec_provider_config) {
            (Some(aws), _) => User { exec: Some(aws.into()), ..user },
            (None, Some(provider)) => User { exec: Some(provider.into()), ..user },
            (None, None) => User {
                token: self.bearer_token,
                username: self.username,
                password: self.password,
                ..user
            },
        };
        (cluster, user)
    }
}

impl From<ExecProvider> for Exec {
    fn from(provider: ExecProvider) -> Self {
        let variables =
            provider.env.into_iter().flatten().map(|(name, value)| Variable { name, value });
        Self {
            api_version: provider.api_version,
            command: provider.command.unwrap_or_default(),
            args: provider.args,
            env: Some(variables.collect()),
            install_hint: provider.install_hint,
            provide_cluster_info: None,
        }
    }
}

/// The command that Argo CD itself runs for it.
impl From<AwsAuth> for Exec {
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
            command: "argocd-k8s-auth".into(),
            args: Some(args),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(config: &str) -> User {
        Config::parse(config).unwrap().into_access("").1
    }

    #[test]
    fn an_entry_without_credentials_is_told_from_one_with() {
        assert!(is_anonymous(&user("")));
        assert!(is_anonymous(&user(
            r#"{"bearerToken": "", "tlsClientConfig": {"insecure": false}}"#
        )));
        assert!(!is_anonymous(&user(r#"{"bearerToken": "t"}"#)));
    }

    #[test]
    fn aws_settings_become_arguments_and_outrank_a_token() {
        let user = user(
            r#"{"bearerToken": "t", "awsAuthConfig": {"clusterName": "c", "roleARN": "r", "profile": ""}}"#,
        );
        assert_eq!(
            user.exec.unwrap().args.unwrap(),
            ["aws", "--cluster-name", "c", "--role-arn", "r"]
        );
        assert_eq!(user.token, None);
    }
}
