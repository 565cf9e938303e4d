//! The parts of a CustomResourceDefinition that shape how its objects are read.

use serde::{Deserialize, Serialize};

/// A custom resource's printer columns and selectable fields, for each of its versions.
///
/// Decodes from a whole `apiextensions.k8s.io/v1` CustomResourceDefinition, and ignores the rest of
/// it. The default stands in for a definition that cannot be read: a resource with an age column
/// and no selectable fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    names: Names,
    versions: Vec<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    list_kind: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    name: String,
    additional_printer_columns: Vec<PrinterColumn>,
    selectable_fields: Vec<SelectableField>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PrinterColumn {
    pub(crate) name: String,
    pub(crate) r#type: String,
    pub(crate) format: String,
    pub(crate) description: String,
    pub(crate) priority: i32,
    pub(crate) json_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SelectableField {
    json_path: String,
}

impl Definition {
    pub(crate) fn list_kind(&self) -> Option<&str> {
        self.spec.names.list_kind.as_deref()
    }

    pub(crate) fn printer_columns(&self, version: &str) -> &[PrinterColumn] {
        self.version(version).map_or(&[], |version| &version.additional_printer_columns)
    }

    /// The fields as a selector names them, which is without the leading dot.
    pub(crate) fn selectable_fields(&self, version: &str) -> impl Iterator<Item = &str> {
        let fields = self.version(version).into_iter().flat_map(|each| &each.selectable_fields);
        fields.map(|field| field.json_path.strip_prefix('.').unwrap_or(&field.json_path))
    }

    pub(crate) fn has_version(&self, name: &str) -> bool {
        self.version(name).is_some()
    }

    fn version(&self, name: &str) -> Option<&Version> {
        self.spec.versions.iter().find(|version| version.name == name)
    }
}
