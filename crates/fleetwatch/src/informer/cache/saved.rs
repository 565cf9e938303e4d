//! The file of one cache.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::SystemTime,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cache;
use crate::{
    CacheState, Object,
    event::Spec,
    informer::store::Store,
    object::{Packer, archive, is_secret},
    state_dir::{Editor, FileName, Folder, damaged},
};

/// Where a cache is saved.
#[derive(Clone)]
pub(crate) struct CacheFile {
    pub(crate) name: FileName,
    contents: Contents,
}

/// Describes which objects a file holds. The file's name is a hash of this, so a cache with another
/// scope or projection never finds the file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    member: String,
    cluster: String,
    api_version: String,
    resource: String,
    kind: String,
    namespaced: bool,
    namespace: Option<String>,
    label_selector: String,
    field_selector: String,
    metadata_only: bool,
    managed_fields: bool,
    dropped_fields: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    contents: Contents,
    resource_version: String,
    /// When the objects were last known to be current.
    time: Timestamp,
}

/// A cache as it was at one moment. It shares the objects, and so takes a pointer for each.
pub(crate) struct Unsaved {
    cache: Arc<Cache>,
    name: FileName,
    header: Header,
    objects: Vec<Object>,
}

pub(in crate::informer) struct Restored {
    pub(in crate::informer) store: Store,
    /// The same objects in the order of the file. A workload's objects are neighbours there, which
    /// makes them quicker for subscribers to sort.
    pub(in crate::informer) objects: Vec<Object>,
    pub(in crate::informer) version: String,
    pub(in crate::informer) time: SystemTime,
}

impl CacheFile {
    /// The file of the cache with this `spec`. `cluster` tells this cluster from any other that has
    /// had the member's name. A placeholder has no file. Secrets have none either, not even as
    /// metadata, since their annotations may repeat their data.
    pub(crate) fn of(spec: &Spec, cluster: &str) -> Option<Self> {
        let resource = spec.resource.as_ref().filter(|resource| !is_secret(resource))?;
        let (scope, projection) = (spec.watch.scope(), spec.watch.projection());
        let contents = Contents {
            member: spec.cluster.to_string(),
            cluster: cluster.to_owned(),
            api_version: resource.api_version(),
            resource: resource.plural().to_owned(),
            kind: resource.kind().to_owned(),
            namespaced: resource.is_namespaced(),
            namespace: spec.namespace().map(str::to_owned),
            label_selector: scope.labels().to_string(),
            field_selector: scope.fields().to_string(),
            metadata_only: projection.is_metadata_only(),
            managed_fields: projection.keeps_managed_fields(),
            dropped_fields: projection.dropped_fields().map(str::to_owned).collect(),
        };
        let name = FileName::Cache(FileName::id(&serde_json::to_vec(&contents).ok()?));
        Some(Self { name, contents })
    }

    pub(in crate::informer) async fn restore(
        self,
        folder: &Arc<Folder>,
        mut packer: Packer,
    ) -> Option<(Restored, Packer)> {
        let restoring = folder.restore(self.name, move |folder, mut file| {
            let Header { contents, resource_version: version, time } = file.json()?;
            if contents != self.contents {
                return Err(damaged());
            }
            let (objects, needs) = archive::read(&mut packer, folder, &mut file)?;
            let store = objects.iter().cloned().collect();
            Ok(((Restored { store, objects, version, time: time.into() }, packer), needs))
        });
        restoring.await
    }

    /// A snapshot of the cache, if it needs saving and can be saved.
    ///
    /// Three kinds of cache are not saved. One without a resource version could not resume its
    /// watch. One that has skipped objects would not know of them after a restore. One that was
    /// restored has nothing new to save until it has caught up.
    pub(crate) fn unsaved(&self, cache: &Arc<Cache>, folder: &Folder) -> Option<Unsaved> {
        let has_file = folder.is_current(self.name);
        let inner = cache.inner.read();
        let is_savable = inner.skipped.len() == 0 && !inner.condition.is_restored;
        let version = inner.version.as_ref().filter(|_| is_savable)?;
        if !inner.is_unsaved.swap(false, Relaxed) && has_file {
            return None;
        }
        let time = match inner.condition.state {
            CacheState::Synced => SystemTime::now(),
            _ => inner.condition.since,
        };
        let time = time.try_into().unwrap_or_default();
        Some(Unsaved {
            cache: Arc::clone(cache),
            name: self.name,
            header: Header {
                contents: self.contents.clone(),
                resource_version: version.clone(),
                time,
            },
            objects: inner.store.iter().cloned().collect(),
        })
    }
}

impl Unsaved {
    /// Returns the size of the file.
    pub(crate) fn write(self, folder: &Editor<'_>) -> io::Result<u64> {
        let written = folder.write(self.name, |file| {
            file.json(&self.header)?;
            archive::write(self.objects, folder, file)
        });
        written.inspect_err(|_| self.cache.inner.read().is_unsaved.store(true, Relaxed))
    }
}
