//! The kubeconfig that `--write-kubeconfig` keeps.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use fleetwatch::ClusterRegistry;
use futures::StreamExt;
use kube::config::AuthInfo;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::{task::spawn_blocking, time::sleep};

use crate::kubeconfig::{self, Settings};

const USER: &str = "fleetwatch-gateway";
const TOKEN_BYTES: usize = 32;

/// Members that come and go within this time cost one write.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct KubeconfigFile {
    path: PathBuf,
    token: SecretString,
    settings: Mutex<Settings>,
}

impl KubeconfigFile {
    /// Takes over the token that the file has, or makes one. It writes nothing.
    pub(super) fn open(path: &Path, url: &str, registry: &ClusterRegistry) -> Result<Arc<Self>> {
        let found = kubeconfig::read(path, USER).context("cannot use --write-kubeconfig")?;
        let kept = found.and_then(|(config, is_private)| {
            let token = config.auth_infos.into_iter().next()?.auth_info?.token?;
            if !is_private {
                let file = path.display();
                tracing::warn!(%file, "other users could read the token, so there is a new one");
            }
            (is_private && token.expose_secret().len() >= 2 * TOKEN_BYTES).then_some(token)
        });
        let token = kept.map_or_else(new_token, Ok)?;
        let settings = Settings {
            url: url.to_owned(),
            user: USER,
            credentials: AuthInfo { token: Some(token.clone()), ..AuthInfo::default() },
            members: members(registry),
            ..Settings::default()
        };
        Ok(Arc::new(Self { path: path.into(), token, settings: settings.into() }))
    }

    pub(super) fn token(&self) -> &str {
        self.token.expose_secret()
    }

    /// Writes it with this CA.
    pub(super) fn write(&self, ca: &str) -> Result<()> {
        let mut settings = self.settings.lock();
        settings.ca = Some(ca.to_owned());
        settings.write(&self.path)
    }

    /// Writes it again whenever members have come or gone.
    pub(super) async fn follow(self: Arc<Self>, registry: &ClusterRegistry) {
        let mut changes = registry.changes();
        while changes.next().await.is_some() {
            let (file, now) = (Arc::clone(&self), members(registry));
            let written = spawn_blocking(move || {
                let mut settings = file.settings.lock();
                let is_new = std::mem::replace(&mut settings.members, now) != settings.members;
                if is_new { settings.write(&file.path) } else { Ok(()) }
            });
            if let Ok(Err(error)) = written.await {
                let error = format!("{error:#}");
                tracing::warn!(error, "the kubeconfig lacks the contexts of new members");
            }
            sleep(PAUSE).await;
        }
    }
}

fn members(registry: &ClusterRegistry) -> Option<Vec<String>> {
    let is_known = registry.is_loaded() && !registry.is_stopped();
    is_known.then(|| registry.members().iter().map(|member| member.name().to_owned()).collect())
}

fn new_token() -> Result<SecretString> {
    let mut bytes = [0; TOKEN_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into())
}
