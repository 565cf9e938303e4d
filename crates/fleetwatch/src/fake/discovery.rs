//! The discovery documents, in their aggregated and their legacy form.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery,
    ObjectMeta,
};
use kube::core::discovery::v2::{
    APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery, APIVersionDiscovery,
    GroupVersionKind,
};

use crate::ResourceInfo;

const VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

/// Every resource, in the order in which it came to be served.
pub(super) struct Catalog(pub(super) Vec<ResourceInfo>);

impl Catalog {
    pub(super) fn core_versions(&self) -> APIVersions {
        APIVersions {
            versions: self.versions("").map(str::to_owned).collect(),
            ..Default::default()
        }
    }

    pub(super) fn named_groups(&self) -> APIGroupList {
        APIGroupList { groups: self.groups(false).filter_map(|name| self.group(name)).collect() }
    }

    pub(super) fn group(&self, name: &str) -> Option<APIGroup> {
        let describe = |version: &str| GroupVersionForDiscovery {
            group_version: format!("{name}/{version}"),
            version: version.to_owned(),
        };
        Some(APIGroup {
            name: name.to_owned(),
            preferred_version: Some(describe(self.versions(name).next()?)),
            versions: self.versions(name).map(describe).collect(),
            server_address_by_client_cidrs: None,
        })
    }

    pub(super) fn resource_list(&self, group: &str, version: &str) -> Option<APIResourceList> {
        let describe = |info: &ResourceInfo| APIResource {
            name: info.plural().to_owned(),
            singular_name: info.singular().to_owned(),
            kind: info.kind().to_owned(),
            namespaced: info.is_namespaced(),
            short_names: Some(info.short_names().to_vec()),
            categories: Some(info.categories().to_vec()),
            verbs: VERBS.map(str::to_owned).into(),
            ..Default::default()
        };
        Some(APIResourceList {
            group_version: self.resources(group, version).next()?.api_version(),
            resources: self.resources(group, version).map(describe).collect(),
        })
    }

    pub(super) fn aggregated(&self, core: bool) -> APIGroupDiscoveryList {
        let resource = |info: &ResourceInfo| APIResourceDiscovery {
            resource: Some(info.plural().to_owned()),
            singular_resource: Some(info.singular().to_owned()),
            response_kind: Some(GroupVersionKind {
                group: Some(info.group().to_owned()),
                version: Some(info.version().to_owned()),
                kind: Some(info.kind().to_owned()),
            }),
            scope: Some(if info.is_namespaced() { "Namespaced" } else { "Cluster" }.to_owned()),
            short_names: info.short_names().to_vec(),
            categories: info.categories().to_vec(),
            verbs: VERBS.map(str::to_owned).into(),
            ..Default::default()
        };
        let group = |name: &str| {
            let version = |version: &str| APIVersionDiscovery {
                version: Some(version.to_owned()),
                resources: self.resources(name, version).map(resource).collect(),
                freshness: Some("Current".to_owned()),
            };
            APIGroupDiscovery {
                metadata: Some(ObjectMeta { name: Some(name.to_owned()), ..Default::default() }),
                versions: self.versions(name).map(version).collect(),
            }
        };
        APIGroupDiscoveryList { metadata: None, items: self.groups(core).map(group).collect() }
    }

    fn groups(&self, core: bool) -> impl Iterator<Item = &str> {
        distinct(self.0.iter().map(ResourceInfo::group).filter(move |name| name.is_empty() == core))
    }

    fn versions(&self, group: &str) -> impl Iterator<Item = &str> {
        distinct(self.0.iter().filter(move |info| info.group() == group).map(ResourceInfo::version))
    }

    fn resources(&self, group: &str, version: &str) -> impl Iterator<Item = &ResourceInfo> {
        self.0.iter().filter(move |info| info.group() == group && info.version() == version)
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(move |name| seen.insert(*name))
}
