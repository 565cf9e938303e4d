//! Copies the status of workloads of any kind from members to `Probe` objects in a hub.
//!
//! `cargo run -p fleetwatch-examples --bin status-collector -- HUB_CONTEXT`
//!
//! It installs its CRD in the hub. Each context in `$KUBECONFIG` is a member.
//!
//! ```yaml
//! apiVersion: examples.fleetwatch.dev/v1
//! kind: Probe
//! metadata: {name: web}
//! spec: {cluster: eu-1, group: apps, kind: Deployment, namespace: shop, name: web}
//! ```

use std::sync::Arc;

use anyhow::{Context, Result};
use fleetwatch::{
    Action, ClusterRegistry, ClusterSelector, Connection, Federation, Index, Informer,
    InformerManager, Key, Kubeconfigs, Lookup, Member, Object, Options, Query, Reconciler, Watch,
    WatchSet,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, CustomResource, CustomResourceExt,
    api::{GroupVersionKind, Patch, PatchParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Names one workload in one member.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "examples.fleetwatch.dev", version = "v1", kind = "Probe", namespaced)]
#[kube(status = "ProbeStatus")]
struct ProbeSpec {
    cluster: String,
    #[serde(default)]
    group: String,
    kind: String,
    namespace: Option<String>,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
struct ProbeStatus {
    presence: Presence,
    message: String,
    /// The workload's last known status.
    #[schemars(schema_with = "any_object")]
    observed: Map<String, Value>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
enum Presence {
    Present,
    Absent,
    #[default]
    Unknown,
}

struct Collector {
    hub: Client,
    probes: Informer,
    watches: WatchSet<Key>,
}

impl Collector {
    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Action> {
        let mut probe: Probe = match self.probes.get(&key) {
            Lookup::Found(probe) => probe.decode()?,
            Lookup::Absent => {
                self.watches.withdraw(&key);
                return Ok(Action::done());
            }
            _ => return Ok(Action::done()),
        };
        let spec = &probe.spec;
        let watch = Watch::new(GroupVersionKind::gvk(&spec.group, "", &spec.kind));
        self.watches.declare(
            key.clone(),
            [watch.clone()],
            ClusterSelector::names([&spec.cluster]),
        )?;
        let workloads = self.watches.informer(&watch).context("the watch is not declared")?;

        let status = Some(observe(&probe, &workloads)?);
        if status != probe.status {
            probe.status = status;
            let api = Api::namespaced(self.hub.clone(), key.namespace().unwrap_or_default());
            let _: Probe = api.replace_status(key.name(), &Default::default(), &probe).await?;
        }
        Ok(Action::done())
    }
}

fn observe(Probe { spec, status, .. }: &Probe, workloads: &Informer) -> Result<ProbeStatus> {
    let found = workloads.find(&spec.cluster, spec.namespace.as_deref(), &spec.name);
    let report = workloads.report();
    let outage = report.unsynced().find(|cache| cache.cluster() == spec.cluster);
    let unknown = |message| ProbeStatus {
        presence: Presence::Unknown,
        message,
        ..status.clone().unwrap_or_default()
    };
    Ok(match (found, outage) {
        (_, Some(cache)) => unknown(cache.to_string()),
        (Lookup::Found(workload), _) => {
            let observed = workload.field::<Option<_>>("/status")?.flatten().unwrap_or_default();
            ProbeStatus { presence: Presence::Present, message: String::new(), observed }
        }
        (Lookup::Absent, _) => ProbeStatus { presence: Presence::Absent, ..Default::default() },
        (Lookup::Unknown(cache), _) => unknown(cache.to_string()),
        _ => unknown("there is no such member, or the namespace is missing".into()),
    })
}

/// A function that finds the keys of the probes for which `value` gives a text.
fn finder(probes: &Informer, value: fn(ProbeSpec) -> String) -> impl Fn(&str) -> Vec<Key> + use<> {
    let index = Index::new(move |probe| probe.field("/spec").ok().flatten().map(value));
    let probes = probes.clone();
    move |value| {
        probes
            .snapshot(&Query::all().index(&index, value))
            .objects()
            .iter()
            .map(Object::key)
            .collect()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let context = std::env::args().nth(1).context("usage: status-collector HUB_CONTEXT")?;
    let hub = Member::new("hub", Connection::infer(None, Some(&context)).await?);
    let hub = InformerManager::new(hub, Options::default());
    let (crds, us) = (Api::<CustomResourceDefinition>::all(hub.client()), "status-collector");
    crds.patch(Probe::crd_name(), &PatchParams::apply(us), &Patch::Apply(Probe::crd())).await?;

    let members = ClusterRegistry::default();
    Kubeconfigs::from_env().feed(&members);
    let watches = WatchSet::new(Federation::new(members));
    let probes = hub.informer(Watch::of::<Probe>());
    let by_workload = finder(&probes, |spec| format!("{}/{}", spec.cluster, spec.name));
    let by_member = finder(&probes, |spec| spec.cluster);

    let builder = Reconciler::builder(&probes)
        .related(&watches.all(), move |w| by_workload(&format!("{}/{}", w.cluster(), w.name())))
        .related_states(&watches.all(), move |cache| by_member(cache.cluster()));
    let collector = Arc::new(Collector { hub: hub.client(), probes, watches });
    let reconciler = builder.start(move |key| Arc::clone(&collector).reconcile(key));
    tokio::signal::ctrl_c().await?;
    reconciler.stop().await;
    Ok(())
}
