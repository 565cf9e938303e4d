//! The fields that API servers offer to selectors, with their aliases and defaults.

mod built_in;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fleetwatch::{
    FieldSelector,
    internal::{Column, Json, Value},
};

use crate::{definition::Definition, json::Scalar};

pub(crate) const NAME: &str = "metadata.name";
pub(crate) const NAMESPACE: &str = "metadata.namespace";

/// An API server allows a CRD eight selectable fields.
const MAX_SELECTABLE: usize = 64;

/// Those of one resource, but for the name and the namespace.
#[derive(Clone, Debug)]
pub(crate) struct Fields {
    all: Vec<Field>,
    id: u64,
}

#[derive(Clone, Debug, Hash)]
struct Field {
    name: String,
    /// Dotted paths into the object. The first with a value gives the field's.
    paths: Vec<String>,
    /// The value where no path has one, since servers leave zeros out of their JSON.
    zero: &'static str,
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
        let all = match crd {
            Some(crd) => {
                crd.selectable_fields(version).take(MAX_SELECTABLE).map(Field::new).collect()
            }
            None => built_in::fields(group, plural),
        };
        Self { id: BuildHasherDefault::<DefaultHasher>::default().hash_one(&all), all }
    }

    pub(crate) fn offers(&self, name: &str) -> bool {
        self.all.iter().any(|field| field.name == name)
    }

    /// Whether a server offers the field, but gives every object the empty text for it.
    pub(crate) fn is_always_empty(&self, name: &str) -> bool {
        self.all.iter().any(|field| field.name == name && field.paths.is_empty())
    }

    /// The field of this name, for a query.
    pub(crate) fn column(&self, name: &str) -> Option<Column> {
        let field = self.all.iter().find(|own| own.name == name && !own.paths.is_empty())?.clone();
        let paths = field.paths.iter().filter_map(|path| format!(".{path}").parse().ok());
        Some(Column::of_body(Vec::from_iter(paths), move |root| {
            let text = field.read(root);
            // Only numbers and booleans have a zero that shows.
            match field.zero.is_empty()
                || text.parse::<i64>().is_err() && text.parse::<bool>().is_err()
            {
                true => Some(Value::text(text)),
                false => Value::json(Json::new(text.as_bytes())),
            }
        }))
    }

    /// Reads what [`matches`](Self::matches) needs. The result serves all that have this [`id`](Self::id).
    pub(crate) fn values(&self, root: Json<'_>) -> FieldValues {
        FieldValues(self.all.iter().map(|field| field.read(root)).collect())
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Decides a selector that names only these fields.
    pub(crate) fn matches(&self, selector: &FieldSelector, values: &FieldValues) -> bool {
        selector.matches(|name| {
            let mut all = self.all.iter().zip(&values.0);
            all.find(|(field, _)| field.name == name).map_or("", |(_, value)| value)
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
