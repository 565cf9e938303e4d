//! Field selectors: which fields a resource offers, and whether an object matches.

mod built_in;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fleetwatch::{FieldSelector, Json, Projection};

use crate::{definition::Definition, json::Scalar};

pub(crate) const NAME: &str = "metadata.name";
pub(crate) const NAMESPACE: &str = "metadata.namespace";

/// An API server allows a CRD eight selectable fields.
const MAX_SELECTABLE: usize = 64;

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

#[derive(Clone, Debug, Hash)]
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
    /// Every field that the resource offers, and a hash of them.
    offered: Vec<Field>,
    offered_hash: u64,
}

/// What one object has for every field that its resource offers. Any selector can be decided by it.
#[derive(Debug)]
pub(crate) struct FieldValues(Box<[String]>);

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
                body: crd.selectable_fields(version).take(MAX_SELECTABLE).map(Field::new).collect(),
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
        let offered_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.body);
        Ok(FieldFilter { identity, body, fields, offered: self.body.clone(), offered_hash })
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
    pub(crate) fn matches_body(&self, root: Json<'_>) -> bool {
        self.body.matches(|name| {
            let field = self.fields.iter().find(|field| field.name == name);
            field.map(|field| field.read(root)).unwrap_or_default()
        })
    }

    /// Reads what [`matches_values`](Self::matches_values) needs. The result serves every filter
    /// that has the same [`values_id`](Self::values_id).
    pub(crate) fn values(&self, root: Json<'_>) -> FieldValues {
        FieldValues(self.offered.iter().map(|field| field.read(root)).collect())
    }

    pub(crate) fn values_id(&self) -> u64 {
        self.offered_hash
    }

    /// As [`matches_body`](Self::matches_body), for an object that has been read already.
    pub(crate) fn matches_values(&self, values: &FieldValues) -> bool {
        self.body.matches(|name| {
            let mut all = self.offered.iter().zip(&values.0);
            all.find(|(field, _)| field.name == name).map_or("", |(_, value)| value)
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

impl FieldValues {
    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.iter().map(String::capacity).sum::<usize>()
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

    fn read(&self, root: Json<'_>) -> String {
        let nodes = self.paths.iter().filter_map(|path| path.split('.').try_fold(root, Json::get));
        let mut values = nodes.filter_map(Scalar::of).map(|value| value.to_string());
        values.find(|value| !value.is_empty()).unwrap_or_else(|| self.zero.into())
    }
}
