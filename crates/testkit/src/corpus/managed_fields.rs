//! `metadata.managedFields`, which names every field that a writer has set.

use serde_json::Value;

use super::stencil::Slot;

/// Objects that are owned as a whole.
const ATOMIC: [&str; 5] =
    ["configMapKeyRef", "fieldRef", "nodeSelector", "secretKeyRef", "selector"];

/// The entry of the writer that created an object.
pub(super) fn creator(manager: &str, api_version: &str, metadata: &Value, spec: &Value) -> String {
    let mut entry = start(manager, api_version, Slot::CREATED);
    write_member("metadata", metadata, &mut entry);
    entry.push(',');
    write_member("spec", spec, &mut entry);
    entry + "}}"
}

/// The entry of the writer that reports an object's status.
pub(super) fn reporter(manager: &str, api_version: &str, status: &Value) -> String {
    let mut entry = start(manager, api_version, Slot::CHANGED.nth(4));
    write_member("status", status, &mut entry);
    entry + r#"},"subresource":"status"}"#
}

fn start(manager: &str, api_version: &str, time: Slot) -> String {
    format!(
        "{{\"manager\":\"{manager}\",\"operation\":\"Update\",\"apiVersion\":\"{api_version}\",\
         \"time\":\"{time}\",\"fieldsType\":\"FieldsV1\",\"fieldsV1\":{{"
    )
}

fn write_member(key: &str, value: &Value, out: &mut String) {
    out.push_str("\"f:");
    write_escaped(key, out);
    out.push_str("\":");
    match value {
        Value::Object(_) if !ATOMIC.contains(&key) => write_object(value, out),
        Value::Array(elements) if !merge_keys(key).is_empty() => {
            out.push_str(r#"{".":{}"#);
            for element in elements {
                let keys = merge_keys(key).iter().map(|key| format!("\"{key}\":{}", element[key]));
                out.push_str(",\"k:{");
                write_escaped(&Vec::from_iter(keys).join(","), out);
                out.push_str("}\":");
                write_object(if key == "ownerReferences" { &Value::Null } else { element }, out);
            }
            out.push('}');
        }
        _ => out.push_str("{}"),
    }
}

fn write_object(object: &Value, out: &mut String) {
    let Some(members) = object.as_object().filter(|members| !members.is_empty()) else {
        return out.push_str("{}");
    };
    out.push_str(r#"{".":{}"#);
    for (key, value) in members {
        out.push(',');
        write_member(key, value, out);
    }
    out.push('}');
}

fn write_escaped(text: &str, out: &mut String) {
    let quoted = Value::from(text).to_string();
    out.push_str(&quoted[1..quoted.len() - 1]);
}

/// The fields that identify an element of a list. Without any, the list is owned as a whole.
fn merge_keys(list: &str) -> &'static [&'static str] {
    match list {
        "containers" | "env" | "imagePullSecrets" | "initContainers" | "volumes" => &["name"],
        "addresses" | "conditions" => &["type"],
        "ownerReferences" => &["uid"],
        "podIPs" => &["ip"],
        "ports" => &["containerPort", "protocol"],
        "volumeMounts" => &["mountPath"],
        _ => &[],
    }
}
