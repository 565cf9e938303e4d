//! What a server refuses or leaves out, whatever the schema.

use kube::{ResourceExt, core::DynamicObject};
use serde_json::Value;

use super::{
    definition::Definition,
    failure::{Failure, invalid},
};
use crate::selector::label::syntax;

/// The keys under which the built-in kinds have maps. An empty struct, such as `emptyDir`, stays.
const MAPS: [&str; 8] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "requests",
];

pub(super) fn check_name(definition: &Definition, name: &str) -> Result<(), Failure> {
    let (is_valid, rule) = match (definition.info.group(), definition.info.plural()) {
        ("rbac.authorization.k8s.io", _) | ("", "events") => {
            (!matches!(name, "." | "..") && !name.contains(['/', '%']), "a segment of a path")
        }
        ("", "namespaces" | "services") => (
            syntax::is_subdomain(name) && name.len() <= 63 && !name.contains('.'),
            "a lower-case DNS label",
        ),
        _ => (syntax::is_subdomain(name), "a lower-case DNS name"),
    };
    is_valid
        .then_some(())
        .ok_or_else(|| invalid(format_args!("metadata.name: {name:?} is not {rule}")))
}

pub(super) fn check_labels(object: &DynamicObject) -> Result<(), Failure> {
    object.labels().iter().try_for_each(|(key, value)| {
        let checked = syntax::key(key).and_then(|_| syntax::value(value));
        checked.map(drop).map_err(|error| invalid(format_args!("metadata.labels: {error}")))
    })
}

pub(super) fn drop_empty_maps(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|key, member| {
            drop_empty_maps(member);
            !(MAPS.contains(&key.as_str()) && member.as_object().is_some_and(|map| map.is_empty()))
        }),
        Value::Array(elements) => elements.iter_mut().for_each(drop_empty_maps),
        _ => {}
    }
}
