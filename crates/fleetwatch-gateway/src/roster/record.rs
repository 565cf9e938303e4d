//! One member, in the shape of a hub's MemberCluster but without its `spec`.

use fleetwatch::{CacheState, CacheStatus, Discovery, InformerManager, Reason};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use crate::{
    members::{CLUSTER_LABEL, Labels},
    version::Version,
};

pub(crate) const GROUP: &str = "fleetwatch.dev";
pub(crate) const VERSION: &str = "v1alpha1";
pub(crate) const API_VERSION: &str = "fleetwatch.dev/v1alpha1";
pub(crate) const KIND: &str = "MemberCluster";
pub(crate) const PLURAL: &str = "memberclusters";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    kind: &'static str,
    api_version: &'static str,
    pub(crate) metadata: ObjectMeta,
    status: Status,
    /// The member's own. Those in the metadata also have the cluster label.
    #[serde(skip)]
    pub(crate) labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes_version: Option<String>,
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    cluster_id: Option<String>,
    conditions: [Condition; 2],
}

/// Why a condition does not hold: a reason, and a message.
type Cause = (String, String);

/// How a member fares, as the replica that holds it sees that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    kubernetes_version: Option<String>,
    cluster_id: Option<String>,
    not_ready: Option<Cause>,
    not_synced: Option<Cause>,
}

impl Summary {
    pub(crate) fn of(member: &InformerManager) -> Self {
        let (health, discovery) = (member.health(), member.discovery());
        let not_ready = (!health.is_ready()).then(|| match health.error() {
            Some(error) => (error.reason().to_string(), error.to_string()),
            None => ("Connecting".to_owned(), "the member has not answered yet".to_owned()),
        });
        Self {
            kubernetes_version: discovery
                .as_ref()
                .and_then(Discovery::kubernetes_version)
                .map(str::to_owned),
            cluster_id: health.cluster_id().map(str::to_owned),
            not_synced: not_ready.clone().or_else(|| not_synced(member.report().caches())),
            not_ready,
        }
    }

    pub(crate) fn unheld() -> Self {
        let cause = Some((
            Reason::NotOwned.to_string(),
            "no answering replica holds the member".to_owned(),
        ));
        Self {
            kubernetes_version: None,
            cluster_id: None,
            not_ready: cause.clone(),
            not_synced: cause,
        }
    }
}

impl Record {
    /// What a field selector can name.
    pub(crate) const FIELDS: [&str; 7] = [
        "metadata.name",
        "status.kubernetesVersion",
        "NAME",
        "READY",
        "SYNCED",
        "REASON",
        "VERSION",
    ];

    /// The member as it is now. Its times and its version stay those of `old` where they can.
    pub(super) fn of(member: &InformerManager, summary: Summary, old: Option<&Self>) -> Self {
        let now = Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
        let mut metadata = old.map(|old| old.metadata.clone()).unwrap_or_else(|| ObjectMeta {
            name: Some(member.name().to_owned()),
            creation_timestamp: Some(now.clone()),
            ..ObjectMeta::default()
        });
        let labels = member.labels();
        let cluster = (CLUSTER_LABEL.to_owned(), member.name().to_owned());
        metadata.labels = Some(labels.clone().into_iter().chain([cluster]).collect());

        let Summary { kubernetes_version, cluster_id, not_ready, not_synced } = summary;
        let condition = |r#type: &str, cause: Option<Cause>| {
            let status = if cause.is_none() { "True" } else { "False" };
            let mut earlier = old.into_iter().flat_map(|old| &old.status.conditions);
            let same = earlier.find(|own| own.type_ == r#type && own.status == status);
            let (reason, message) = cause.unwrap_or_else(|| (r#type.to_owned(), String::new()));
            Condition {
                type_: r#type.to_owned(),
                status: status.to_owned(),
                reason,
                message,
                last_transition_time: same.map_or(&now, |own| &own.last_transition_time).clone(),
                observed_generation: None,
            }
        };
        let status = Status {
            kubernetes_version,
            cluster_id,
            conditions: [condition("Ready", not_ready), condition("Synced", not_synced)],
        };
        Self { kind: KIND, api_version: API_VERSION, metadata, status, labels }
    }

    pub(crate) fn at(mut self, version: Version) -> Self {
        self.metadata.resource_version = Some(version.to_string());
        self
    }

    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The value of one of the [`FIELDS`](Self::FIELDS).
    pub(crate) fn field(&self, field: &str) -> Option<&str> {
        let [ready, synced] = &self.status.conditions;
        match field {
            "NAME" | "metadata.name" => Some(self.name()),
            "READY" => Some(&ready.status),
            "SYNCED" => Some(&synced.status),
            "REASON" => (synced.status != "True").then_some(&synced.reason),
            "VERSION" | "status.kubernetesVersion" => self.status.kubernetes_version.as_deref(),
            _ => None,
        }
    }
}

fn not_synced(caches: &[CacheStatus]) -> Option<Cause> {
    if caches.is_empty() {
        return Some(("NoResources".to_owned(), "nothing is cached of this member".to_owned()));
    }
    let lagging =
        caches.iter().filter(|own| own.state() != CacheState::Synced && !own.is_not_served());
    let cache = lagging.min_by_key(|cache| cache.error().is_none())?;
    Some(match cache.error() {
        Some(error) => (error.reason().to_string(), format!("{}: {error}", cache.display_name())),
        None => (cache.state().to_string(), "the first lists are being read".to_owned()),
    })
}
