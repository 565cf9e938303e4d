//! Field selectors: which fields a resource offers, and whether an object matches.

mod built_in;
#[cfg(test)]
mod tests;

use fleetwatch::{FieldSelector, Projection};

use crate::{definition::Definition, jsonpath::Node};

pub(crate) const NAME: &str = "metadata.name";
pub(crate) const NAMESPACE: &str = "metadata.namespace";

/// The fields that an API server lets clients select one resource by.
///
/// [`check`](Self::check) a request's selector once, then apply the [`FieldFilter`] to each object.
#[derive(Clone, Debug)]
pub(crate) struct Fields {
    /// All but the name, which is always offered, and the namespace.
    body: Vec<Field>,
    offers_namespace: bool,
    wording: Wording,
}

#[derive(Clone, Debug)]
struct Field {
    name: String,
    /// Dotted paths into the object. The first with a value gives the field's.
    paths: Vec<String>,
    /// The value where no path has one, since servers leave zeros out of their JSON.
    zero: &'static str,
}

/// Servers word their refusal differently from kind to kind.
#[derive(Clone, Debug)]
enum Wording {
    OnlyMetadata,
    Usual,
    Job,
    ResourceSlice { version: String },
}

/// A selector names a field that is not offered. The text is the real server's, for a 400.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UnsupportedField(String);

/// A selector that has been checked against one resource. The default matches everything.
///
/// An object matches if both [`matches_identity`](Self::matches_identity) and
/// [`matches_body`](Self::matches_body) hold, so most are decided without unpacking them.
#[derive(Clone, Debug, Default)]
pub(crate) struct FieldFilter {
    identity: FieldSelector,
    body: FieldSelector,
    /// Those that `body` names.
    fields: Vec<Field>,
}

impl Fields {
    /// The core group is `""`. `crd` is the resource's definition, if it is a custom one.
    pub(crate) fn for_resource(
        group: &str,
        version: &str,
        plural: &str,
        crd: Option<&Definition>,
    ) -> Self {
        match crd {
            Some(crd) => Self {
                body: crd.selectable_fields(version).map(Field::new).collect(),
                offers_namespace: crd.is_namespaced(),
                wording: Wording::Usual,
            },
            None => built_in::fields(group, version, plural),
        }
    }

    /// Refuses a selector that the real server would refuse, and prepares any other for matching.
    pub(crate) fn check(&self, selector: &FieldSelector) -> Result<FieldFilter, UnsupportedField> {
        let mut body = selector.clone();
        let mut identity = body.split_off(NAME);
        if self.offers_namespace {
            identity = identity.and(body.split_off(NAMESPACE));
        }
        let fields = body.fields().map(|name| {
            let field = self.body.iter().find(|field| field.name == name);
            field.cloned().ok_or_else(|| self.refuse(name))
        });
        let fields = fields.collect::<Result<_, _>>()?;
        Ok(FieldFilter { identity, body, fields })
    }

    fn refuse(&self, field: &str) -> UnsupportedField {
        UnsupportedField(match &self.wording {
            Wording::OnlyMetadata => {
                format!("{field:?} is not a known field selector: only {NAME:?}, {NAMESPACE:?}")
            }
            Wording::Usual => format!("field label not supported: {field}"),
            Wording::Job => format!("field label {field:?} not supported for Job"),
            Wording::ResourceSlice { version } => format!(
                "field label not supported for resource.k8s.io/{version}, Kind=ResourceSlice: {field}"
            ),
        })
    }
}

impl FieldFilter {
    /// Decides the requirements on `metadata.name` and `metadata.namespace`.
    pub(crate) fn matches_identity(&self, namespace: Option<&str>, name: &str) -> bool {
        self.identity.matches(|field| if field == NAME { name } else { namespace.unwrap_or("") })
    }

    /// Whether there are requirements for [`matches_body`](Self::matches_body) to decide.
    pub(crate) fn needs_body(&self) -> bool {
        !self.body.is_empty()
    }

    /// Decides all the other requirements. A field that the object lacks has its zero value.
    pub(crate) fn matches_body(&self, json: &[u8]) -> bool {
        let root = Node::root(json);
        self.body.matches(|name| {
            let field = self.fields.iter().find(|field| field.name == name);
            field.map(|field| field.read(root)).unwrap_or_default()
        })
    }

    /// Whether a cache with this projection lacks a field that the selector names.
    pub(crate) fn is_blind_under(&self, projection: &Projection) -> bool {
        self.needs_body()
            && (projection.is_metadata_only()
                || projection.dropped_fields().any(|pointer| self.depends_on(pointer)))
    }

    /// Whether the selector names a field at or below this JSON pointer.
    fn depends_on(&self, pointer: &str) -> bool {
        self.fields.iter().flat_map(|field| &field.paths).any(|path| {
            let mut keys = path.split('.');
            pointer.split('/').skip(1).all(|token| {
                keys.next().is_some_and(|key| key == token.replace("~1", "/").replace("~0", "~"))
            })
        })
    }
}

impl Field {
    /// A string that is found under its own name.
    fn new(name: &str) -> Self {
        Self::at(name, &[name])
    }

    fn at(name: &str, paths: &[&str]) -> Self {
        Self { name: name.into(), paths: paths.iter().map(|&path| path.into()).collect(), zero: "" }
    }

    fn or(self, zero: &'static str) -> Self {
        Self { zero, ..self }
    }

    fn read(&self, root: Node<'_>) -> String {
        let nodes =
            self.paths.iter().filter_map(|path| path.split('.').try_fold(root, Node::member));
        let mut values = nodes.filter_map(Node::scalar).map(|value| value.to_string());
        values.find(|value| !value.is_empty()).unwrap_or_else(|| self.zero.into())
    }
}
