//! Which caches a watch needs in one member. These functions only decide, and change nothing.

use std::collections::BTreeSet;

use super::{Discovery, Member};
use crate::{
    Error, GroupResource, ResourceInfo, Scope, Watch, event::Spec, resource::is_dns_label,
};

/// The resource that a watch should cache now, given the `current` one that it has cached so far.
pub(super) fn resolve(
    watch: &Watch,
    discovery: Option<&Discovery>,
    current: Option<&ResourceInfo>,
    current_answers_404: bool,
) -> Option<ResourceInfo> {
    let find = |among| {
        let found = discovery.and_then(|discovery| discovery.find(watch.resource(), among));
        found.filter(|info| info.is_watchable()).cloned()
    };
    let Some(current) = current else { return find(None) };
    // A server that restarts omits resources from discovery for a while. So a watch moves to
    // another resource, or to none, only when its own is missing there and answers 404 as well.
    find(Some(current.group_resource())).or_else(|| {
        let certain = discovery.is_some_and(|discovery| discovery.is_complete_for(current.group()));
        if current_answers_404 && certain { find(None) } else { Some(current.clone()) }
    })
}

/// The lists of all namespaces that the member has forbidden. The scope is part of the key, because
/// RBAC can allow a list whose field selector names one object.
pub(super) type Denied = BTreeSet<(GroupResource, Scope)>;

/// One cache for each namespace, or one for all.
pub(super) fn specs(
    watch: &Watch,
    member: &Member,
    resource: Option<&ResourceInfo>,
    denied: &Denied,
) -> Vec<Spec> {
    let (wanted, confined) = (watch.scope().namespaces(), &member.namespaces);
    let namespaces: Vec<Option<&String>> = match (wanted.is_empty(), confined.is_empty()) {
        (_, false) if resource.is_some_and(|info| !info.is_namespaced()) => Vec::new(),
        _ if resource.is_some_and(|info| !info.is_namespaced()) => vec![None],
        (true, true) => {
            let is_denied = resource.is_some_and(|info| {
                denied.contains(&(info.group_resource().clone(), watch.scope().clone()))
            });
            vec![member.fallback_namespace.as_ref().filter(|_| is_denied)]
        }
        (true, false) => confined.iter().map(Some).collect(),
        (false, true) => wanted.iter().map(Some).collect(),
        (false, false) => wanted.intersection(confined).map(Some).collect(),
    };
    let watch =
        resource.map_or_else(|| watch.clone(), |info| watch.clone().with_resource(info.into()));
    let spec = |namespace: Option<&String>| Spec {
        cluster: member.name.clone(),
        watch: watch.clone().only_in(namespace.map(String::as_str)),
        resource: resource.cloned(),
    };
    namespaces.into_iter().map(spec).collect()
}

/// Checks a namespace before it is put into a URL. A server answers a list in any namespace without
/// complaint, and a name such as `..` would lead to another path.
pub(super) fn check_namespace(namespace: &str) -> Result<(), Error> {
    is_dns_label(namespace).then_some(()).ok_or_else(|| {
        Error::invalid_input(format!(
            "{namespace:?} is not a namespace name: that has 1 to 63 lower-case letters, digits and \
             dashes, and no dash at either end"
        ))
    })
}
