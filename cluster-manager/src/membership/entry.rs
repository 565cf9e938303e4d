//! A member's `MemberCluster` and Secret in the hub.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fleetwatch_gateway::PassThrough;
use fleetwatch_hub::{MemberCluster, MemberClusterSpec, SecretKeyRef};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use super::Membership;
use crate::remote;

/// These are annotations because a `MemberCluster`'s labels are the user's, for selectors.
const HUB_NAMESPACE: &str = "fleetwatch.dev/joined-hub-namespace";
const SERVER: &str = "fleetwatch.dev/joined-server";
const CLUSTER_ID: &str = "fleetwatch.dev/joined-cluster-id";
const ACCOUNT: &str = "fleetwatch.dev/joined-account";

const POLL: Duration = Duration::from_millis(250);

/// What `join` notes on a `MemberCluster`.
pub(super) struct Record {
    /// The address at which `join` reached the member.
    pub(super) server: String,
    pub(super) cluster_id: Option<String>,
    /// The ServiceAccount that was made there, as `NAMESPACE/NAME`.
    pub(super) account: Option<String>,
}

impl Record {
    /// By identity where both are known, and otherwise by address.
    pub(super) fn is_of(&self, member: &super::Member) -> bool {
        match (&self.cluster_id, &member.id) {
            (Some(recorded), Some(id)) => recorded == id,
            _ => member.connection.server() == Some(&self.server),
        }
    }

    fn of(entry: &MemberCluster) -> Option<Self> {
        let note = |key| entry.annotations().get(key).cloned();
        Some(Self { server: note(SERVER)?, cluster_id: note(CLUSTER_ID), account: note(ACCOUNT) })
    }
}

impl Membership {
    /// The `MemberCluster` of this name. It is an error if `join` did not make it.
    pub(super) async fn existing(&self) -> Result<Option<(MemberCluster, Record)>> {
        let Self { name, hub, hub_namespace, .. } = self;
        let Some(entry) = hub.get::<MemberCluster>(None, name).await? else { return Ok(None) };
        let (Some(record), Some(joined)) =
            (Record::of(&entry), entry.annotations().get(HUB_NAMESPACE))
        else {
            bail!(
                "the hub has a MemberCluster {name} that join did not make; to remove it, run: \
                 kubectl delete membercluster {name}"
            );
        };
        ensure!(joined == hub_namespace, "{name} was joined with --hub-namespace {joined}");
        Ok(Some((entry, record)))
    }

    /// Whether `join` made `entry` for this hub namespace.
    pub(super) fn made(&self, entry: &MemberCluster) -> bool {
        entry.annotations().get(HUB_NAMESPACE) == Some(&self.hub_namespace)
    }

    /// The other names under which the hub has the cluster with this identity.
    pub(super) async fn aliases(&self, id: Option<&str>) -> Result<Vec<String>> {
        let all = remote::unless(404, self.hub.list::<MemberCluster>("").await)?.context(
            "the hub does not serve MemberClusters; install Fleetwatch there, or check --hub-context",
        )?;
        let is_same = |entry: &&MemberCluster| {
            let seen = entry.status.as_ref().map(|status| &status.cluster_id);
            let mut known = seen.into_iter().chain(entry.annotations().get(CLUSTER_ID));
            known.any(|known| Some(known.as_str()) == id) && entry.name_any() != self.name
        };
        Ok(all.iter().filter(is_same).map(ResourceExt::name_any).collect())
    }

    pub(super) fn entry(
        &self,
        record: Record,
        labels: BTreeMap<String, String>,
        namespaces: Vec<String>,
        streams: &BTreeSet<PassThrough>,
    ) -> MemberCluster {
        let streams = Vec::from_iter(streams.iter().map(|kind| kind.name())).join(",");
        let mut spec = MemberClusterSpec::new(SecretKeyRef::new(self.secret_name()));
        spec.namespaces = namespaces;
        let mut entry = MemberCluster::new(&self.name, spec);
        let notes = [
            (HUB_NAMESPACE, Some(self.hub_namespace.clone())),
            (SERVER, Some(record.server)),
            (CLUSTER_ID, record.cluster_id),
            (ACCOUNT, record.account),
            (PassThrough::ANNOTATION, Some(streams).filter(|names| !names.is_empty())),
        ];
        let notes = notes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        entry.metadata.annotations = Some(notes.collect());
        entry.metadata.labels = Some(labels).filter(|labels| !labels.is_empty());
        entry
    }

    pub(super) fn secret(&self, kubeconfig: Option<String>) -> Secret {
        let key = SecretKeyRef::DEFAULT_KEY.to_owned();
        Secret {
            metadata: self.metadata(Some(&self.hub_namespace), &self.secret_name()),
            data: kubeconfig.map(|text| [(key, ByteString(text.into_bytes()))].into()),
            ..Secret::default()
        }
    }

    /// A `Ready=False` may be about the credentials that were just replaced, so it ends no wait.
    pub(super) async fn wait_until_ready(&self, patience: Duration) -> Result<()> {
        let Self { name, hub, .. } = self;
        let mut last = None;
        let poll = async {
            loop {
                let entry = hub.get::<MemberCluster>(None, name).await?;
                last = readiness(entry.with_context(|| format!("{name} has been removed"))?);
                if last.as_ref().is_some_and(|ready| ready.status == "True") {
                    return Ok(());
                }
                sleep(POLL).await;
            }
        };
        if let Ok(outcome) = timeout(patience, poll).await {
            return outcome;
        }
        let cause = match last {
            Some(Condition { reason, message, .. }) if reason == "Unreachable" => format!(
                "{reason}: {message}. If the hub reaches it at another address, repeat the first \
                 join with all its arguments and --member-server"
            ),
            Some(Condition { reason, message, .. }) => format!("{reason}: {message}"),
            None => "it has no current status; check that cluster-manager runs in the hub".into(),
        };
        let patience = humantime::format_duration(patience);
        bail!("{name} is joined, but not Ready after {patience}: {cause}")
    }

    pub(super) fn secret_name(&self) -> String {
        format!("member-{}", self.name)
    }
}

/// The streams that a member has opted in to.
pub(super) fn streams(entry: &MemberCluster) -> BTreeSet<PassThrough> {
    let names = entry.annotations().get(PassThrough::ANNOTATION).into_iter();
    names.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect()
}

/// The `Ready` condition, if it is about the present spec.
fn readiness(entry: MemberCluster) -> Option<Condition> {
    let generation = entry.metadata.generation;
    let status = entry.status.filter(|status| status.observed_generation == generation)?;
    status.conditions.into_iter().find(|condition| condition.type_ == "Ready")
}
