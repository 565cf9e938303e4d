//! What a cached object should be, worked out on serde_json's tree.

use fleetwatch::{Object, Projection, fuzzing};
use serde_json::{Value, value::RawValue};

/// No name or other header field can pass its limit in an input shorter than this.
const SMALLEST_LIMIT: usize = 8 << 10;

/// A projection, as it was asked for.
#[derive(Default)]
pub struct Model<'a> {
    pub metadata_only: bool,
    pub keep_managed_fields: bool,
    /// Only those that [`fuzzing::projection`] accepts.
    pub pointers: Vec<&'a str>,
}

/// The tree, unless the input is not JSON or holds a key that serde_json reserves for itself.
pub fn parse(json: &[u8]) -> Option<Value> {
    let is_reserved = String::from_utf8_lossy(json).contains("$serde_json");
    serde_json::from_slice(json).ok().filter(|_| !is_reserved)
}

impl Model<'_> {
    pub fn projection(&self) -> Projection {
        fuzzing::projection(self.metadata_only, self.keep_managed_fields, &self.pointers)
            .expect("each pointer was accepted alone")
    }

    /// Checks what became of `json`: an object, or `None` if it was refused.
    pub fn check(&self, json: &[u8], object: Option<&Object>) {
        if let Some(object) = object {
            let kept = String::from_utf8(object.json()).expect("an object is UTF-8");
            serde_json::from_str::<&RawValue>(&kept).expect("an object is JSON");
            assert!(!kept.contains(['\n', '\r']));
        }
        let Some(sent) = parse(json) else { return };
        match object {
            Some(object) => self.compare(&sent, object),
            // A tree hides the first of two equal keys, whose value may be why it was refused.
            None if is_usable(&sent) && json.len() < SMALLEST_LIMIT => {
                let plain = sent.to_string();
                let object = fuzzing::pack(plain.as_bytes(), &self.projection());
                assert!(object.is_ok() && plain.len() != json.len(), "a usable object was refused");
            }
            None => {}
        }
    }

    fn compare(&self, sent: &Value, object: &Object) {
        assert!(is_usable(sent));
        let mut expected = self.prune(sent, "");
        expected["kind"] = "Pod".into();
        expected["apiVersion"] = "v1".into();
        assert_eq!(object.decode::<Value>().expect("it is no deeper than its source"), expected);

        let field = |key: &str| sent["metadata"][key].as_str().unwrap_or_default();
        assert_eq!(object.name(), field("name"));
        assert_eq!(object.namespace().unwrap_or_default(), field("namespace"));
        assert_eq!(object.uid(), field("uid"));
        assert_eq!(object.resource_version(), field("resourceVersion"));
        let labels = sent["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
        let mut labels = Vec::from_iter(labels);
        labels.sort_unstable();
        assert_eq!(Vec::from_iter(object.labels()), labels);
    }

    fn prune(&self, value: &Value, at: &str) -> Value {
        let member = |key: &str, value: &Value| {
            let pointer = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
            let dropped = self.pointers.contains(&pointer.as_str())
                || (self.metadata_only && at.is_empty() && key != "metadata")
                || (!self.keep_managed_fields && pointer == "/metadata/managedFields");
            (!dropped).then(|| self.prune(value, &pointer))
        };
        match value {
            Value::Object(members) => Value::Object(
                members.iter().filter_map(|(k, v)| Some((k.clone(), member(k, v)?))).collect(),
            ),
            Value::Array(all) => Value::Array(
                all.iter().enumerate().filter_map(|(i, v)| member(&i.to_string(), v)).collect(),
            ),
            scalar => scalar.clone(),
        }
    }
}

fn is_usable(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let is_text = |key: &&str| metadata[*key].is_string() || metadata[*key].is_null();
    metadata["name"].as_str().is_some_and(|name| !name.is_empty())
        && ["namespace", "uid", "resourceVersion"].iter().all(is_text)
}
