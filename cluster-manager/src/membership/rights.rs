//! What a member's ServiceAccount may do.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::Discovery;
use fleetwatch_gateway::PassThrough;
use k8s_openapi::api::rbac::v1::PolicyRule;

const READ: [&str; 3] = ["get", "list", "watch"];

/// A wildcard also covers subresources, where `get` can open a shell or a proxy. These verbs cannot.
const FOLLOW: [&str; 2] = ["list", "watch"];

/// What the account may do besides reading all that is no Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Extras {
    pub(super) secrets: bool,
    pub(super) streams: BTreeSet<PassThrough>,
}

/// Where the hub reads a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Cluster,
    /// With none, it reads nowhere.
    Namespaces(BTreeSet<String>),
}

impl Extras {
    /// Those with which [`reading`] made these rules.
    pub(super) fn of(rules: &[PolicyRule]) -> Self {
        let mut groups = rules.iter().flat_map(|rule| rule.api_groups.iter().flatten());
        let streams =
            PassThrough::ALL.iter().copied().filter(|kind| rules.contains(&connecting(*kind)));
        Self { secrets: groups.any(|group| group == "*"), streams: streams.collect() }
    }
}

impl Scope {
    /// As `--member-namespace` and `spec.namespaces` say it, where naming none means all.
    pub(super) fn named(namespaces: &[String]) -> Self {
        match namespaces {
            [] => Self::Cluster,
            some => Self::Namespaces(some.iter().cloned().collect()),
        }
    }

    /// The namespaces that it names.
    pub(super) fn namespaces(&self) -> impl Iterator<Item = &String> {
        let named = match self {
            Self::Cluster => None,
            Self::Namespaces(namespaces) => Some(namespaces),
        };
        named.into_iter().flatten()
    }

    /// A warning, if `next` covers anything that this does not.
    pub(super) fn widening_to(&self, next: &Self) -> Option<String> {
        let Self::Namespaces(present) = self else { return None };
        let gained = match next {
            Self::Cluster => "the whole cluster".to_owned(),
            Self::Namespaces(next) if next.is_subset(present) => return None,
            Self::Namespaces(next) => list(next.difference(present)),
        };
        let so_far = match present.is_empty() {
            true => "nothing".to_owned(),
            false => format!("only {}", list(present)),
        };
        Some(format!("this lets the hub read {gained}; so far it reads {so_far}"))
    }
}

fn list<'a>(namespaces: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = namespaces.into_iter().map(String::as_str).collect();
    let noun = if names.len() == 1 { "namespace" } else { "namespaces" };
    format!("the {noun} {}", names.join(", "))
}

/// What the hub needs whatever it watches: to tell this cluster from another at the same address,
/// and to follow and print its custom resources.
pub(super) fn discovery() -> Vec<PolicyRule> {
    let identity = PolicyRule {
        resource_names: Some(vec!["kube-system".to_owned()]),
        ..rule(&["get"], [""], ["namespaces"])
    };
    vec![identity, rule(&READ, ["apiextensions.k8s.io"], ["customresourcedefinitions"])]
}

/// Reading what the cluster serves. RBAC cannot say "all but Secrets", so without them the groups
/// have to be named.
pub(super) fn reading(served: &Discovery, extras: &Extras) -> Vec<PolicyRule> {
    let secrets = extras.secrets;
    let mut by_group = BTreeMap::<_, BTreeSet<_>>::new();
    for resource in served.resources().filter(|resource| resource.is_watchable()) {
        let (group, plural) = (resource.group(), resource.plural());
        if is_name(group) && is_name(plural) && (secrets || (group, plural) != ("", "secrets")) {
            by_group.entry(group).or_default().insert(plural);
        }
    }
    let failed = served.failures().map(|(group, _)| group);
    let groups: BTreeSet<_> = match secrets {
        true => ["*"].into(),
        false => {
            by_group.keys().copied().chain(failed).filter(|g| !g.is_empty() && is_name(g)).collect()
        }
    };
    let named = by_group.into_iter().map(|(group, resources)| rule(&READ, [group], resources));
    let later = (!groups.is_empty()).then(|| rule(&FOLLOW, groups, ["*"]));
    named.chain(later).chain(extras.streams.iter().copied().map(connecting)).collect()
}

/// A shell or a port opens with a GET over WebSocket, and with a POST over SPDY.
fn connecting(kind: PassThrough) -> PolicyRule {
    let verbs: &[_] = if kind == PassThrough::Logs { &["get"] } else { &["get", "create"] };
    let resources = kind.subresources().map(|subresource| format!("pods/{subresource}"));
    PolicyRule { resources: Some(resources.collect()), ..rule(verbs, [""], []) }
}

/// An aggregated server writes its own discovery, and must not slip a wildcard into the role.
fn is_name(text: &str) -> bool {
    !text.contains(['*', '/'])
}

fn rule<'a>(
    verbs: &[&'a str],
    groups: impl IntoIterator<Item = &'a str>,
    resources: impl IntoIterator<Item = &'a str>,
) -> PolicyRule {
    PolicyRule {
        verbs: verbs.iter().copied().map(str::to_owned).collect(),
        api_groups: Some(groups.into_iter().map(str::to_owned).collect()),
        resources: Some(resources.into_iter().map(str::to_owned).collect()),
        ..PolicyRule::default()
    }
}
