//! Custom resource definitions for one test.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cluster, cleanup::Owned};
use crate::{eventually, eventually_ok, unique};

/// An installed CustomResourceDefinition, removed with its objects when this is dropped.
#[derive(Debug)]
#[must_use = "dropping it removes the definition"]
pub struct Crd {
    owned: Owned,
    definition: Value,
}

impl Cluster {
    /// Installs [`Crd::widgets`] in a group of its own.
    pub async fn crd(&self) -> Crd {
        self.install_crd(Crd::widgets(&Crd::unique_group())).await
    }

    /// Installs a definition, and waits until it is served and discoverable.
    pub async fn install_crd(&self, definition: impl Serialize) -> Crd {
        let definition = serde_json::to_value(definition).expect("the definition is JSON");
        let mut owned = Owned::new(self);
        owned.apply(&definition).await;
        self.wait_for_crd(&definition).await;
        Crd { owned, definition }
    }

    /// Waits until an applied definition is served and discoverable, at each version that it serves.
    pub async fn wait_for_crd(&self, definition: &Value) {
        let (group, plural) =
            (text(definition, "/spec/group"), text(definition, "/spec/names/plural"));
        for version in served_versions(definition) {
            eventually_ok(&format!("{plural}.{version}.{group}"), || {
                self.serves(group, version, plural)
            })
            .await;
        }
    }

    async fn serves(&self, group: &str, version: &str, plural: &str) -> Result<()> {
        let groups = self.client.list_api_groups_aggregated().await?.items;
        let listed = groups
            .iter()
            .filter(|entry| {
                entry.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()) == Some(group)
            })
            .flat_map(|entry| &entry.versions)
            .filter(|entry| entry.version.as_deref() == Some(version))
            .flat_map(|entry| &entry.resources)
            .any(|entry| entry.resource.as_deref() == Some(plural));
        ensure!(listed, "discovery does not list it");
        self.try_get(&format!("/apis/{group}/{version}/{plural}?limit=1")).await.map(drop)
    }
}

impl Crd {
    /// An API group that no other test uses.
    pub fn unique_group() -> String {
        format!("{}.example.com", unique("test"))
    }

    /// The definition of namespaced `widgets` at `v1`, which keep any field and have a status subresource.
    pub fn widgets(group: &str) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("widgets.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "widgets", "singular": "widget", "kind": "Widget"},
                "versions": [{
                    "name": "v1",
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        })
    }

    /// Its name, `PLURAL.GROUP`, which is also how kubectl spells the resource.
    pub fn name(&self) -> &str {
        text(&self.definition, "/metadata/name")
    }

    /// Its API group.
    pub fn group(&self) -> &str {
        text(&self.definition, "/spec/group")
    }

    /// The definition as it was installed.
    pub fn definition(&self) -> &Value {
        &self.definition
    }

    /// An object of the first served version, ready to apply.
    pub fn object(&self, namespace: &str, name: &str, spec: Value) -> Value {
        let version =
            served_versions(&self.definition).next().expect("the definition serves a version");
        json!({
            "apiVersion": format!("{}/{version}", self.group()),
            "kind": text(&self.definition, "/spec/names/kind"),
            "metadata": {"name": name, "namespace": namespace},
            "spec": spec,
        })
    }

    /// Removes the definition, and waits until it is gone.
    pub async fn remove(mut self) {
        self.owned.delete().await;
        eventually(
            "the definition to go",
            || self.owned.cluster.fetch(&self.definition),
            Option::is_none,
        )
        .await;
    }
}

fn text<'a>(definition: &'a Value, pointer: &str) -> &'a str {
    definition
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_else(|| panic!("the definition has no {pointer}"))
}

fn served_versions(definition: &Value) -> impl Iterator<Item = &str> {
    let versions = definition["spec"]["versions"].as_array().into_iter().flatten();
    versions.filter(|version| version["served"] == true).map(|version| text(version, "/name"))
}
