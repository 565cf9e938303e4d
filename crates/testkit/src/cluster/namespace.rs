//! A namespace for one test.

use std::{fmt, ops::Deref};

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

use super::{Cluster, cleanup, objects::send};
use crate::unique;

/// A namespace that is emptied and removed when this is dropped. It dereferences to its name.
#[derive(Debug)]
#[must_use = "dropping it removes the namespace"]
pub struct Namespace {
    cluster: Cluster,
    name: String,
}

impl Cluster {
    /// Makes a namespace with a unique name.
    pub async fn namespace(&self) -> Namespace {
        self.namespace_named(&unique("test")).await
    }

    /// Makes a namespace with a given name, such as that of one in another cluster.
    pub async fn namespace_named(&self, name: &str) -> Namespace {
        self.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
        // Where admission wants this account, pods are refused until a controller has made it.
        let metadata = json!({"name": "default", "namespace": name});
        if self.audit.is_none() {
            self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
                .await;
        }
        Namespace { cluster: self.clone(), name: name.into() }
    }
}

impl Namespace {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A ConfigMap in this namespace, ready to apply, with `value` at `/data/value`.
    pub fn config_map(&self, name: &str, value: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.name});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
    }

    /// A pod in this namespace, ready to apply, that no scheduler will place.
    pub fn pod(&self, name: &str, labels: Value) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": self.name, "labels": labels},
            "spec": {"schedulerName": "none", "containers": [{"name": "main", "image": "example.com/main:1"}]},
        })
    }
}

impl Deref for Namespace {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        cleanup::on_drop(&self.cluster, async |client| remove(&client, &self.name).await);
    }
}

/// Does the work of the namespace controller, which a bare control plane lacks.
async fn remove(client: &Client, name: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{name}");
    let mut namespace: Value = serde_json::from_str(&send(client, "DELETE", &path, None).await?)?;

    let mut groups = client.list_core_api_versions_aggregated().await?.items;
    groups.extend(client.list_api_groups_aggregated().await?.items);
    let mut collections = Vec::new();
    for group in groups {
        let Some(version) = group.versions.into_iter().next() else { continue };
        let root = match group
            .metadata
            .and_then(|metadata| metadata.name)
            .filter(|group| !group.is_empty())
        {
            Some(group) => format!("/apis/{group}/{}", version.version.unwrap_or_default()),
            None => "/api/v1".into(),
        };
        for resource in version.resources {
            if resource.scope.as_deref() == Some("Namespaced")
                && resource.verbs.iter().any(|v| v == "deletecollection")
            {
                let plural = resource.resource.unwrap_or_default();
                collections.push(format!("{root}/namespaces/{name}/{plural}?gracePeriodSeconds=0"));
            }
        }
    }
    // Another test's resource may vanish meanwhile, or be broken on purpose.
    let empty = |path| async move { drop(send(client, "DELETE", path, None).await) };
    stream::iter(collections.iter().map(String::as_str)).for_each_concurrent(2, empty).await;

    namespace["spec"]["finalizers"] = json!([]);
    send(client, "PUT", &format!("{path}/finalize"), Some(("application/json", &namespace)))
        .await
        .map(drop)
}
