//! The writes that most controllers make.

mod events;
mod finalizers;

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
    core::TypeMeta,
};
use serde::{Serialize, de::DeserializeOwned};

use self::events::Recorders;
use crate::{
    ClusterRegistry, Decoded, Discovery, Error, InformerManager, Object, Reason, ResourceInfo,
    ResourceName,
};

/// Writes to clusters under one controller's name, from [`ClusterRegistry::writer`] or
/// [`InformerManager::writer`].
///
/// ```
/// use fleetwatch::{ClusterRegistry, Object};
/// use k8s_openapi::api::core::v1::ConfigMap;
///
/// # async fn example(registry: ClusterRegistry, owner: Object, settings: ConfigMap) -> Result<(), fleetwatch::Error> {
/// let writer = registry.writer("example.com/settings");
/// writer.apply("eu-1", &settings).await?;
/// writer.apply_owned(&owner, &settings).await?;
/// # Ok(())
/// # }
/// ```
///
/// A method that takes an [`Object`] acts in that object's own cluster. Every failure has a stable
/// [`Reason`], as the conversion of kube's errors to an [`Error`] describes.
///
/// # Cancellation and drop
///
/// A write that is cancelled, or whose answer is lost, may still take effect. Clones are cheap, and
/// keep their registry or manager running.
#[derive(Clone)]
pub struct Writer {
    clusters: Clusters,
    /// The field manager, and the controller that Events name.
    name: Arc<str>,
    recorders: Arc<Recorders>,
}

#[derive(Clone)]
enum Clusters {
    Fleet(ClusterRegistry),
    One(InformerManager),
}

impl ClusterRegistry {
    /// A writer for every member. `controller` is its field manager, and names it in Events.
    pub fn writer(&self, controller: &str) -> Writer {
        Writer::new(Clusters::Fleet(self.clone()), controller)
    }
}

impl InformerManager {
    /// A writer for this cluster alone. `controller` is its field manager, and names it in Events.
    pub fn writer(&self, controller: &str) -> Writer {
        Writer::new(Clusters::One(self.clone()), controller)
    }
}

impl Writer {
    fn new(clusters: Clusters, name: &str) -> Self {
        Self { clusters, name: name.into(), recorders: Arc::default() }
    }

    /// Reads one object from the server. Unlike a cache, that is never behind a write.
    ///
    /// # Errors
    ///
    /// If the request fails, or the object does not fit `K`.
    pub async fn get<K>(
        &self,
        cluster: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Decoded<K>>, Error>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let fetcher =
            self.member(cluster)?.fetcher(ResourceName::of::<K>(), namespace, name, Duration::ZERO);
        fetcher.get().await?.object().cloned().map(Decoded::new).transpose()
    }

    /// Creates or updates `object` in `cluster` by server-side apply, and returns what is stored.
    ///
    /// It takes over fields that others have set. A field that it applied before, and that `object`
    /// now lacks, is removed. `K` may be a `DynamicObject`.
    ///
    /// # Errors
    ///
    /// If the request fails. [`Reason::InvalidInput`] if `object` lacks its type, name or namespace,
    /// or has owner references: one that was copied from another cluster would have the garbage
    /// collector delete the object. Use [`apply_owned`](Self::apply_owned) to set one.
    pub async fn apply<K: Serialize + DeserializeOwned>(
        &self,
        cluster: &str,
        object: &K,
    ) -> Result<K, Error> {
        self.send_apply(cluster, to_dynamic(object)?, None).await
    }

    /// As [`apply`](Self::apply), in the cluster of `owner`, which becomes the object's controller.
    /// The garbage collector then deletes the object with its owner.
    ///
    /// # Errors
    ///
    /// As `apply`. [`Reason::InvalidInput`] if the owner has a namespace that the object is not in.
    pub async fn apply_owned<K: Serialize + DeserializeOwned>(
        &self,
        owner: &Object,
        object: &K,
    ) -> Result<K, Error> {
        self.send_apply(owner.cluster(), to_dynamic(object)?, Some(owner)).await
    }

    /// Deletes `object`, but never a newer one of the same name. Its dependents go in the
    /// background. It is no error if the object has gone already.
    ///
    /// # Errors
    ///
    /// If the request fails.
    pub async fn delete(&self, object: &Object) -> Result<(), Error> {
        let same_uid = Preconditions { uid: Some(object.uid().to_owned()), resource_version: None };
        let parameters = DeleteParams::background().preconditions(same_uid);
        match self.api_of(object)?.delete(object.name(), &parameters).await.map_err(Error::from) {
            Err(error) if !matches!(error.reason(), Reason::NotFound | Reason::Conflict) => {
                Err(error.during(format_args!("cannot delete {}", object.key())))
            }
            _ => Ok(()),
        }
    }

    /// Sends a merge patch of the status, which fails unless `object` is the newest version.
    pub(crate) async fn patch_status(
        &self,
        object: &Object,
        status: &impl Serialize,
    ) -> Result<DynamicObject, Error> {
        let patch = Guarded { metadata: Version::of(object, None), status: Some(status) };
        let patched = self
            .api_of(object)?
            .patch_status(object.name(), &self.merging(), &patch.to_patch()?)
            .await;
        patched.map_err(|error| {
            Error::from(error).during(format_args!("cannot write the status of {}", object.key()))
        })
    }

    async fn send_apply<K: DeserializeOwned>(
        &self,
        cluster: &str,
        mut object: DynamicObject,
        owner: Option<&Object>,
    ) -> Result<K, Error> {
        let (types, name) = (
            object.types.clone().unwrap_or_default(),
            object.metadata.name.clone().unwrap_or_default(),
        );
        let applied = async {
            let member = self.member(cluster)?;
            let resource = resolve(&member, &types).await?;
            let namespace = object.metadata.namespace.clone().filter(|_| resource.is_namespaced());
            if object.metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty()) {
                return Err(Error::invalid_input(
                    "it has owner references, which do not hold across clusters; use apply_owned",
                ));
            }
            if owner
                .and_then(Object::namespace)
                .is_some_and(|own| Some(own) != namespace.as_deref())
            {
                return Err(Error::invalid_input("it is not in its owner's namespace"));
            }
            object.metadata.owner_references = owner.map(|owner| vec![controller_reference(owner)]);
            let api = api(&member, &resource, namespace.as_deref(), &name)?;
            let stored = api
                .patch(&name, &PatchParams::apply(&self.name).force(), &Patch::Apply(&object))
                .await?;
            Ok(serde_json::to_value(stored)
                .and_then(serde_json::from_value)
                .map_err(kube::Error::SerdeError)?)
        };
        applied.await.map_err(|error| {
            error.during(format_args!("cannot apply {} {name:?} in {cluster}", types.kind))
        })
    }

    fn merging(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.name.to_string()), ..PatchParams::default() }
    }

    fn member(&self, cluster: &str) -> Result<InformerManager, Error> {
        match &self.clusters {
            Clusters::Fleet(registry) => registry.require(cluster),
            Clusters::One(manager) if manager.name() == cluster => Ok(manager.clone()),
            Clusters::One(manager) => Err(Error::invalid_input(format!(
                "this writer is for {}, and not for {cluster}",
                manager.name()
            ))),
        }
    }

    fn api_of(&self, object: &Object) -> Result<Api<DynamicObject>, Error> {
        api(&self.member(object.cluster())?, object.resource(), object.namespace(), object.name())
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A merge patch that the server refuses unless the object is still at one version.
#[derive(Serialize)]
struct Guarded<'a, S> {
    metadata: Version<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<S>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Version<'a> {
    resource_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalizers: Option<Vec<String>>,
}

impl<'a> Version<'a> {
    fn of(object: &'a Object, finalizers: Option<Vec<String>>) -> Self {
        Self { resource_version: object.resource_version(), finalizers }
    }
}

impl<S: Serialize> Guarded<'_, S> {
    fn to_patch(&self) -> Result<Patch<Box<serde_json::value::RawValue>>, Error> {
        let json = serde_json::value::to_raw_value(self);
        json.map(Patch::Merge)
            .map_err(|error| Error::invalid_input(format!("the patch is not JSON: {error}")))
    }
}

fn api(
    member: &InformerManager,
    resource: &ResourceInfo,
    namespace: Option<&str>,
    name: &str,
) -> Result<Api<DynamicObject>, Error> {
    resource.object_path(namespace, name)?;
    // kube puts names into the URL as they are.
    if let Some(name) = namespace.into_iter().chain([name]).find(|name| name.contains(['?', '#'])) {
        return Err(Error::invalid_input(format!("{name:?} cannot be a name")));
    }
    Ok(match namespace {
        Some(namespace) => {
            Api::namespaced_with(member.client(), namespace, &resource.api_resource())
        }
        None => Api::all_with(member.client(), &resource.api_resource()),
    })
}

/// Discovery is read only if the last one lacks the type.
async fn resolve(
    member: &InformerManager,
    TypeMeta { api_version, kind }: &TypeMeta,
) -> Result<ResourceInfo, Error> {
    if api_version.is_empty() || kind.is_empty() {
        return Err(Error::invalid_input("it has no apiVersion or no kind"));
    }
    let find = |discovery: Discovery| {
        discovery
            .versions()
            .find(|own| own.kind() == kind && own.api_version() == *api_version)
            .cloned()
    };
    let not_served = || {
        Error::new(
            Reason::NotServed,
            format!("the cluster does not serve that kind at {api_version}"),
        )
    };
    match member.discovery().and_then(find) {
        Some(resource) => Ok(resource),
        None => find(member.discover().await?).ok_or_else(not_served),
    }
}

fn to_dynamic(object: &impl Serialize) -> Result<DynamicObject, Error> {
    let dynamic = serde_json::to_value(object).and_then(serde_json::from_value);
    dynamic.map_err(|_| Error::invalid_input("what is to be applied is not a Kubernetes object"))
}

fn controller_reference(owner: &Object) -> OwnerReference {
    OwnerReference {
        api_version: owner.resource().api_version(),
        kind: owner.resource().kind().to_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
