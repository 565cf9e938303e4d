//! What a URL's path asks for.

use fleetwatch::GroupResource;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{access::Extent, resource::ResourceKey};

/// Which members are shown, and under which names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum View {
    Fleet,
    Qualified,
    /// Each member has namespaces of its own, so whatever stays in a namespace stays in a member.
    Partitioned,
    Member(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Health,
    Discovery(Document),
    OpenApi(OpenApi),
    Review(Review),
    Objects(Target),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Document {
    Version,
    CoreVersions,
    Groups,
    Group(String),
    Resources {
        group: String,
        version: String,
    },
    /// The cached resource that a name in kubectl's spelling stands for.
    Resource(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum OpenApi {
    V2,
    V3Index,
    V3 { group: String, version: String },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Review {
    Access,
    Rules,
    Subject,
}

/// A collection, or one object of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) resource: ResourceKey,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) subresource: Option<String>,
    /// Whether the path goes on after the subresource.
    pub(crate) has_more: bool,
    /// Whether the path has the old `/watch/` prefix.
    pub(crate) watch: bool,
}

impl View {
    /// Whether it refuses what it cannot answer in full, where the other would warn.
    pub(crate) fn is_strict(&self) -> bool {
        *self != Self::Fleet
    }

    /// In how many of the selected members its user needs a right.
    pub(crate) fn extent(&self) -> Extent {
        if self.is_strict() { Extent::Every } else { Extent::Any }
    }

    /// Whether it shows such objects as `NAME@CLUSTER`.
    pub(crate) fn qualifies_names(&self, is_namespaced: bool) -> bool {
        *self == Self::Qualified || (*self == Self::Partitioned && !is_namespaced)
    }

    pub(crate) fn member(&self) -> Option<&str> {
        match self {
            Self::Member(name) => Some(name),
            Self::Fleet | Self::Qualified | Self::Partitioned => None,
        }
    }
}

impl Target {
    /// Whether the path is that of a namespaced resource. That of a whole collection does not tell.
    pub(crate) fn is_namespaced(&self) -> Option<bool> {
        (self.namespace.is_some() || self.name.is_some()).then_some(self.namespace.is_some())
    }
}

/// The route is `None` if the gateway has nothing at that path.
pub(crate) fn parse(path: &str) -> (View, Option<Route>) {
    let segments = path.trim_matches('/').split('/').map(|segment| {
        let decoded = percent_decode_str(segment).decode_utf8().ok();
        decoded.filter(|segment| !segment.is_empty())
    });
    let segments = segments.collect::<Option<Vec<_>>>().unwrap_or_default();
    let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
    let (view, rest) = match &segments[..] {
        ["qualified", rest @ ..] => (View::Qualified, rest),
        ["partitioned", rest @ ..] => (View::Partitioned, rest),
        ["clusters", name, rest @ ..] => (View::Member((*name).to_owned()), rest),
        rest => (View::Fleet, rest),
    };
    let route = match *rest {
        ["healthz" | "livez" | "readyz"] => Route::Health,
        ["version"] => Route::Discovery(Document::Version),
        ["resources", name] => Route::Discovery(Document::Resource(name.to_owned())),
        ["openapi", "v2"] => Route::OpenApi(OpenApi::V2),
        ["openapi", "v3"] => Route::OpenApi(OpenApi::V3Index),
        ["openapi", "v3", "api", version] => openapi_v3("", version),
        ["openapi", "v3", "apis", group, version] => openapi_v3(group, version),
        ["api"] => Route::Discovery(Document::CoreVersions),
        ["apis"] => Route::Discovery(Document::Groups),
        ["apis", group] => Route::Discovery(Document::Group(group.to_owned())),
        ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"] => {
            Route::Review(Review::Access)
        }
        ["apis", "authorization.k8s.io", "v1", "selfsubjectrulesreviews"] => {
            Route::Review(Review::Rules)
        }
        ["apis", "authentication.k8s.io", "v1", "selfsubjectreviews"] => {
            Route::Review(Review::Subject)
        }
        ["api", version, ref rest @ ..] => within("", version, rest),
        ["apis", group, version, ref rest @ ..] => within(group, version, rest),
        _ => return (view, None),
    };
    (view, Some(route))
}

fn openapi_v3(group: &str, version: &str) -> Route {
    Route::OpenApi(OpenApi::V3 { group: group.to_owned(), version: version.to_owned() })
}

fn within(group: &str, version: &str, path: &[&str]) -> Route {
    let (watch, path) = match path {
        ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
        _ => (false, path),
    };
    let (namespace, path) = match path {
        ["namespaces", _, "status" | "finalize"] => (None, path),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
        _ => (None, path),
    };
    match path {
        [] => {
            Route::Discovery(Document::Resources { group: group.into(), version: version.into() })
        }
        [plural, rest @ ..] => Route::Objects(Target {
            resource: ResourceKey::new(GroupResource::new(group, plural), version),
            namespace: namespace.map(str::to_owned),
            name: rest.first().map(|&name| name.to_owned()),
            subresource: rest.get(1).map(|&name| name.to_owned()),
            has_more: rest.len() > 2,
            watch,
        }),
    }
}
