//! The kubeconfig that `--write-kubeconfig` keeps.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{AuthInfo, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use secrecy::{ExposeSecret, SecretString};

use super::private_file::{self, Found};

/// A file is ours if this is its only user. A comment would not do: `kubectl config` drops them.
const USER: &str = "fleetwatch-gateway";
/// The name of each cluster and context, and the path of its view.
const VIEWS: [(&str, &str); 3] =
    [("fleet", ""), ("fleet-qualified", "/qualified"), ("fleet-partitioned", "/partitioned")];
const TOKEN_BYTES: usize = 32;

pub(super) struct KubeconfigFile {
    path: PathBuf,
    url: String,
    token: SecretString,
}

impl KubeconfigFile {
    /// Takes over the token that the file has, or makes one. It writes nothing.
    pub(super) fn open(path: &Path, url: &str) -> Result<Self> {
        let kept = read(path)?.and_then(|(config, is_private)| {
            let token = config.auth_infos.into_iter().next()?.auth_info?.token?;
            if !is_private {
                let file = path.display();
                tracing::warn!(%file, "other users could read the token, so there is a new one");
            }
            (is_private && token.expose_secret().len() >= 2 * TOKEN_BYTES).then_some(token)
        });
        Ok(Self { path: path.into(), url: url.into(), token: kept.map_or_else(new_token, Ok)? })
    }

    pub(super) fn token(&self) -> &str {
        self.token.expose_secret()
    }

    /// Sets the address, the CA and the token. What `kubectl config` did to the contexts stays.
    pub(super) fn write(&self, ca: &str) -> Result<()> {
        // Others may have planted a proxy, or a plugin, in a file that was not private.
        let kept = read(&self.path)?.filter(|(_, is_private)| *is_private);
        let mut config = kept.map(|(config, _)| config).unwrap_or_default();
        (config.api_version, config.kind) = (Some("v1".into()), Some("Config".into()));
        config.current_context.get_or_insert_with(|| VIEWS[0].0.into());
        let auth_info = Some(AuthInfo { token: Some(self.token.clone()), ..Default::default() });
        config.auth_infos =
            vec![NamedAuthInfo { name: USER.into(), auth_info, ..Default::default() }];

        let mut old = std::mem::take(&mut config.clusters);
        for (name, path) in VIEWS {
            let own = old.iter_mut().find(|cluster| cluster.name == name);
            let mut cluster = own.and_then(|own| own.cluster.take()).unwrap_or_default();
            cluster.server = Some(format!("{}{path}", self.url));
            cluster.certificate_authority = None;
            cluster.certificate_authority_data = Some(STANDARD.encode(ca));
            let cluster = Some(cluster);
            config.clusters.push(NamedCluster { name: name.into(), cluster, ..Default::default() });

            if !config.contexts.iter().any(|context| context.name == name) {
                let user = Some(USER.into());
                let context = Some(Context { cluster: name.into(), user, ..Default::default() });
                config.contexts.push(NamedContext {
                    name: name.into(),
                    context,
                    ..Default::default()
                });
            }
        }
        private_file::write(&self.path, &serde_saphyr::to_string(&config)?)
    }
}

/// What the file holds, and whether it is private. One that is not wholly ours is an error.
fn read(path: &Path) -> Result<Option<(Kubeconfig, bool)>> {
    let Some(Found { text, is_private }) = private_file::read(path)? else { return Ok(None) };
    let is_view = |name: &str| VIEWS.iter().any(|(view, _)| *view == name);
    let is_ours = |config: &Kubeconfig| {
        let mut contexts = config.contexts.iter().filter_map(|named| named.context.as_ref());
        config.auth_infos.iter().map(|user| &user.name).eq([USER])
            && config.clusters.iter().all(|cluster| is_view(&cluster.name))
            && contexts.all(|context| is_view(&context.cluster))
    };
    // The parser's own errors quote the file.
    let config = Kubeconfig::from_yaml(&text).ok().filter(is_ours).with_context(|| {
        format!(
            "{} holds something that cluster-manager did not write, and is left as it is; \
             choose another --write-kubeconfig",
            path.display()
        )
    })?;
    Ok(Some((config, is_private)))
}

fn new_token() -> Result<SecretString> {
    let mut bytes = [0; TOKEN_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into())
}
