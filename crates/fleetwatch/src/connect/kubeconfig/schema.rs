//! From a parsed file to kube's types for clusters, users and contexts.
//!
//! kube's `Kubeconfig` fails as a whole on a mistake in one entry, and on some things that Go takes
//! for a field that is not set. So the lists are read here, and each entry is typed by itself.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::Context;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};

/// The extension of a cluster that is passed on to exec plugins.
pub(in crate::connect) const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Document {
    pub(super) kind: Option<String>,
    pub(super) current_context: Option<String>,
    #[serde(deserialize_with = "present")]
    pub(super) clusters: Option<List>,
    #[serde(deserialize_with = "present")]
    pub(super) users: Option<List>,
    #[serde(deserialize_with = "present")]
    pub(super) contexts: Option<List>,
}

/// The list may be null, and so may its items.
pub(super) type List = Option<Vec<Option<Named>>>;

/// Tells a key that is null from one that is absent.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<List>, D::Error> {
    List::deserialize(deserializer).map(Some)
}

/// An item of one of the three lists. Its body is typed in a second step, so that a mistake in it
/// does not fail the file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub(super) name: Option<String>,
    pub(super) cluster: Value,
    pub(super) user: Value,
    pub(super) context: Value,
}

/// Gives the body of a cluster or a user its type. The error names the field, and never its value.
pub(super) fn typed<T: DeserializeOwned>(body: Value) -> Result<T, String> {
    deserialize(set_fields(body)?)
}

/// The same for a context, which need not name a cluster.
pub(super) fn context(body: Value) -> Result<Context, String> {
    let mut fields = set_fields(body)?;
    fields.entry("cluster").or_insert("".into());
    deserialize(fields)
}

fn set_fields(body: Value) -> Result<Map<String, Value>, String> {
    match body {
        Value::Null => Ok(Map::new()),
        Value::Object(mut fields) => {
            // No other extension is used, and this one goes to the plugin as it was written.
            if let Some(Value::Array(items)) = fields.get_mut("extensions") {
                items.retain(|item| item["name"] == EXEC_EXTENSION && !item["extension"].is_null());
            }
            normalise(&mut fields);
            Ok(fields)
        }
        _ => Err("it must be a mapping".to_owned()),
    }
}

/// Removes or rewrites what kubectl accepts and kube's types refuse.
fn normalise(fields: &mut Map<String, Value>) {
    fields.retain(|name, value| !(value.is_null() || name == "interactiveMode" && value == ""));
    for (name, value) in fields {
        match (name.as_str(), value) {
            ("env", Value::Array(items)) => {
                for variable in items.iter_mut().filter_map(Value::as_object_mut) {
                    variable
                        .retain(|key, text| (key == "name" || key == "value") && !text.is_null());
                }
            }
            // Go also reads bytes from a list of numbers, which is how its YAML library writes them.
            (_, value @ Value::Array(_)) if name.ends_with("-data") => {
                if let Ok(bytes) = Vec::<u8>::deserialize(&*value) {
                    *value = STANDARD.encode(bytes).into();
                }
            }
            (_, Value::Array(items)) => {
                items.iter_mut().filter(|item| item.is_null()).for_each(|item| *item = "".into());
            }
            (_, Value::Object(fields)) => normalise(fields),
            _ => {}
        }
    }
}

fn deserialize<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, String> {
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
        let (field, message) = (error.path(), error.inner().to_string());
        // Only the end of serde's message is kept, because the part before it quotes the value,
        // which may be secret.
        match message.rsplit_once(", expected ").map(|(_, expected)| expected) {
            Some("a string") => format!("{field} must be a string; put it in quotes"),
            Some("a boolean") => format!("{field} must be true or false, without quotes"),
            Some("a sequence") => format!("{field} must be a list"),
            Some(choice) if choice.starts_with("one of ") => {
                format!("{field} must be {}", choice.replace('`', ""))
            }
            Some(other) if other == "a map" || other.starts_with("struct ") => {
                format!("{field} must be a mapping")
            }
            None if message == "missing field `name`" => format!("{field}.name is not set"),
            _ => format!("{field} is malformed"),
        }
    })
}
