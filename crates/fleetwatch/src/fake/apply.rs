//! Server-side apply, as a three-way merge with what each field manager last applied.
//!
//! Maps merge by key. Finalizers and owner references merge by item, and any other list is one value.

use std::sync::Arc;

use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Map, Value};

use super::{
    failure::{Failure, apply_conflict, bad_request, invalid},
    request::{Parameters, Target},
    store::{Applied, Fields, Name, Store},
    write,
};

/// The lists in the metadata that merge by item, each with the field that identifies an item.
const KEYED_LISTS: [(&str, Option<&str>); 2] =
    [("finalizers", None), ("ownerReferences", Some("uid"))];

/// Also returns whether the object is new.
pub(super) fn apply(
    store: &mut Store,
    target: &Target,
    name: Name,
    parameters: &Parameters,
    body: &[u8],
) -> Result<(Arc<DynamicObject>, bool), Failure> {
    let manager =
        parameters.field_manager.clone().ok_or_else(|| invalid("an apply needs a fieldManager"))?;
    let (manager, object) = ((manager, target.status), write::decode::<DynamicObject>(body)?);
    if object.types.is_none() || object.metadata.managed_fields.is_some() {
        return Err(bad_request(
            "an apply needs an apiVersion and a kind, and takes no managedFields",
        ));
    }
    if object.metadata.name.as_ref() != Some(&name.1) {
        return Err(bad_request("the object's name is not the one in the path"));
    }
    let wanted = flatten(&object)?;
    let (stored, is_new) = match store.collection(target.definition.resource())?.get(&name) {
        Err(missing) if target.status => return Err(missing),
        Err(_) => (write::create(store, target, object)?, true),
        Ok(old) => {
            let applied =
                store.applied.get(&old.uid().unwrap_or_default()).cloned().unwrap_or_default();
            let merged = merge(flatten(&old)?, &wanted, &manager, &applied, parameters.force)?;
            (write::replace(store, target, name, unflatten(merged, &old)?)?, false)
        }
    };
    let applied = store.applied.entry(stored.uid().unwrap_or_default()).or_default();
    for fields in applied.values_mut() {
        fields.retain(|path, value| wanted.get(path).is_none_or(|new| new == value));
    }
    applied.insert(manager, wanted);
    Ok((stored, is_new))
}

fn merge(
    mut live: Fields,
    wanted: &Fields,
    manager: &(String, bool),
    applied: &Applied,
    force: bool,
) -> Result<Fields, Failure> {
    // A field is a manager's alone if it still has the value that this manager, and no other, applied.
    let is_own = |path: &Vec<String>, value: &Value| {
        let mut managers = applied.iter().filter(|(_, fields)| fields.get(path) == Some(value));
        managers.next().is_some_and(|(name, _)| name == manager) && managers.next().is_none()
    };
    let is_contested = |(path, new): &(&Vec<String>, &Value)| {
        !is_identity(path) && live.get(*path).is_some_and(|old| old != *new && !is_own(path, old))
    };
    if let Some((path, _)) = wanted.iter().find(is_contested).filter(|_| !force) {
        return Err(apply_conflict(&path.join(".")));
    }
    live.retain(|path, value| is_identity(path) || !is_own(path, value));
    live.extend(wanted.clone());
    Ok(live)
}

/// These say which object is meant, and belong to no manager.
fn is_identity(path: &[String]) -> bool {
    match Vec::from_iter(path.iter().map(String::as_str))[..] {
        ["apiVersion" | "kind"] => true,
        ["metadata", field] => matches!(field, "name" | "namespace" | "uid" | "resourceVersion"),
        _ => false,
    }
}

fn flatten(object: &DynamicObject) -> Result<Fields, Failure> {
    fn add(path: Vec<String>, value: Value, fields: &mut Fields) {
        match value {
            Value::Null => {}
            Value::Object(map) if !map.is_empty() && !is_item(&path) => {
                map.into_iter()
                    .for_each(|(key, value)| add([&path[..], &[key]].concat(), value, fields));
            }
            Value::Array(items) if let Some(field) = item_key(&path) => {
                for item in items {
                    let key = field.map_or(&item, |field| &item[field]).to_string();
                    fields.insert([&path[..], &[key]].concat(), item);
                }
            }
            value => drop(fields.insert(path, value)),
        }
    }
    let mut fields = Fields::new();
    add(Vec::new(), serde_json::to_value(object).map_err(invalid)?, &mut fields);
    Ok(fields)
}

/// The items of keyed lists keep the order that they have in `old`.
fn unflatten(fields: Fields, old: &DynamicObject) -> Result<DynamicObject, Failure> {
    let mut root = Value::Object(Map::new());
    for (path, value) in fields {
        let parents = if is_item(&path) { &path[..2] } else { &path[..] };
        let place = parents.iter().fold(&mut root, |place, key| {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            &mut place[key]
        });
        match place {
            Value::Array(items) => items.push(value),
            _ if is_item(&path) => *place = Value::Array(vec![value]),
            _ => *place = value,
        }
    }
    let mut new: DynamicObject = serde_json::from_value(root).map_err(invalid)?;
    new.finalizers_mut().sort_by_key(|own| {
        old.finalizers().iter().position(|other| other == own).unwrap_or(usize::MAX)
    });
    new.owner_references_mut().sort_by_key(|own| {
        old.owner_references().iter().position(|other| other.uid == own.uid).unwrap_or(usize::MAX)
    });
    Ok(new)
}

fn item_key(path: &[String]) -> Option<Option<&'static str>> {
    let [metadata, list] = path else { return None };
    KEYED_LISTS.iter().find(|(name, _)| metadata == "metadata" && name == list).map(|(_, key)| *key)
}

fn is_item(path: &[String]) -> bool {
    path.len() == 3 && item_key(&path[..2]).is_some()
}
