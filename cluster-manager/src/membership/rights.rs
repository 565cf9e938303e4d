//! What a member's ServiceAccount may do.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::Discovery;
use k8s_openapi::api::rbac::v1::PolicyRule;

const READ: [&str; 3] = ["get", "list", "watch"];

/// A wildcard also covers subresources, where `get` can open a shell or a proxy. These verbs cannot.
const FOLLOW: [&str; 2] = ["list", "watch"];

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
pub(super) fn reading(served: &Discovery, secrets: bool) -> Vec<PolicyRule> {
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
    named.chain((!groups.is_empty()).then(|| rule(&FOLLOW, groups, ["*"]))).collect()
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
