//! The fields of a kubeconfig. As in Go, a field that is absent, null or empty is not set, and an
//! unknown one is ignored.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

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

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct Context {
    pub(super) cluster: String,
    pub(super) user: String,
    pub(super) namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) tls_server_name: String,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) certificate_authority: String,
    pub(super) certificate_authority_data: String,
    pub(super) proxy_url: String,
    pub(super) disable_compression: bool,
    pub(super) extensions: Vec<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct Extension {
    pub(super) name: String,
    pub(super) extension: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
pub(super) struct User {
    pub(super) client_certificate: String,
    pub(super) client_certificate_data: String,
    pub(super) client_key: String,
    pub(super) client_key_data: String,
    pub(super) token: String,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: String,
    pub(super) username: String,
    pub(super) password: String,
    #[serde(rename = "as")]
    pub(super) as_user: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<Option<String>>,
    pub(super) as_user_extra: BTreeMap<String, Vec<Option<String>>>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct AuthProvider {
    pub(super) name: String,
    pub(super) config: OidcConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
pub(super) struct OidcConfig {
    pub(super) idp_issuer_url: String,
    pub(super) idp_certificate_authority: String,
    pub(super) idp_certificate_authority_data: String,
    pub(super) client_id: String,
    pub(super) client_secret: String,
    pub(super) id_token: String,
    pub(super) refresh_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping")]
pub(super) struct Exec {
    pub(super) command: String,
    pub(super) args: Vec<Option<String>>,
    pub(super) env: Vec<Variable>,
    pub(super) api_version: String,
    pub(super) install_hint: String,
    pub(super) provide_cluster_info: bool,
    pub(super) interactive_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

/// Gives an entry's body its type. The error names the field, and never its value.
pub(super) fn typed<T: DeserializeOwned>(mut body: Value) -> Result<T, String> {
    if body.is_null() {
        body = Value::Object(serde_json::Map::new());
    }
    drop_nulls(&mut body);
    serde_path_to_error::deserialize(body).map_err(|error| {
        let field = if error.path().iter().next().is_some() {
            error.path().to_string()
        } else {
            "it".to_owned()
        };
        // What precedes this in serde's message quotes the value.
        match error.inner().to_string().rsplit_once(", expected ") {
            Some((_, "a string")) => format!("{field} must be a string; put it in quotes"),
            Some((_, "a boolean")) => format!("{field} must be true or false, without quotes"),
            Some((_, "a sequence")) => format!("{field} must be a list"),
            Some((_, "a map" | "a mapping")) => format!("{field} must be a mapping"),
            _ => format!("{field} is malformed"),
        }
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            // An extension goes to a plugin as it was written.
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "extension")
                .for_each(|(_, value)| drop_nulls(value));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
