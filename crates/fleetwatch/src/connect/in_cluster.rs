//! The cluster that a pod runs in.

use std::{env, fs, path::Path};

use super::{
    Connection,
    address::Address,
    invalid,
    profile::{Authority, Login, Pem, Profile, Server},
};
use crate::Error;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// `None` outside a pod. This blocks.
pub(super) fn connection() -> Option<Result<Connection, Error>> {
    let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (host, port) = (set("KUBERNETES_SERVICE_HOST")?, set("KUBERNETES_SERVICE_PORT")?);
    Some(describe(&host, &port, set("POD_NAMESPACE"), Path::new(SERVICE_ACCOUNT)))
}

fn describe(
    host: &str,
    port: &str,
    namespace: Option<String>,
    account: &Path,
) -> Result<Connection, Error> {
    let url = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let (address, _) = Address::parse(&url)
        .map_err(|fault| invalid(format!("the pod's API server, {url}, {fault}")))?;
    let token = account.join("token");
    if !token.exists() {
        return Err(invalid(format!(
            "there is no kubeconfig, and this pod has no token at {}; set automountServiceAccountToken",
            token.display()
        )));
    }
    let namespace = namespace
        .or_else(|| fs::read_to_string(account.join("namespace")).ok())
        .unwrap_or_default();
    let profile = Profile {
        server: Server { address, tls_name: None, proxy: None },
        authority: Authority::Certificates(Pem::File(account.join("ca.crt"))),
        login: Login { token_file: Some(token), ..Login::default() },
        impersonation: Vec::new(),
        disable_compression: false,
    };
    Ok(Connection::described(profile, "the pod's service account", namespace.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trust;

    #[test]
    fn a_pod_follows_its_service_accounts_files() {
        let account = tempfile::tempdir().unwrap();
        let dir = account.path();
        assert!(
            describe("::1", "443", None, dir)
                .unwrap_err()
                .message()
                .contains("automountServiceAccountToken")
        );

        fs::write(dir.join("token"), "t").unwrap();
        fs::write(dir.join("namespace"), "shop\n").unwrap();
        let pod = describe("::1", "443", None, dir).unwrap();
        let same = serde_json::json!({
            "clusters": [{"name": "c", "cluster": {"server": "https://[::1]:443", "certificate-authority": dir.join("ca.crt")}}],
            "users": [{"name": "u", "user": {"tokenFile": dir.join("token")}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        });
        assert_eq!(
            pod,
            Connection::from_kubeconfig(same.to_string().as_bytes(), None, &Trust::local())
                .unwrap()
        );
        assert_eq!(pod.namespace(), Some("shop"));
    }
}
