//! The documents that say what is cached.

mod aggregated;
mod order;

use std::{cmp::Reverse, collections::BTreeMap};

use fleetwatch::{Discovery, ResourceInfo, ResourceName};
use http::{HeaderValue, header};
use indexmap::IndexSet;
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{
        APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery,
    },
    version::Info,
};

use crate::{
    backend::Backend,
    body::{Content, Reply},
    failure::Failure,
    members::Members,
    request::{Document, View},
    roster,
};

pub(super) const VERBS: [&str; 3] = ["get", "list", "watch"];

/// What `/version` says while no member has told its own: the release that the tables follow.
const OWN_VERSION: &str = "v1.37.0";

/// One group's versions, the preferred one first.
struct Group<'a, R = APIResource> {
    name: &'a str,
    versions: Vec<(&'a str, Vec<R>)>,
}

pub(super) fn answer(
    backend: &dyn Backend,
    view: &View,
    document: &Document,
    aggregated: Option<&str>,
) -> Result<Reply, Failure> {
    let members = Members::one_or_all(view.member());
    let resources = || {
        let resources = backend.resources(view.member());
        let no_answer = || {
            backend
                .unresolved(&members)
                .map(|_| "no member has answered yet, so nothing is cached".into())
        };
        let cause =
            resources.is_empty().then(|| backend.unknown_members(&members).or_else(no_answer));
        cause.flatten().map_or(Ok(resources), |cause| Err(Failure::unavailable(cause)))
    };
    let resources = if *document == Document::Version { Vec::new() } else { resources()? };
    let discoveries = backend.discoveries(&members);
    let cached = groups(&resources, &discoveries);
    let (core, named): (Vec<_>, Vec<_>) =
        served(&cached).into_iter().partition(|group| group.name.is_empty());
    let find = |name: &str| core.iter().chain(&named).find(|group| group.name == name);
    let body = match (document, aggregated) {
        (Document::Version, _) => Content::json(&version(&discoveries)),
        (Document::CoreVersions, Some(version)) => return Ok(aggregate(&core, version)),
        (Document::Groups, Some(version)) => return Ok(aggregate(&named, version)),
        (Document::CoreVersions, None) => {
            let versions = core.iter().flat_map(|group| &group.versions);
            let versions = versions.map(|(version, _)| (*version).to_owned()).collect();
            Content::json(&APIVersions { versions, ..APIVersions::default() })
        }
        (Document::Groups, None) => {
            Content::json(&APIGroupList { groups: named.iter().map(Group::describe).collect() })
        }
        (Document::Resource(name), _) => {
            let name = name.parse().map_err(Failure::bad_request)?;
            let info = resolve(&name, &cached, &discoveries)?;
            let (group, version) = (Some(info.group().into()), Some(info.version().into()));
            Content::json(&APIResource { group, version, ..describe(info) })
        }
        (Document::Group(name), _) => {
            Content::json(&find(name).ok_or_else(Failure::no_route)?.describe())
        }
        (Document::Resources { group, version }, _) => {
            let mut versions = find(group).into_iter().flat_map(|group| &group.versions);
            let resources = match versions.find(|(own, _)| own == version) {
                Some((_, resources)) => &resources[..],
                // Clients take the core group for granted.
                None if group.is_empty() && version == "v1" => &[],
                None => return Err(Failure::no_route()),
            };
            Content::json(&APIResourceList {
                group_version: group_version(group, version),
                resources: resources.to_vec(),
            })
        }
    };
    Ok(body.into_reply(Vec::new()))
}

/// The resource that has the name: the one that a member would take it for, or else the first.
fn resolve<'a>(
    name: &ResourceName,
    groups: &[Group<'a, &'a ResourceInfo>],
    discoveries: &[Option<Discovery>],
) -> Result<&'a ResourceInfo, Failure> {
    let meant = discoveries.iter().flatten().find_map(|own| own.resolve(name).ok());
    let is_meant = |info: &ResourceInfo| meant.as_ref().is_some_and(|own| own.gvr() == info.gvr());
    let all = groups.iter().flat_map(|group| &group.versions).flat_map(|(_, resources)| resources);
    let found = all.filter(|info| name.matches(info)).min_by_key(|info| !is_meant(info));
    found.copied().ok_or_else(|| Failure::not_found(format!("the gateway does not cache {name}")))
}

fn aggregate(groups: &[Group<'_>], version: &str) -> Reply {
    let mut response =
        Content::json(&aggregated::List::new(groups, version)).into_reply(Vec::new());
    let content_type =
        format!("application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList");
    let content_type = HeaderValue::try_from(content_type).ok();
    response.headers_mut().extend(content_type.map(|value| (Some(header::CONTENT_TYPE), value)));
    response
}

/// Clients give an ambiguous name to the earlier group, and to its first version. So both come in the
/// members' own order. Where no member tells, Kubernetes' groups and stable versions come first.
fn groups<'a>(
    resources: &'a [ResourceInfo],
    discoveries: &[Option<Discovery>],
) -> Vec<Group<'a, &'a ResourceInfo>> {
    let mut by_name = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for info in resources {
        by_name.entry(info.group()).or_default().entry(info.version()).or_default().push(info);
    }
    let served: IndexSet<Vec<_>> = discoveries.iter().flatten().map(group_versions).collect();
    let mut names: Vec<_> = by_name.keys().copied().collect();
    names.sort_by_key(|name| (name.contains('.'), !name.ends_with(".k8s.io")));
    let orders = served.iter().map(|own| own.iter().map(|(group, _)| *group));
    let group = |name| {
        let mut resources = by_name.remove(name).unwrap_or_default();
        let mut versions: Vec<_> = resources.keys().copied().collect();
        versions.sort_by_cached_key(|own| Reverse(kube::core::Version::parse(own).priority()));
        let orders = served
            .iter()
            .map(|own| own.iter().filter(|(group, _)| *group == name).map(|(_, version)| *version));
        let versions = order::merge(versions, orders).into_iter();
        Group { name, versions: versions.filter_map(|own| resources.remove_entry(own)).collect() }
    };
    order::merge(names, orders).into_iter().map(group).collect()
}

/// What is cached, and then the gateway's own list of members.
fn served<'a>(cached: &[Group<'a, &ResourceInfo>]) -> Vec<Group<'a>> {
    let described = |group: &Group<'a, &ResourceInfo>| {
        let versions = group.versions.iter();
        let versions =
            versions.map(|(version, all)| (*version, all.iter().copied().map(describe).collect()));
        Group { name: group.name, versions: versions.collect() }
    };
    let mut groups = Vec::from_iter(cached.iter().map(described));
    let group = find_or_push(
        &mut groups,
        |own| own.name == roster::GROUP,
        Group { name: roster::GROUP, versions: Vec::new() },
    );
    let (_, resources) = find_or_push(
        &mut group.versions,
        |own| own.0 == roster::VERSION,
        (roster::VERSION, Vec::new()),
    );
    let members = APIResource {
        name: roster::PLURAL.to_owned(),
        singular_name: roster::KIND.to_lowercase(),
        kind: roster::KIND.to_owned(),
        verbs: VERBS.map(str::to_owned).into(),
        ..APIResource::default()
    };
    find_or_push(resources, |own| own.name == roster::PLURAL, members);
    groups
}

fn find_or_push<T>(all: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    match all.iter().position(is_wanted) {
        Some(at) => &mut all[at],
        None => all.push_mut(new),
    }
}

fn group_versions(discovery: &Discovery) -> Vec<(&str, &str)> {
    let mut all: Vec<_> = discovery.versions().map(|info| (info.group(), info.version())).collect();
    all.dedup();
    all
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
fn version(discoveries: &[Option<Discovery>]) -> Info {
    let versions = discoveries.iter().flatten().filter_map(Discovery::kubernetes_version);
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
