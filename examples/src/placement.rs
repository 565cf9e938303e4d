//! A controller that runs a hub's workload in the members that it selects.
//!
//! `src/bin/placement.rs` runs it on several replicas, and `docs/start/authors.md` explains it.

#[cfg(test)]
mod tests;

use fleetwatch::{
    ClusterRegistry, ClusterSelector, Decoded, Error, Federation, InformerManager, MemberStatus,
    Propagate, Propagator, Reason, TypedInformer, Watch, Writer,
};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{Container, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, ResourceExt, api::ObjectMeta, runtime::events::EventType};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The finalizer, the field manager, and the label that marks a copy.
pub const NAME: &str = "example.fleetwatch.dev/placement";

/// A workload, and where to run it.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "example.fleetwatch.dev", version = "v1", kind = "Placement", namespaced)]
#[kube(status = "PlacementStatus", doc = "A workload that runs in several clusters.")]
#[kube(printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#)]
pub struct PlacementSpec {
    /// A label selector of members, such as `region=eu`.
    pub clusters: String,
    /// The container's image.
    pub image: String,
    /// How many pods to run in each member.
    pub replicas: i32,
}

/// How the workload stands in each member, and in all.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct PlacementStatus {
    /// One entry for each member that has the workload, or is about to.
    pub members: Vec<MemberStatus<Pods>>,
    /// The sum over those members.
    #[serde(flatten)]
    pub total: Pods,
}

/// How many pods are ready.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pods {
    /// As in a Deployment's status.
    pub ready_replicas: i32,
}

struct Placer {
    copies: TypedInformer<Deployment>,
    writer: Writer,
}

impl Propagate for Placer {
    type Object = Placement;
    type Status = Pods;

    fn members(&self, placement: &Decoded<Placement>) -> Result<ClusterSelector, Error> {
        placement.spec.clusters.parse()
    }

    async fn apply(
        &self,
        placement: &Decoded<Placement>,
        member: &InformerManager,
    ) -> Result<Pods, Error> {
        let (cluster, namespace, name) =
            (member.name(), placement.namespace(), placement.name_any());
        let cached = self.copies.find(cluster, namespace.as_deref(), &name)?;
        match &cached {
            Some(copy) if is_current(copy, placement) => return Ok(pods(copy)),
            Some(copy) => {
                let note = "the Deployment differs from its Placement, and is being updated";
                let _ =
                    self.writer.record(copy.object(), EventType::Normal, "Updating", note).await;
            }
            // The cache holds only copies, so the name may be taken by something else.
            None => match self
                .writer
                .get::<Deployment>(cluster, namespace.as_deref(), &name)
                .await?
            {
                Some(other) if !is_copy(&other) => {
                    return Err(Error::new(Reason::Conflict, "another Deployment has that name"));
                }
                _ => {}
            },
        }
        let written = self.writer.apply(cluster, &deployment(placement)).await?;
        self.copies.wait_for(cluster, &written).await?;
        Ok(pods(&written))
    }

    async fn remove(
        &self,
        placement: &Decoded<Placement>,
        member: &InformerManager,
    ) -> Result<bool, Error> {
        let (namespace, name) = (placement.namespace(), placement.name_any());
        match self.writer.get::<Deployment>(member.name(), namespace.as_deref(), &name).await? {
            Some(copy) if is_copy(&copy) => self.writer.delete(copy.object()).await.map(|()| false),
            _ => Ok(true),
        }
    }

    fn summarize(&self, _: &Decoded<Placement>, members: &[MemberStatus<Pods>]) -> impl Serialize {
        let ready = members.iter().filter_map(|member| member.status).map(|own| own.ready_replicas);
        Pods { ready_replicas: ready.fold(0, i32::saturating_add) }
    }
}

/// Places the Placements of `hub` in the members of `registry`.
pub fn start(hub: &InformerManager, registry: &ClusterRegistry) -> Result<Propagator, Error> {
    let fleet = Federation::new(registry.clone());
    let placements = hub.informer(Watch::of::<Placement>());
    let copies = fleet.informer(Watch::of::<Deployment>().labels(NAME)?).typed();
    let propagator = Propagator::builder(NAME, hub, &placements, &fleet)
        .related(&copies, |copy| Some((copy.namespace(), copy.name())))
        .start(Placer { copies, writer: registry.writer(NAME) });
    Ok(propagator)
}

fn deployment(placement: &Placement) -> Deployment {
    let labels = Some([(NAME.to_owned(), placement.name_any())].into());
    let image = Some(placement.spec.image.clone());
    let containers = vec![Container { name: "main".into(), image, ..Default::default() }];
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: labels.clone(), ..Default::default() }),
        spec: Some(PodSpec { containers, ..Default::default() }),
    };
    let selector = LabelSelector { match_labels: labels.clone(), ..Default::default() };
    let (name, namespace) = (Some(placement.name_any()), placement.namespace());
    let replicas = Some(placement.spec.replicas);
    Deployment {
        metadata: ObjectMeta { name, namespace, labels, ..Default::default() },
        spec: Some(DeploymentSpec { replicas, selector, template, ..Default::default() }),
        status: None,
    }
}

fn is_copy(deployment: &Deployment) -> bool {
    deployment.labels().contains_key(NAME)
}

fn is_current(copy: &Deployment, placement: &Placement) -> bool {
    let Some(spec) = &copy.spec else { return false };
    let mut containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
    spec.replicas == Some(placement.spec.replicas)
        && containers.any(|own| own.image.as_ref() == Some(&placement.spec.image))
}

fn pods(copy: &Deployment) -> Pods {
    Pods { ready_replicas: copy.status.as_ref().and_then(|own| own.ready_replicas).unwrap_or(0) }
}
