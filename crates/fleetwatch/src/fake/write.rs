//! The rules for creating, changing and deleting objects.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinitionCondition, CustomResourceDefinitionSpec,
        CustomResourceDefinitionStatus,
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Time},
};
use kube::{
    ResourceExt,
    core::{DynamicObject, ObjectMeta},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    definition::Definition,
    failure::{Failure, already_exists, bad_request, conflict, invalid, not_modelled},
    request::Target,
    store::{Name, Store},
    validation,
};
use crate::GroupResource;

type Written = Result<Arc<DynamicObject>, Failure>;

pub(super) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> Failure {
    bad_request(format_args!("the body is malformed: {error}"))
}

pub(super) fn create(store: &mut Store, target: &Target, mut object: DynamicObject) -> Written {
    let (definition, resource) = (&target.definition, target.definition.resource());
    admit(target, &mut object)?;
    if definition.info.is_namespaced() {
        let namespace = target.namespace.clone();
        let namespace = namespace.ok_or_else(|| bad_request("the path names no namespace"))?;
        store
            .collection(&GroupResource::new("", "namespaces"))?
            .get(&(String::new(), namespace))?;
    }
    let metadata = &mut object.metadata;
    if metadata.resource_version.is_some() {
        return Err(bad_request("a new object cannot have a resourceVersion"));
    }
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(5).collect();
    let name = metadata.name.take().or_else(|| Some(metadata.generate_name.clone()? + &suffix));
    let name = name.ok_or_else(|| invalid("metadata.name is missing"))?;
    validation::check_name(definition, &name)?;
    if store.collection(resource)?.get(&target.named(&name)).is_ok() {
        return Err(already_exists(resource, &name));
    }
    object.metadata = ObjectMeta {
        name: Some(name.clone()),
        uid: Some(uid()),
        creation_timestamp: Some(now()),
        generation: definition.has_generation.then_some(1),
        deletion_timestamp: None,
        deletion_grace_period_seconds: None,
        ..object.metadata
    };
    // A kubelet registers its node together with the status.
    if definition.has_status && *resource != GroupResource::new("", "nodes") {
        set_status(&mut object, None);
    }
    if definition.is_crds() {
        establish(store, &mut object)?;
    }
    store.put(resource, target.named(&name), object)
}

pub(super) fn replace(
    store: &mut Store,
    target: &Target,
    name: Name,
    mut new: DynamicObject,
) -> Written {
    let (definition, resource) = (&target.definition, target.definition.resource());
    admit(target, &mut new)?;
    if new.metadata.name.as_ref() != Some(&name.1) {
        return Err(bad_request("the object's name is not the one in the path"));
    }
    let old = store.collection(resource)?.get(&name)?;
    let ObjectMeta { uid, resource_version, .. } = &new.metadata;
    check_preconditions(resource, &old, uid.as_ref(), resource_version.as_ref())?;
    if definition.needs_version && resource_version.is_none() {
        return Err(invalid("metadata.resourceVersion must be specified for an update"));
    }
    let new = updated(target, &old, new);
    if new == *old {
        return Ok(old);
    }
    if definition.is_crds() && new.data.get("spec") != old.data.get("spec") {
        return Err(not_modelled("changing a CustomResourceDefinition"));
    }
    if old.metadata.deletion_timestamp.is_some() {
        if new.finalizers().iter().any(|finalizer| !old.finalizers().contains(finalizer)) {
            return Err(invalid("no finalizer can be added to an object that is being deleted"));
        }
        if new.finalizers().is_empty() {
            return remove(store, definition, name, Arc::new(new));
        }
    }
    store.put(resource, name, new)
}

pub(super) fn patch(
    store: &mut Store,
    target: &Target,
    name: Name,
    (media_type, body): (&str, &[u8]),
) -> Written {
    enum Patch {
        Merge(Value),
        Json(json_patch::Patch),
    }
    let patch = match media_type {
        "application/merge-patch+json" => Patch::Merge(decode(body)?),
        "application/json-patch+json" => Patch::Json(decode(body)?),
        other => return Err(not_modelled(format_args!("{other}; use a merge patch"))),
    };
    let old = store.collection(target.definition.resource())?.get(&name)?;
    let mut document = serde_json::to_value(&old).map_err(malformed)?;
    match patch {
        Patch::Merge(patch) => json_patch::merge(&mut document, &patch),
        Patch::Json(patch) => json_patch::patch(&mut document, &patch).map_err(invalid)?,
    }
    let mut new: DynamicObject = serde_json::from_value(document).map_err(invalid)?;
    new.metadata.resource_version = new.resource_version().or_else(|| old.resource_version());
    replace(store, target, name, new)
}

pub(super) fn delete(
    store: &mut Store,
    target: &Target,
    name: Name,
    options: DeleteOptions,
) -> Written {
    let (definition, resource) = (&target.definition, target.definition.resource());
    if definition.is_namespaces() {
        return Err(not_modelled("deleting a namespace"));
    }
    if options.dry_run.is_some_and(|stages| !stages.is_empty()) {
        return Err(not_modelled("dry runs"));
    }
    if options.orphan_dependents == Some(true)
        || options.propagation_policy.is_some_and(|policy| policy != "Background")
    {
        return Err(not_modelled("foreground or orphaning deletion"));
    }
    let old = store.collection(resource)?.get(&name)?;
    let wanted = options.preconditions.unwrap_or_default();
    check_preconditions(resource, &old, wanted.uid.as_ref(), wanted.resource_version.as_ref())?;
    if old.finalizers().is_empty() {
        return remove(store, definition, name, old);
    }
    if old.metadata.deletion_timestamp.is_some() {
        return Ok(old);
    }
    let mut new = Arc::unwrap_or_clone(old);
    new.metadata.deletion_timestamp = Some(now());
    new.metadata.deletion_grace_period_seconds = Some(0);
    new.metadata.generation = new.metadata.generation.map(|generation| generation + 1);
    store.put(resource, name, new)
}

fn remove(
    store: &mut Store,
    definition: &Definition,
    name: Name,
    last: Arc<DynamicObject>,
) -> Written {
    if definition.is_crds() {
        store.withdraw(Definition::of_crd(crd_spec(&last)?)?.resource())?;
    }
    store.remove(definition.resource(), name).map(|()| last)
}

/// Checks that the object belongs at the target, and gives it the form in which it is stored.
fn admit(target: &Target, object: &mut DynamicObject) -> Result<(), Failure> {
    let types = target.definition.types();
    if *object.types.get_or_insert_with(|| types.clone()) != types {
        return Err(bad_request(format_args!("the object is no {} at this version", types.kind)));
    }
    let own = &mut object.metadata;
    for text in [&mut own.name, &mut own.namespace, &mut own.uid, &mut own.resource_version] {
        text.take_if(|text| text.is_empty());
    }
    let namespace = std::mem::replace(&mut own.namespace, target.namespace.clone());
    if namespace.zip(target.namespace.as_ref()).is_some_and(|(own, path)| own != *path) {
        return Err(bad_request("the object's namespace is not the one in the path"));
    }
    own.labels.take_if(|labels| labels.is_empty());
    own.annotations.take_if(|annotations| annotations.is_empty());
    own.finalizers.take_if(|finalizers| finalizers.is_empty());
    own.owner_references.take_if(|owners| owners.is_empty());
    validation::check_labels(object)?;
    if target.definition.is_built_in && !target.definition.is_crds() {
        validation::drop_empty_maps(&mut object.data);
    }
    if target.definition.is_secrets() {
        normalize_secret(object)?;
    }
    Ok(())
}

/// `stringData` is only a way to write `data`, and is never stored.
fn normalize_secret(object: &mut DynamicObject) -> Result<(), Failure> {
    let json = serde_json::to_value(&*object).map_err(malformed)?;
    let mut secret: Secret = serde_json::from_value(json).map_err(malformed)?;
    for (key, text) in secret.string_data.take().into_iter().flatten() {
        secret.data.get_or_insert_default().insert(key, ByteString(text.into_bytes()));
    }
    secret.type_.get_or_insert_with(|| "Opaque".into());
    *object = serde_json::to_value(secret).and_then(serde_json::from_value).map_err(malformed)?;
    Ok(())
}

fn check_preconditions(
    resource: &GroupResource,
    old: &DynamicObject,
    uid: Option<&String>,
    version: Option<&String>,
) -> Result<(), Failure> {
    let ObjectMeta { uid: own_uid, resource_version: own_version, .. } = &old.metadata;
    for (field, wanted, own) in [("uid", uid, own_uid), ("resourceVersion", version, own_version)] {
        if wanted.is_some() && wanted != own.as_ref() {
            return Err(conflict(resource, &old.name_any(), field));
        }
    }
    Ok(())
}

/// What is stored when `old` is replaced with `new`, still at the old version.
fn updated(target: &Target, old: &DynamicObject, mut new: DynamicObject) -> DynamicObject {
    if target.status {
        let mut kept = old.clone();
        set_status(&mut kept, new.data.get("status"));
        return kept;
    }
    if target.definition.has_status {
        set_status(&mut new, old.data.get("status"));
    }
    let (changed, old) = (new.data != old.data, old.metadata.clone());
    let metadata = ObjectMeta {
        uid: old.uid,
        resource_version: old.resource_version,
        creation_timestamp: old.creation_timestamp,
        deletion_timestamp: old.deletion_timestamp,
        deletion_grace_period_seconds: old.deletion_grace_period_seconds,
        generation: old.generation.map(|generation| generation + i64::from(changed)),
        ..new.metadata
    };
    DynamicObject { metadata, ..new }
}

fn set_status(object: &mut DynamicObject, status: Option<&Value>) {
    if let Some(fields) = object.data.as_object_mut() {
        match status.filter(|status| !status.is_null()) {
            Some(status) => fields.insert("status".into(), status.clone()),
            None => fields.remove("status"),
        };
    }
}

/// Serves the resource that a new CustomResourceDefinition defines.
fn establish(store: &mut Store, crd: &mut DynamicObject) -> Result<(), Failure> {
    let spec = crd_spec(crd)?;
    let condition = |name: &str| CustomResourceDefinitionCondition {
        type_: name.into(),
        status: "True".into(),
        ..Default::default()
    };
    let status = CustomResourceDefinitionStatus {
        accepted_names: Some(spec.names.clone()),
        conditions: Some(["NamesAccepted", "Established"].map(condition).into()),
        ..Default::default()
    };
    set_status(crd, Some(&serde_json::to_value(status).map_err(malformed)?));
    let definition = Definition::of_crd(spec)?;
    let resource = definition.resource().to_string();
    if crd.name_any() != resource {
        return Err(invalid(format_args!("metadata.name must be {resource:?}")));
    }
    match store.serve(definition) {
        true => Ok(()),
        false => Err(not_modelled(format_args!("a definition of {resource}, which it serves"))),
    }
}

fn crd_spec(crd: &DynamicObject) -> Result<CustomResourceDefinitionSpec, Failure> {
    Deserialize::deserialize(&crd.data["spec"]).map_err(invalid)
}

/// In whole seconds, as it goes on the wire.
fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

fn uid() -> String {
    let digits = |count| std::iter::repeat_with(|| fastrand::digit(16)).take(count).collect();
    [8, 4, 4, 4, 12].map::<_, String>(digits).join("-")
}
