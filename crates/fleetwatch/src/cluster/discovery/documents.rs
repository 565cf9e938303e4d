//! The discovery documents, in their aggregated and their legacy form.
//!
//! Aggregated API servers write parts of these, so anything may be `null` or missing.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Error, GroupResource, Reason, ResourceInfo, resource::Served};

/// The resources that were found under `/api` or `/apis`.
#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    pub(super) resources: Vec<ResourceInfo>,
    pub(super) failures: BTreeMap<String, Error>,
}

#[derive(Deserialize)]
pub(super) struct AggregatedList {
    items: Option<Vec<AggregatedGroup>>,
}

#[derive(Deserialize)]
struct AggregatedGroup {
    metadata: Option<Named>,
    versions: Option<Vec<AggregatedVersion>>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
}

#[derive(Deserialize)]
struct AggregatedVersion {
    version: Option<String>,
    resources: Option<Vec<Resource>>,
    freshness: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct GroupList {
    kind: Option<String>,
    groups: Option<Vec<Group>>,
    /// In `/api`, which lists the versions of the core group.
    versions: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    name: String,
    versions: Option<Vec<GroupVersion>>,
    preferred_version: Option<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

#[derive(Deserialize)]
pub(super) struct ResourceList {
    kind: Option<String>,
    resources: Option<Vec<Resource>>,
}

/// The aliases are the legacy form's names.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    #[serde(alias = "name")]
    resource: Option<String>,
    #[serde(alias = "singularName")]
    singular_resource: Option<String>,
    response_kind: Option<Kind>,
    kind: Option<String>,
    scope: Option<String>,
    namespaced: Option<bool>,
    verbs: Option<Vec<String>>,
    short_names: Option<Vec<String>>,
    categories: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Kind {
    kind: Option<String>,
}

impl AggregatedList {
    pub(super) fn into_groups(self) -> Groups {
        let mut groups = Groups::default();
        for AggregatedGroup { metadata, versions } in self.items.into_iter().flatten() {
            let group = metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for AggregatedVersion { version, resources, freshness } in
                versions.into_iter().flatten()
            {
                let version = version.unwrap_or_default();
                if freshness.as_deref() == Some("Stale") {
                    let error = Error::new(Reason::ServerError, "its API service is not answering");
                    groups.fail(&group, &version, error);
                }
                groups.add(&group, &version, ResourceList { kind: None, resources });
            }
        }
        groups
    }
}

impl ResourceList {
    /// Every field is optional, so any object parses. This tells a list from some other answer.
    pub(super) fn is_genuine(&self) -> bool {
        self.resources.is_some() || self.kind.as_deref() == Some("APIResourceList")
    }
}

impl GroupList {
    /// Whether it is really an [`AggregatedList`].
    pub(super) fn is_aggregated(&self) -> bool {
        self.kind.as_deref() == Some("APIGroupDiscoveryList")
    }

    /// As [`ResourceList::is_genuine`].
    pub(super) fn is_genuine(&self) -> bool {
        self.groups.is_some()
            || self.versions.is_some()
            || matches!(self.kind.as_deref(), Some("APIGroupList" | "APIVersions"))
    }

    /// Each group and version, the preferred version first.
    pub(super) fn into_versions(self) -> Vec<(String, String)> {
        let core = self.versions.into_iter().flatten().map(|version| (String::new(), version));
        let named = self.groups.into_iter().flatten().flat_map(|group| {
            let preferred = group.preferred_version.map(|preferred| preferred.version);
            let mut versions: Vec<_> =
                group.versions.into_iter().flatten().map(|v| v.version).collect();
            versions.sort_by_key(|version| Some(version) != preferred.as_ref());
            versions.into_iter().map(move |version| (group.name.clone(), version))
        });
        core.chain(named).collect()
    }
}

impl Groups {
    pub(super) fn add(&mut self, group: &str, version: &str, list: ResourceList) {
        let resources = list.resources.into_iter().flatten();
        self.resources.extend(resources.filter_map(|resource| resource.into_info(group, version)));
    }

    pub(super) fn fail(&mut self, group: &str, version: &str, error: Error) {
        let error = error.during(format_args!("the discovery of {group}/{version} fails"));
        self.failures.entry(group.to_owned()).or_insert(error);
    }
}

impl Resource {
    /// `None` for a subresource, and for anything whose names would not be safe to print.
    fn into_info(self, group: &str, version: &str) -> Option<ResourceInfo> {
        let plural = self.resource?;
        let kind = self.response_kind.and_then(|response| response.kind).or(self.kind)?;
        if ![&plural, &kind, version].into_iter().all(is_word)
            || !(group.is_empty() || is_word(group))
        {
            return None;
        }
        let words =
            |list: Option<Vec<String>>| list.into_iter().flatten().filter(|w| is_word(w)).collect();
        let singular = self.singular_resource.filter(|singular| is_word(singular));
        let verbs = self.verbs.unwrap_or_default();
        Some(ResourceInfo::from(Served {
            resource: GroupResource::new(group, &plural),
            version: version.into(),
            singular: singular.unwrap_or_else(|| kind.to_lowercase()).into(),
            kind: kind.into(),
            short_names: words(self.short_names),
            categories: words(self.categories),
            namespaced: self.namespaced.unwrap_or(self.scope.as_deref() == Some("Namespaced")),
            watchable: ["list", "watch"].iter().all(|verb| verbs.iter().any(|own| own == verb)),
        }))
    }
}

pub(super) fn is_word(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | '+'))
}
