//! The rights that the gateway knows, and how a role in the hub spells each.

use std::fmt;

use fleetwatch::GroupResource;
use k8s_openapi::api::authorization::v1::ResourceAttributes;

use crate::pass_through::Subresource;

const READ_GROUP: &str = "read.fleetwatch.dev";
const ACCESS_GROUP: &str = "access.fleetwatch.dev";

/// What a request needs in each member that it is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Right<'a> {
    /// To learn that the member exists, and what it serves.
    Know,
    Read(Attributes<'a>),
    /// To open a stream to a pod in a namespace.
    Connect(Subresource, Option<&'a str>),
}

/// What a read does, whichever members it does it to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes<'a> {
    pub(crate) verb: &'a str,
    pub(crate) resource: &'a GroupResource,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

/// Opens members to whatever the user may [`read`].
pub(super) fn proxy() -> ResourceAttributes {
    let subresource = Some("proxy".to_owned());
    ResourceAttributes { subresource, ..rule("get", "fleetwatch.dev", "memberclusters", None) }
}

/// Allows a read in every member that [`proxy`] opens. Its `name` is the object's.
pub(super) fn read(attributes: Attributes<'_>) -> ResourceAttributes {
    ResourceAttributes {
        name: attributes.name.map(str::to_owned),
        ..within(READ_GROUP, attributes)
    }
}

/// Lets a user know of members, and opens them to what [`team`] allows there.
pub(super) fn see_member() -> ResourceAttributes {
    rule("get", ACCESS_GROUP, "memberclusters", None)
}

/// Allows a read in just the members that the rule names.
pub(super) fn team(attributes: Attributes<'_>) -> ResourceAttributes {
    within(ACCESS_GROUP, attributes)
}

pub(super) fn connect(subresource: Subresource, namespace: Option<&str>) -> ResourceAttributes {
    let pods = rule(subresource.verb(), ACCESS_GROUP, "pods", namespace);
    ResourceAttributes { subresource: Some(subresource.as_str().to_owned()), ..pods }
}

fn within(suffix: &str, attributes: Attributes<'_>) -> ResourceAttributes {
    let Attributes { verb, resource, namespace, .. } = attributes;
    let group = match resource.group() {
        "" => suffix.to_owned(),
        group => format!("{group}.{suffix}"),
    };
    rule(verb, &group, resource.plural(), namespace)
}

fn rule(verb: &str, group: &str, resource: &str, namespace: Option<&str>) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(group.to_owned()),
        resource: Some(resource.to_owned()),
        namespace: namespace.map(str::to_owned),
        ..ResourceAttributes::default()
    }
}

/// Displays a right as an API server's refusals do.
pub(super) struct Described<'a>(pub(super) &'a ResourceAttributes);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, group, resource, subresource, namespace, name, .. } = self.0;
        let [verb, group] = [verb, group].map(|text| text.as_deref().unwrap_or_default());
        let resource: Vec<_> = resource.iter().chain(subresource).map(String::as_str).collect();
        write!(f, "{verb} resource {:?}", resource.join("/"))?;
        name.iter().try_for_each(|name| write!(f, " named {name:?}"))?;
        write!(f, " in API group {group:?}")?;
        match namespace {
            Some(namespace) => write!(f, " in the namespace {namespace:?}"),
            None => f.write_str(" at the cluster scope"),
        }
    }
}
