//! Reading and writing objects as JSON.

use std::collections::HashMap;

use anyhow::{Context, Result};
use http::{Request, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Client;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Cluster;
use crate::{PATIENCE, eventually_ok};

/// The plural of each API version and kind seen so far, and whether it is namespaced.
pub(super) type Collections = Mutex<HashMap<(String, String), (String, bool)>>;

const MERGE_PATCH: &str = "application/merge-patch+json";

/// Where a method takes an object to act on, only its `apiVersion`, `kind`, namespace and name matter.
impl Cluster {
    /// Creates or updates an object by server-side apply, and returns it as stored.
    pub async fn apply(&self, object: impl Serialize) -> Value {
        let object = serde_json::to_value(object).expect("the object is JSON");
        let path = format!("{}?fieldManager=testkit&force=true", self.path_of(&object).await);
        self.expect("PATCH", &path, Some(("application/apply-patch+yaml", &object))).await
    }

    /// Creates an object that must not exist yet, and returns it as stored.
    pub async fn create(&self, object: impl Serialize) -> Value {
        let object = serde_json::to_value(object).expect("the object is JSON");
        self.expect("POST", &self.collection_of(&object).await, Some(("application/json", &object)))
            .await
    }

    /// Applies a JSON merge patch, and returns the object as stored.
    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.expect("PATCH", &self.path_of(object).await, Some((MERGE_PATCH, &patch))).await
    }

    /// Merges `status` into the object's status, and returns the object as stored.
    pub async fn patch_status(&self, object: &Value, status: Value) -> Value {
        let path = format!("{}/status", self.path_of(object).await);
        self.expect("PATCH", &path, Some((MERGE_PATCH, &json!({"status": status})))).await
    }

    /// Deletes an object with no grace period, since no kubelet will confirm that a pod has stopped.
    pub async fn delete(&self, object: &Value) {
        self.expect(
            "DELETE",
            &format!("{}?gracePeriodSeconds=0", self.path_of(object).await),
            None,
        )
        .await;
    }

    /// The object as it is now, if it exists.
    pub async fn fetch(&self, object: &Value) -> Option<Value> {
        let path = self.path_of(object).await;
        match self.try_get(&path).await {
            Ok(object) => Some(object),
            Err(error) if is_not_found(&error) => None,
            Err(error) => panic!("{error:#}"),
        }
    }

    /// The JSON at a path, such as `/api/v1/nodes`.
    pub async fn get(&self, path: &str) -> Value {
        self.expect("GET", path, None).await
    }

    /// As [`get`](Self::get), without the panic.
    pub async fn try_get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.send("GET", path, None).await?)?)
    }

    /// The `34` of the server's `v1.34.3`.
    pub async fn minor_version(&self) -> u32 {
        let version = self.get("/version").await;
        let minor =
            version["gitVersion"].as_str().and_then(|text| text.split('.').nth(1)?.parse().ok());
        minor.unwrap_or_else(|| panic!("the server's version is {version}"))
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<String> {
        send(&self.client, method, path, body)
            .await
            .with_context(|| format!("{method} {path} on {}", self.name()))
    }

    pub(super) async fn expect(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Value {
        let reply = self.send(method, path, body).await.unwrap_or_else(|error| panic!("{error:#}"));
        serde_json::from_str(&reply)
            .unwrap_or_else(|error| panic!("{method} {path} gave no JSON: {error}"))
    }

    pub(super) async fn path_of(&self, object: &Value) -> String {
        let name = object["metadata"]["name"].as_str().expect("the object has a name");
        format!("{}/{name}", self.collection_of(object).await)
    }

    async fn collection_of(&self, object: &Value) -> String {
        let field = |name| {
            object[name].as_str().unwrap_or_else(|| panic!("the object has no {name}: {object}"))
        };
        let (api_version, kind) = (field("apiVersion"), field("kind"));
        let root =
            format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let key = (api_version.to_owned(), kind.to_owned());
        let known = self.collections.lock().get(&key).cloned();
        let (plural, namespaced) = match known {
            Some(known) => known,
            // A server that has just started briefly omits its custom resources.
            None => {
                eventually_ok(&format!("{root} to serve {kind}"), || self.discover(&root, kind))
                    .await
            }
        };
        self.collections.lock().insert(key, (plural.clone(), namespaced));
        if namespaced {
            format!(
                "{root}/namespaces/{}/{plural}",
                object["metadata"]["namespace"].as_str().unwrap_or("default")
            )
        } else {
            format!("{root}/{plural}")
        }
    }

    async fn discover(&self, root: &str, kind: &str) -> Result<(String, bool)> {
        let list: APIResourceList = serde_json::from_str(&self.send("GET", root, None).await?)?;
        let found = list
            .resources
            .into_iter()
            .find(|resource| resource.kind == kind && !resource.name.contains('/'));
        found.map(|resource| (resource.name, resource.namespaced)).context("no such kind")
    }
}

/// Sends a request with an optional content type and body. A status other than success is an error.
pub(super) async fn send(
    client: &Client,
    method: &str,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<String> {
    let request = Request::builder().method(method).uri(path);
    let request = match body {
        Some((media, body)) => {
            request.header(header::CONTENT_TYPE, media).body(serde_json::to_vec(body)?)
        }
        None => request.body(Vec::new()),
    };
    Ok(timeout(PATIENCE, client.request_text(request?)).await??)
}

pub(super) fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}
