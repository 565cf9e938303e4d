//! Fleetwatch, with its default options.

use std::{collections::HashMap, future::ready, sync::Arc};

use anyhow::{Result, ensure};
use bench::digest::Digest;
use fleetwatch::{
    CacheState, ClusterRegistry, Event, Federation, Handler, Informer, Kubeconfigs, Object,
    Options, Query, Registration, ResourceName, Wait, Watch,
};
use k8s_openapi::api::core::v1::Pod;
use kube::config::Kubeconfig;
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::{Args, Cache, progress::Progress};

pub(crate) struct Pods {
    informer: Informer,
    _registrations: Vec<Registration>,
}

pub(crate) async fn sync(args: &Args, progress: &Arc<Progress>) -> Result<Pods> {
    let contexts = Kubeconfig::read_from(&args.kubeconfig)?.contexts;
    let registry = ClusterRegistry::new(Options::default().streaming_lists(!args.paged));
    Kubeconfigs::new().path(&args.kubeconfig).feed(&registry);
    let informer =
        Federation::new(registry).informer(Watch::new(args.resource.parse::<ResourceName>()?));

    let synced = Arc::new(Semaphore::new(0));
    let register = |_| {
        let lanes = contexts.iter().map(|context| (context.name.clone(), progress.lane()));
        let (lanes, synced) = (lanes.collect::<HashMap<_, _>>(), Arc::clone(&synced));
        informer.register(&Handler::new(move |event| {
            match (&event, event.object()) {
                (_, Some(pod)) => lanes[pod.cluster()].handle(pod.resource_version()),
                (Event::State(status), _) if status.state() == CacheState::Synced => {
                    synced.add_permits(1);
                }
                _ => {}
            }
            ready(())
        }))
    };
    let registrations = (0..args.handlers).map(register).collect();
    let report = informer.wait_synced(Wait::settled()).await;
    ensure!(report.is_synced(), "{report}");
    synced.acquire_many(u32::try_from(args.handlers * contexts.len())?).await?.forget();
    Ok(Pods { informer, _registrations: registrations })
}

impl Pods {
    fn sum(&self, count: impl Fn(&Object) -> Result<usize>) -> Result<usize> {
        self.informer.snapshot(&Query::all()).objects().iter().map(count).sum()
    }
}

impl Cache for Pods {
    fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        for pod in self.informer.snapshot(&Query::all()) {
            let (namespace, version) = (pod.namespace().unwrap_or(""), pod.resource_version());
            let identity = [pod.cluster(), namespace, pod.name(), pod.uid(), version];
            digest.add(identity, || pod.decode())?;
        }
        Ok(digest)
    }

    fn read(&self) -> Result<usize> {
        self.sum(|pod| Ok(pod.decode::<Pod>()?.spec.map_or(0, |spec| spec.containers.len())))
    }

    fn read_fields(&self) -> Result<usize> {
        #[derive(Deserialize)]
        struct Named {
            #[serde(rename = "name")]
            _name: String,
        }
        self.sum(|pod| Ok(pod.field::<Vec<Named>>("/spec/containers")?.map_or(0, |all| all.len())))
    }
}
