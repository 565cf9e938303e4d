//! `cluster-manager join` and `leave`, and how they recognise what `join` has made.

mod account;
mod consent;
mod earlier;
mod entry;
pub(crate) mod join;
pub(crate) mod leave;
mod refresh;
mod rights;
mod stored;
mod token;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail, ensure};
use fleetwatch::Connection;
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ObjectMeta};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::Exit,
    hub,
    remote::{self, Kind, Remote},
};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "cluster-manager-join");
const HUB_LABEL: &str = "fleetwatch.dev/hub";
const MEMBER_LABEL: &str = "fleetwatch.dev/member";

/// One name in one hub. Its objects carry both as labels, so several hubs can join one cluster.
struct Membership {
    name: String,
    hub: Remote,
    hub_namespace: String,
    /// The UID of the hub namespace.
    hub_id: String,
}

/// The cluster at the other end.
struct Member {
    connection: Connection,
    remote: Remote,
    /// The UID of `kube-system`, if the credentials may read it.
    id: Option<String>,
}

impl Membership {
    async fn open(name: &str, hub: &hub::Args) -> Result<Self> {
        let (hub_namespace, hub) = (hub.namespace(), Remote::new("hub", &hub.connection().await?));
        let namespace = hub.get::<Namespace>(None, &hub_namespace).await?;
        let hub_id = namespace.and_then(|namespace| namespace.uid()).with_context(|| {
            format!(
                "the hub has no namespace {hub_namespace}; install Fleetwatch there, or check \
                 --hub-context and --hub-namespace"
            )
        })?;
        Ok(Self { name: name.to_owned(), hub, hub_namespace, hub_id })
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let labels = [MANAGED_BY, (HUB_LABEL, &self.hub_id), (MEMBER_LABEL, &self.name)];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn selector(&self) -> String {
        format!("{HUB_LABEL}={},{MEMBER_LABEL}={}", self.hub_id, self.name)
    }

    fn metadata(&self, namespace: Option<&str>, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: namespace.map(str::to_owned),
            labels: Some(self.labels()),
            ..ObjectMeta::default()
        }
    }

    /// Fails if `object` would overwrite something that `join` did not make.
    async fn check_vacancy<K: Kind>(&self, cluster: &Remote, object: &K) -> Result<()> {
        let found = cluster.find(object).await?;
        ensure!(
            found.is_none_or(|found| self.owns(&found)),
            "{} exists, and join did not make it; remove it, or choose another name",
            remote::title_of(object)
        );
        Ok(())
    }

    /// The hub's label is left out, since it changes when a hub is restored from a backup.
    fn owns(&self, object: &impl Kind) -> bool {
        let label = |key| object.labels().get(key).map(String::as_str);
        label(MANAGED_BY.0) == Some(MANAGED_BY.1) && label(MEMBER_LABEL) == Some(&self.name)
    }
}

impl Member {
    async fn open(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let connection = Connection::infer(kubeconfig, context)
            .await
            .context("cannot find the member (see --member-kubeconfig and --member-context)")?;
        let remote = Remote::new("member", &connection);
        let system = remote::unless(403, remote.get::<Namespace>(None, "kube-system").await)?;
        Ok(Self { connection, remote, id: system.flatten().and_then(|system| system.uid()) })
    }
}

/// Each step can be repeated, so a signal may end the work anywhere.
async fn interruptible(
    work: impl Future<Output = Result<()>>,
    shutdown: &CancellationToken,
) -> Result<Exit> {
    match shutdown.run_until_cancelled(Box::pin(work)).await {
        Some(outcome) => outcome.map(|()| Exit::Success),
        None => bail!("interrupted; run the command again to finish"),
    }
}

/// A YAML document for each object.
fn yaml<'a, K: Kind + 'a>(objects: impl IntoIterator<Item = &'a K>) -> Result<String> {
    let document = |object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?));
    objects.into_iter().map(document).collect()
}
