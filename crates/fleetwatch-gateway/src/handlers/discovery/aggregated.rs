//! `APIGroupDiscoveryList`, which tells all that is served in one answer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, ListMeta, ObjectMeta};
use serde::Serialize;

use super::VERBS;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct List<'a> {
    kind: &'static str,
    api_version: String,
    metadata: ListMeta,
    items: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    metadata: ObjectMeta,
    versions: Vec<Version<'a>>,
}

#[derive(Serialize)]
struct Version<'a> {
    version: &'a str,
    resources: Vec<Resource<'a>>,
    freshness: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Resource<'a> {
    resource: &'a str,
    response_kind: Kind<'a>,
    scope: &'static str,
    singular_resource: &'a str,
    verbs: [&'static str; 3],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    short_names: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    categories: &'a [String],
}

#[derive(Serialize)]
struct Kind<'a> {
    group: &'a str,
    version: &'a str,
    kind: &'a str,
}

impl<'a> List<'a> {
    pub(super) fn new(groups: &'a [super::Group<'a>], version: &str) -> Self {
        let items = groups.iter().map(|group| {
            let versions = group.versions.iter().map(|(version, resources)| Version {
                version,
                resources: resources
                    .iter()
                    .map(|own| Resource::new(group.name, version, own))
                    .collect(),
                freshness: "Current",
            });
            let name = Some(group.name.to_owned()).filter(|name| !name.is_empty());
            let metadata = ObjectMeta { name, ..ObjectMeta::default() };
            Group { metadata, versions: versions.collect() }
        });
        Self {
            kind: "APIGroupDiscoveryList",
            api_version: format!("apidiscovery.k8s.io/{version}"),
            metadata: ListMeta::default(),
            items: items.collect(),
        }
    }
}

impl<'a> Resource<'a> {
    fn new(group: &'a str, version: &'a str, resource: &'a APIResource) -> Self {
        Self {
            resource: &resource.name,
            response_kind: Kind { group, version, kind: &resource.kind },
            scope: if resource.namespaced { "Namespaced" } else { "Cluster" },
            singular_resource: &resource.singular_name,
            verbs: VERBS,
            short_names: resource.short_names.as_deref().unwrap_or_default(),
            categories: resource.categories.as_deref().unwrap_or_default(),
        }
    }
}
