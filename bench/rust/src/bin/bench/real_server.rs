//! A real kube-apiserver, and what it is filled with.

mod objects;

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use bench::digest::Digest;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use testkit::{Cluster, ControlPlane, corpus, tools::Binaries};

pub(crate) use self::objects::Kind;
use crate::{data, meter::Meter, serve::get, sizes::Sizes};

pub(crate) const NAME: &str = "real";

pub(crate) struct RealServer {
    pub(crate) plane: ControlPlane,
    pub(crate) meter: Meter,
    filled: HashMap<Kind, Digest>,
}

#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub(crate) items: Vec<T>,
}

impl RealServer {
    /// Only the newest Kubernetes comes with an etcd that allows streaming lists.
    pub(crate) async fn start(is_newest: bool) -> Result<Self> {
        let find = if is_newest { Binaries::newest } else { Binaries::find };
        let binaries = tokio::task::spawn_blocking(find).await??;
        let mut plane = ControlPlane::builder().name(NAME).binaries(binaries).try_start().await?;
        let definition = corpus::definition();
        plane.create(&definition).await;
        plane.wait_for_crd(&definition).await;
        let meter = Meter { pid: plane.pid().context("the server is not running")? };
        Ok(Self { plane, meter, filled: HashMap::new() })
    }

    /// Creates the objects of one kind, unless it has, and returns what a client should hold.
    pub(crate) async fn fill(&mut self, kind: Kind, sizes: &Sizes) -> Result<Digest> {
        if let Some(digest) = self.filled.get(&kind) {
            return Ok(*digest);
        }
        create(&self.plane, &kind.objects(sizes)).await;
        // A consistent list: the watch cache may still lag behind the last write.
        let (list, mut digest) = (get(&self.plane.client(), kind.path()).await?, Digest::default());
        for object in serde_json::from_slice::<List<&RawValue>>(&list)?.items {
            data::add(&mut digest, NAME, object.get().as_bytes())?;
        }
        self.filled.insert(kind, digest);
        Ok(digest)
    }
}

/// Creates the objects with their namespaces and their status.
pub(crate) async fn create(cluster: &Cluster, objects: &[Value]) {
    let namespaces = objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str());
    for name in namespaces.collect::<BTreeSet<_>>() {
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
    }
    let create = async |object: &Value| {
        let created = cluster.create(object).await;
        if let Some(status) = object.get("status") {
            cluster.patch_status(&created, status.clone()).await;
        }
    };
    stream::iter(objects).for_each_concurrent(8, create).await;
}
