//! How a client proves that it holds what the servers hold. `bench/go/peer/digest.go` must agree.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Wrapping sums of FNV-1a hashes, so that order does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// How many objects there are.
    pub objects: u64,
    /// Covers the cluster, namespace, name, UID and version of every object.
    identities: u64,
    /// Covers every value in the sixteenth of the objects whose UID starts with 0.
    contents: u64,
}

impl Digest {
    /// Adds an object, given its cluster, namespace, name, UID and version.
    pub fn add<E>(
        &mut self,
        identity @ [_, _, _, uid, _]: [&str; 5],
        tree: impl FnOnce() -> Result<Value, E>,
    ) -> Result<(), E> {
        self.objects += 1;
        self.identities = self.identities.wrapping_add(hash(&identity.join("/")));
        if uid.starts_with('0') {
            let tree = tree()?;
            let parts = ["metadata", "spec", "status", "data", "message"]
                .map(|part| leaves(&format!("{uid}/{part}"), &tree[part]));
            self.contents = parts.into_iter().fold(self.contents, u64::wrapping_add);
        }
        Ok(())
    }
}

/// Typed clients add or omit zero values and respell quantities, so neither may count.
fn leaves(path: &str, value: &Value) -> u64 {
    match value {
        Value::Object(members) => (members.iter())
            .map(|(key, member)| leaves(&format!("{path}/{key}"), member))
            .fold(0, u64::wrapping_add),
        Value::Array(elements) => (elements.iter().enumerate())
            .map(|(index, element)| leaves(&format!("{path}/{index}"), element))
            .fold(0, u64::wrapping_add),
        Value::String(_) if path.contains("/resources/") || path.contains("/emptyDir/") => {
            hash(path)
        }
        Value::String(text) if !matches!(&**text, "" | "0") => hash(&format!("{path}={text}")),
        Value::Number(number) if number.as_i64() != Some(0) => hash(&format!("{path}={number}")),
        Value::Bool(true) => hash(&format!("{path}=true")),
        _ => 0,
    }
}

fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
