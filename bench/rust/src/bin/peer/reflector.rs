//! kube's watcher and reflector, one of each for a cluster.

use std::{fmt::Debug, future::ready, hash::Hash, sync::Arc};

use anyhow::Result;
use bench::digest::Digest;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, DynamicObject},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Args, Cache, progress::Progress};

/// A type that can hold a pod.
pub(crate) trait Held:
    Resource<DynamicType: Eq + Hash + Clone + Send + Sync>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    fn resource() -> Self::DynamicType;

    fn containers(&self) -> Result<usize>;
}

impl Held for Pod {
    fn resource() {}

    fn containers(&self) -> Result<usize> {
        Ok(self.spec.as_ref().map_or(0, |spec| spec.containers.len()))
    }
}

impl Held for DynamicObject {
    fn resource() -> ApiResource {
        ApiResource::erase::<Pod>(&())
    }

    fn containers(&self) -> Result<usize> {
        self.clone().try_parse::<Pod>()?.containers()
    }
}

pub(crate) struct Stores<K: Held>(Vec<(String, Store<K>)>);

/// Each context's name, and a client for it.
pub(crate) async fn clients(args: &Args) -> Result<Vec<(String, Client)>> {
    let (file, mut clients) = (Kubeconfig::read_from(&args.kubeconfig)?, Vec::new());
    for context in &file.contexts {
        let options =
            KubeConfigOptions { context: Some(context.name.clone()), ..Default::default() };
        let mut config = Config::from_custom_kubeconfig(file.clone(), &options).await?;
        config.proxy_url = None;
        clients.push((context.name.clone(), Client::try_from(config)?));
    }
    Ok(clients)
}

pub(crate) async fn sync<K: Held>(args: &Args, progress: &Arc<Progress>) -> Result<Stores<K>> {
    let mut stores = Vec::new();
    for (name, client) in clients(args).await? {
        let config = watcher::Config::default();
        let config = if args.paged { config.any_semantic() } else { config.streaming_lists() };
        let (writer, lane) = (Writer::new(K::resource()), progress.lane());
        stores.push((name, writer.as_reader()));
        let pods = watcher(Api::<K>::all_with(client, &K::resource()), config)
            .modify(|pod| pod.meta_mut().managed_fields = None)
            .reflect(writer)
            .applied_objects();
        // An error is the 410 that makes it list again.
        tokio::spawn(pods.filter_map(|pod| ready(pod.ok())).for_each(move |pod| {
            lane.handle(pod.meta().resource_version.as_deref().unwrap_or(""));
            ready(())
        }));
    }
    for (_, store) in &stores {
        store.wait_until_ready().await?;
    }
    Ok(Stores(stores))
}

impl<K: Held> Cache for Stores<K> {
    fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        for (cluster, store) in &self.0 {
            for pod in store.state() {
                let meta = pod.meta();
                let [namespace, name, uid, version] =
                    [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version]
                        .map(|field| field.as_deref().unwrap_or(""));
                digest
                    .add([cluster, namespace, name, uid, version], || serde_json::to_value(&pod))?;
            }
        }
        Ok(digest)
    }

    fn read(&self) -> Result<usize> {
        self.0.iter().flat_map(|(_, store)| store.state()).map(|pod| pod.containers()).sum()
    }
}
