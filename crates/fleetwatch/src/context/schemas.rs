//! The protobuf schemas that are in use, which members of one version share.

use std::sync::{Arc, Weak};

use fleetwatch_protobuf::Schema;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Projection, ResourceInfo};

#[derive(Debug, Default)]
pub(crate) struct Schemas(Mutex<HashMap<Key, Weak<Schema>>>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    minor: u32,
    api_version: String,
    kind: String,
    keeps_managed_fields: bool,
}

impl Schemas {
    /// `None` if Kubernetes 1.`minor` has no protobuf for this projection of the resource.
    pub(crate) fn get(
        &self,
        minor: u32,
        resource: &ResourceInfo,
        projection: &Projection,
    ) -> Option<Arc<Schema>> {
        let (api_version, kind) = match projection.is_metadata_only() {
            true => ("meta.k8s.io/v1".to_owned(), "PartialObjectMetadata".to_owned()),
            false => (resource.api_version(), resource.kind().to_owned()),
        };
        let keeps_managed_fields = projection.keeps_managed_fields();
        let key = Key { minor, api_version, kind, keeps_managed_fields };
        if let Some(schema) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            return Some(schema);
        }
        let schema = Schema::find(minor, &key.api_version, &key.kind)?;
        let schema =
            Arc::new(if keeps_managed_fields { schema } else { schema.without_managed_fields() });
        let mut schemas = self.0.lock();
        schemas.retain(|_, schema| schema.strong_count() > 0);
        schemas.insert(key, Arc::downgrade(&schema));
        Some(schema)
    }
}
