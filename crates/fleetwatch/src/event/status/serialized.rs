//! A cache's status as it is serialized.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{CacheId, CacheStatus, Condition, Counts, Spec};
use crate::{Error, ResourceInfo, ResourceName, Watch, resource::Spelling};

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    cluster: Arc<str>,
    spelling: Spelling,
    namespaces: BTreeSet<String>,
    labels: String,
    fields: String,
    metadata_only: bool,
    keeps_managed_fields: bool,
    dropped_fields: Vec<String>,
    resource: Option<ResourceInfo>,
    condition: Condition,
    counts: Counts,
    notice: Option<String>,
}

impl From<CacheStatus> for Status {
    fn from(status: CacheStatus) -> Self {
        let Spec { cluster, watch, resource } = status.spec().clone();
        let (scope, projection) = (watch.scope(), watch.projection());
        Self {
            cluster,
            spelling: watch.resource().0.clone(),
            namespaces: scope.namespaces().clone(),
            labels: scope.labels().to_string(),
            fields: scope.fields().to_string(),
            metadata_only: projection.is_metadata_only(),
            keeps_managed_fields: projection.keeps_managed_fields(),
            dropped_fields: projection.dropped_fields().map(str::to_owned).collect(),
            resource,
            condition: status.0.condition.clone(),
            counts: status.0.counts,
            notice: status.0.notice.clone(),
        }
    }
}

impl TryFrom<Status> for CacheStatus {
    type Error = Error;

    fn try_from(status: Status) -> Result<Self, Error> {
        let watch = Watch::new(ResourceName(status.spelling)).namespaces(status.namespaces);
        let mut watch = watch.labels(&status.labels)?.fields(&status.fields)?;
        if status.metadata_only {
            watch = watch.metadata_only();
        }
        if status.keeps_managed_fields {
            watch = watch.keep_managed_fields();
        }
        let watch =
            status.dropped_fields.iter().try_fold(watch, |watch, field| watch.drop_field(field))?;
        let id = CacheId::new(Spec { cluster: status.cluster, watch, resource: status.resource });
        Ok(Self::new(id, status.condition, status.counts, status.notice))
    }
}
