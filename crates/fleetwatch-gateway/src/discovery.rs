//! The documents that say what is cached.

mod aggregated;

use std::{cmp::Reverse, collections::BTreeMap};

use fleetwatch::ResourceInfo;
use http::{HeaderMap, HeaderValue, Response, header};
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{
        APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery,
    },
    version::Info,
};

use crate::{
    Body, accept,
    failure::Failure,
    gateway::Shared,
    index::{Index, lacks_data, stands_for},
    route::{Document, View},
    selection::Members,
};

pub(crate) const VERBS: [&str; 3] = ["get", "list", "watch"];

/// What `/version` says while no member has told its own: the release that the tables follow.
const OWN_VERSION: &str = "v1.34.0";

/// One group's versions, the preferred one first.
struct Group<'a> {
    name: &'a str,
    versions: Vec<(&'a str, Vec<&'a ResourceInfo>)>,
}

/// What a view lists. That of a member which is down has what others made of its watches, so that
/// clients get as far as hearing why there is no data.
pub(crate) fn resources(index: &Index, view: &View) -> Vec<ResourceInfo> {
    let mut all = index.resources();
    if let Some(name) = view.member() {
        let caches = index.members.get(name).map_or(&[][..], |member| &member.caches);
        let awaited = || caches.iter().filter(|c| c.resource().is_none() && lacks_data(c));
        all.retain(|_, resource| awaited().any(|cache| stands_for(cache, resource)));
        let own = caches.iter().filter_map(|cache| cache.resource());
        all.extend(own.map(|info| ((info.group_resource(), info.version()), info)));
    }
    all.into_values().cloned().collect()
}

pub(crate) fn answer(
    shared: &Shared,
    view: &View,
    document: &Document,
    headers: &HeaderMap,
) -> Result<Response<Body>, Failure> {
    let aggregated = accept::aggregated(headers)?;
    let resources = || {
        let index = shared.index.read();
        let resources = resources(&index, view);
        match resources.is_empty() && index.unresolved(&Members::of(view)).is_some() {
            true => Err(Failure::unavailable("no member has answered yet, so nothing is cached")),
            false => Ok(resources),
        }
    };
    let resources = if *document == Document::Version { Vec::new() } else { resources()? };
    let (core, named): (Vec<_>, Vec<_>) =
        groups(&resources).into_iter().partition(|group| group.name.is_empty());
    let find = |name: &str| core.iter().chain(&named).find(|group| group.name == name);
    let body = match (document, aggregated) {
        (Document::Version, _) => Body::json(&version(shared, view)),
        (Document::CoreVersions, Some(version)) => return Ok(aggregate(&core, version)),
        (Document::Groups, Some(version)) => return Ok(aggregate(&named, version)),
        (Document::CoreVersions, None) => {
            let versions = core.iter().flat_map(|group| &group.versions);
            let versions = versions.map(|(version, _)| (*version).to_owned()).collect();
            Body::json(&APIVersions { versions, ..APIVersions::default() })
        }
        (Document::Groups, None) => {
            Body::json(&APIGroupList { groups: named.iter().map(Group::describe).collect() })
        }
        (Document::Group(name), _) => {
            Body::json(&find(name).ok_or_else(Failure::no_route)?.describe())
        }
        (Document::Resources { group, version }, _) => {
            let mut versions = find(group).into_iter().flat_map(|group| &group.versions);
            let resources = match versions.find(|(own, _)| own == version) {
                Some((_, resources)) => &resources[..],
                // Clients take the core group for granted.
                None if group.is_empty() && version == "v1" => &[],
                None => return Err(Failure::no_route()),
            };
            Body::json(&APIResourceList {
                group_version: group_version(group, version),
                resources: resources.iter().map(|info| describe(info)).collect(),
            })
        }
    };
    Ok(body.into_response(Vec::new()))
}

fn aggregate(groups: &[Group<'_>], version: &str) -> Response<Body> {
    let mut response =
        Body::json(&aggregated::List::new(groups, version)).into_response(Vec::new());
    let content_type =
        format!("application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList");
    let content_type = HeaderValue::try_from(content_type).ok();
    response.headers_mut().extend(content_type.map(|value| (Some(header::CONTENT_TYPE), value)));
    response
}

/// Clients give an ambiguous name to the earlier group, so Kubernetes' own come first.
fn groups(resources: &[ResourceInfo]) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for info in resources {
        let name = info.group();
        let versions = groups.entry((name.contains('.'), !name.ends_with(".k8s.io"), name));
        versions.or_default().entry(info.version()).or_default().push(info);
    }
    let groups = groups.into_iter().map(|((.., name), versions)| {
        let mut versions: Vec<_> = versions.into_iter().collect();
        versions.sort_by_cached_key(|(own, _)| Reverse(kube::core::Version::parse(own).priority()));
        Group { name, versions }
    });
    groups.collect()
}

impl Group<'_> {
    fn describe(&self) -> APIGroup {
        let versions = self.versions.iter().map(|(version, _)| GroupVersionForDiscovery {
            group_version: group_version(self.name, version),
            version: (*version).to_owned(),
        });
        let versions: Vec<_> = versions.collect();
        APIGroup {
            name: self.name.to_owned(),
            preferred_version: versions.first().cloned(),
            versions,
            ..APIGroup::default()
        }
    }
}

fn describe(info: &ResourceInfo) -> APIResource {
    let unless_empty = |names: &[String]| (!names.is_empty()).then(|| names.to_vec());
    APIResource {
        name: info.plural().to_owned(),
        singular_name: info.singular().to_owned(),
        kind: info.kind().to_owned(),
        namespaced: info.is_namespaced(),
        short_names: unless_empty(info.short_names()),
        categories: unless_empty(info.categories()),
        verbs: VERBS.map(str::to_owned).into(),
        ..APIResource::default()
    }
}

fn group_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

/// That of the oldest member in the view, since clients choose features by it.
fn version(shared: &Shared, view: &View) -> Info {
    let members = match view.member() {
        Some(name) => shared.registry.get(name).into_iter().collect(),
        None => shared.registry.members(),
    };
    let known: Vec<_> = members.iter().filter_map(|member| member.discovery()).collect();
    let versions = known.iter().filter_map(|discovery| discovery.kubernetes_version());
    let oldest = versions.filter_map(|text| Some((numbers(text)?, text))).min();
    let text = oldest.map_or(OWN_VERSION, |(_, text)| text);
    let [major, minor, _] = numbers(text).unwrap_or_default();
    Info {
        major: major.to_string(),
        minor: minor.to_string(),
        git_version: text.to_owned(),
        compiler: "rustc".to_owned(),
        platform: format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
        ..Info::default()
    }
}

/// Reads `v1.34.3`, with anything after a `-` or a `+`.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let release = version.strip_prefix('v')?.split(['-', '+']).next()?;
    let numbers: Option<Vec<u32>> = release.split('.').map(|part| part.parse().ok()).collect();
    numbers?.try_into().ok()
}
