//! The resources that the command line names, and the wildcards among them.

use std::collections::HashSet;

use anyhow::Result;
use fleetwatch::{ClusterRegistry, GroupResource, ResourceName, Watch};

use super::scope;
use crate::planner::{self, Planner, Target};

/// The built-in members of kubectl's category `all`.
const ALL: [&str; 10] = [
    "pods",
    "replicationcontrollers",
    "services",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "horizontalpodautoscalers.autoscaling",
    "cronjobs.batch",
    "jobs.batch",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Resource {
    Named(ResourceName),
    /// Its group, its plural name or both are `*`.
    Wildcard(GroupResource),
}

/// Reads `*`, `*.GROUP`, `PLURAL.*`, or a name as kubectl takes it.
pub(super) fn parse(text: &str) -> Result<Resource, String> {
    if !text.contains('*') {
        return text.parse().map(Resource::Named).map_err(|error| error.to_string());
    }
    let text = text.to_ascii_lowercase();
    let (plural, group) = text.split_once('.').unwrap_or((&text, "*"));
    if ![plural, group].iter().all(|part| *part == "*" || part.parse::<ResourceName>().is_ok()) {
        return Err(
            "a * stands for a whole name or group, as in '*', '*.apps' or 'widgets.*'".into()
        );
    }
    Ok(Resource::Wildcard(GroupResource::new(if group == "core" { "" } else { group }, plural)))
}

/// A watch for each name, and a target with the wildcards if there are any.
pub(super) fn split(
    resources: &[Resource],
    scope: &scope::Args,
) -> Result<(Vec<Watch>, Option<Target>)> {
    let (mut names, mut patterns) = (Vec::new(), Vec::new());
    for resource in resources {
        match resource {
            Resource::Named(name) if name.to_string() == "all" => {
                names.extend(ALL.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?);
            }
            Resource::Named(name) => names.push(name.clone()),
            Resource::Wildcard(pattern) => {
                patterns.push((pattern.clone(), scope.apply(Watch::new(pattern.clone()))?));
            }
        }
    }
    let watches = names.into_iter().map(|name| scope.apply(Watch::new(name)));
    Ok((
        watches.collect::<Result<_>>()?,
        (!patterns.is_empty()).then(|| Target::of_patterns(patterns)),
    ))
}

/// Keeps the wildcards' caches in step with what each member serves, until the registry stops.
pub(super) async fn follow_wildcards(
    registry: ClusterRegistry,
    mut planner: Planner,
    target: Target,
) {
    let (mut targets, mut warned) = (Some([target]), HashSet::new());
    planner::on_changes(registry.changes(), || {
        for name in planner.pass(targets.take().as_ref().map(|own| &own[..])) {
            let plan = planner.member(&name).and_then(|member| member.plan.as_ref());
            let parts = plan.into_iter().flat_map(|plan| plan.parts.values());
            for error in parts.filter_map(|part| part.unmatched.as_ref()) {
                if warned.insert(error.to_string()) {
                    tracing::warn!(cluster = name, "{error}");
                }
            }
        }
    })
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_a_whole_name_or_a_whole_group() {
        for (text, group, plural) in [
            ("*", "*", "*"),
            ("*.*", "*", "*"),
            ("*.core", "", "*"),
            ("*.cert-manager.io", "cert-manager.io", "*"),
            ("Widgets.*", "*", "widgets"),
        ] {
            assert_eq!(parse(text), Ok(Resource::Wildcard(GroupResource::new(group, plural))));
        }
        for text in ["pod*", "*.", ".*", "*.*.io", "**"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
