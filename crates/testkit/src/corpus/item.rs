//! One version of one generated object.

use std::{fmt, net::Ipv4Addr, sync::Arc};

use fastrand::Rng;
use serde_json::{Value, json};

use super::stencil::{Identity, Stencil};

/// One version of one object. It is small: its JSON is written when asked for.
#[derive(Clone)]
pub struct Item {
    stencil: Arc<Stencil>,
    identity: Identity,
}

impl Item {
    pub(super) fn new(
        stencil: &Arc<Stencil>,
        name: String,
        host: Ipv4Addr,
        random: &mut Rng,
    ) -> Self {
        let (seed, resource_version) = (random.u64(..), random.u64(100_000_000..1_000_000_000));
        let identity = Identity { name, host, seed, resource_version, revision: 0 };
        Self { stencil: Arc::clone(stencil), identity }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Its namespace, unless it is a node.
    pub fn namespace(&self) -> Option<&str> {
        self.stencil.namespace.as_deref()
    }

    /// Its version. Until [`next_version`](Self::next_version) sets it, it is below a billion.
    pub fn resource_version(&self) -> u64 {
        self.identity.resource_version
    }

    /// The same object after a change of status: a pod's containers restart, a node sends a
    /// heartbeat, a custom resource is reconciled.
    #[must_use]
    pub fn next_version(&self, resource_version: u64) -> Self {
        let mut next = self.clone();
        next.identity.resource_version = resource_version;
        next.identity.revision += 1;
        next
    }

    /// The object as a GET returns it.
    pub fn json(&self) -> String {
        let mut json = String::new();
        self.write(true, &mut json);
        json
    }

    /// The line of a watch that reports it, in an event of a type such as `ADDED`.
    pub fn event(&self, event_type: &str) -> String {
        let mut line = format!(r#"{{"type":{},"object":"#, json!(event_type));
        self.write(true, &mut line);
        line + "}\n"
    }

    /// The object as a tree.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json()).expect("a stencil is JSON")
    }

    /// The object without the metadata that a server sets, ready to be created on a real one.
    /// The status of a pod or a custom resource must be written in a second request.
    pub fn manifest(&self) -> Value {
        let mut object = self.value();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            for key in
                ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]
            {
                metadata.remove(key);
            }
        }
        object
    }

    fn write(&self, with_kind: bool, out: &mut String) {
        out.push('{');
        if with_kind {
            let Stencil { kind, api_version, .. } = *self.stencil;
            out.extend([r#""kind":""#, kind, r#"","apiVersion":""#, api_version, r#"","#]);
        }
        self.stencil.fill(&self.identity, out);
        out.push('}');
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, namespace) = (self.stencil.kind, self.namespace().unwrap_or_default());
        write!(f, "{kind} {namespace}/{} at {}", self.name(), self.resource_version())
    }
}

/// One page of a list. As from a real server, items of a built-in kind do not state their kind.
pub fn page(items: &[Item], resource_version: u64, continue_token: Option<&str>) -> String {
    let (kind, api_version) =
        items.first().map_or(("", "v1"), |item| (item.stencil.kind, item.stencil.api_version));
    let mut metadata = json!({"resourceVersion": resource_version.to_string()});
    if let Some(token) = continue_token {
        metadata["continue"] = token.into();
    }
    let mut page = format!(
        r#"{{"kind":"{kind}List","apiVersion":"{api_version}","metadata":{metadata},"items":["#
    );
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            page.push(',');
        }
        item.write(api_version != "v1", &mut page);
    }
    page + "]}\n"
}
