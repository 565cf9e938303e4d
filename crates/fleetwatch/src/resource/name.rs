//! A resource as its user spelled it.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use kube::core::{GroupVersionKind, GroupVersionResource};
use serde::{Deserialize, Serialize};

use super::{GroupResource, ResourceInfo};
use crate::Error;

/// A resource as its user names it. Each cluster resolves the name through its own discovery.
///
/// It is made from a type, a [`GroupVersionResource`], a [`GroupVersionKind`], a [`GroupResource`]
/// or any spelling that kubectl takes: `deploy`, `Deployment`, `deployments.apps`,
/// `deployments.v1.apps`. Where no version is named, or the version is empty, each cluster uses
/// the one that it prefers.
///
/// ```
/// use fleetwatch::{ResourceName, k8s_openapi::api::apps::v1::Deployment, kube::core::GroupVersionKind};
///
/// let at_v1 = ResourceName::of::<Deployment>();
/// let at_any_version = ResourceName::from(GroupVersionKind::gvk("apps", "", "Deployment"));
/// let as_typed: ResourceName = "deploy".parse()?;
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// Names compare by their spelling, so no two of these are equal.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceName(pub(crate) Spelling);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Spelling {
    Kubectl {
        /// In lower case.
        text: Box<str>,
        /// The only groups that it may resolve to, if a policy limits them.
        groups: Option<Arc<BTreeSet<String>>>,
    },
    Plural {
        #[serde(with = "GroupResourceFields")]
        resource: GroupResource,
        version: Box<str>,
    },
    Kind {
        group: Box<str>,
        version: Box<str>,
        kind: Box<str>,
    },
}

/// How well a name fits a resource. The least wins, and then the server's own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Exact,
    ShortName,
    GroupPrefix,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "GroupResource")]
struct GroupResourceFields {
    group: Arc<str>,
    plural: Arc<str>,
}

impl ResourceName {
    /// The resource of a Kubernetes type, at that type's version.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self(Spelling::Plural {
            resource: GroupResource::of::<K>(),
            version: K::version(&()).into(),
        })
    }

    /// Whether this can be a name of `resource`.
    pub fn matches(&self, resource: &ResourceInfo) -> bool {
        self.fit(resource).is_some()
    }

    pub(crate) fn fit(&self, info: &ResourceInfo) -> Option<Fit> {
        let at = |version: &str| version.is_empty() || version == info.version();
        match &self.0 {
            Spelling::Plural { resource, version } => {
                (resource == info.group_resource() && at(version)).then_some(Fit::Exact)
            }
            Spelling::Kind { group, version, kind } => {
                (**group == *info.group() && **kind == *info.kind() && at(version))
                    .then_some(Fit::Exact)
            }
            Spelling::Kubectl { text, groups } => fit_spelling(text, info)
                .filter(|_| groups.as_ref().is_none_or(|groups| groups.contains(info.group()))),
        }
    }

    /// Whether this can name some resource of `group`.
    pub(crate) fn may_be_in(&self, group: &str) -> bool {
        match &self.0 {
            Spelling::Plural { resource, .. } => resource.group() == group,
            Spelling::Kind { group: own, .. } => **own == *group,
            Spelling::Kubectl { groups: Some(groups), .. } if !groups.contains(group) => false,
            Spelling::Kubectl { text, .. } => text.split_once('.').is_none_or(|(_, rest)| {
                group.starts_with(rest)
                    || rest.split_once('.').is_some_and(|(version, own)| {
                        own == group || (is_version(version) && group.starts_with(own))
                    })
            }),
        }
    }

    /// The same resource without its version, where the name alone tells.
    pub(crate) fn group_resource(&self) -> Option<&GroupResource> {
        match &self.0 {
            Spelling::Plural { resource, .. } => Some(resource),
            Spelling::Kind { .. } | Spelling::Kubectl { .. } => None,
        }
    }

    /// The same name, unable to resolve outside `groups`; `None` if it names another group.
    ///
    /// A spelling without a group counts as naming the core group.
    pub(crate) fn confined_to(&self, groups: &Arc<BTreeSet<String>>) -> Option<Self> {
        match &self.0 {
            Spelling::Plural { resource, .. } => {
                groups.contains(resource.group()).then(|| self.clone())
            }
            Spelling::Kind { group, .. } => groups.contains(&**group).then(|| self.clone()),
            Spelling::Kubectl { text, .. } => {
                let qualifier = text.split_once('.').map_or("", |(_, qualifier)| qualifier);
                let allowed = groups.contains(qualifier)
                    || qualifier
                        .split_once('.')
                        .is_some_and(|(v, g)| is_version(v) && groups.contains(g));
                let groups = Some(Arc::clone(groups));
                allowed.then(|| Self(Spelling::Kubectl { text: text.clone(), groups }))
            }
        }
    }
}

/// Reads `NAME`, `NAME.GROUP` and `NAME.VERSION.GROUP`, where the group may be cut short, even
/// to nothing.
fn fit_spelling(text: &str, info: &ResourceInfo) -> Option<Fit> {
    let (name, qualifier) = text.split_once('.').unwrap_or((text, ""));
    let by_name = if [info.plural(), info.singular(), info.kind()]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(name))
    {
        Fit::Exact
    } else if info.short_names().iter().any(|short| short == name) {
        Fit::ShortName
    } else {
        return None;
    };
    if qualifier.is_empty()
        || qualifier == info.group()
        || qualifier.split_once('.') == Some((info.version(), info.group()))
    {
        Some(by_name)
    } else {
        let prefix = match qualifier.split_once('.') {
            Some((version, prefix)) if version == info.version() && is_version(version) => prefix,
            _ => qualifier,
        };
        info.group().starts_with(prefix).then_some(Fit::GroupPrefix)
    }
}

fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn check_spelling(text: &str) -> Result<(), Error> {
    let well_formed = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
    if well_formed {
        return Ok(());
    }
    Err(Error::invalid_input(format!(
        "{text:?} is not a resource name; write it as pods, deploy, deployments.apps or deployments.v1.apps"
    )))
}

impl FromStr for ResourceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_spelling(text)?;
        Ok(Self(Spelling::Kubectl { text: text.to_ascii_lowercase().into(), groups: None }))
    }
}

impl From<GroupResource> for ResourceName {
    fn from(resource: GroupResource) -> Self {
        Self(Spelling::Plural { resource, version: "".into() })
    }
}

impl From<GroupVersionResource> for ResourceName {
    fn from(gvr: GroupVersionResource) -> Self {
        Self(Spelling::Plural {
            resource: GroupResource::new(&gvr.group, &gvr.resource),
            version: gvr.version.into(),
        })
    }
}

impl From<GroupVersionKind> for ResourceName {
    fn from(gvk: GroupVersionKind) -> Self {
        Self(Spelling::Kind {
            group: gvk.group.into(),
            version: gvk.version.into(),
            kind: gvk.kind.into(),
        })
    }
}

impl From<&ResourceInfo> for ResourceName {
    fn from(info: &ResourceInfo) -> Self {
        Self::from(info.gvr())
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, version, group) = match &self.0 {
            Spelling::Kubectl { text, .. } => return f.pad(text),
            Spelling::Plural { resource, version } => {
                (resource.plural(), &**version, resource.group())
            }
            Spelling::Kind { group, version, kind } => (&**kind, &**version, &**group),
        };
        match (version, group) {
            (_, "") => f.pad(name),
            ("", group) => f.pad(&format!("{name}.{group}")),
            (version, group) => f.pad(&format!("{name}.{version}.{group}")),
        }
    }
}

impl fmt::Debug for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::Served;

    fn classes() -> ResourceInfo {
        ResourceInfo::from(Served {
            resource: GroupResource::new("storage.k8s.io", "storageclasses"),
            version: "v1".into(),
            kind: "StorageClass".into(),
            singular: "storageclass".into(),
            short_names: vec!["sc".into()],
            categories: Vec::new(),
            namespaced: false,
            watchable: true,
        })
    }

    #[test]
    fn kubectl_spellings_fit_by_rank() {
        for (text, fit) in [
            ("storageclasses", Some(Fit::Exact)),
            ("StorageClass", Some(Fit::Exact)),
            ("storageclasses.storage.k8s.io", Some(Fit::Exact)),
            ("StorageClass.v1.storage.k8s.io", Some(Fit::Exact)),
            ("SC", Some(Fit::ShortName)),
            ("sc.storage", Some(Fit::GroupPrefix)),
            ("sc.v1.storage", Some(Fit::GroupPrefix)),
            ("storageclasses.v1.", Some(Fit::GroupPrefix)),
            ("storageclasses.v2.", None),
            ("storageclasses.v2.storage.k8s.io", None),
            ("storageclasses.apps", None),
            ("pods", None),
        ] {
            let name = text.parse::<ResourceName>().unwrap();
            assert_eq!(name.fit(&classes()), fit, "{text}");
            assert!(fit.is_none() || name.may_be_in("storage.k8s.io"), "{text}");
        }
    }

    #[test]
    fn a_malformed_name_is_refused() {
        for text in ["", ".apps", "pods/web", "pods,nodes", "po ds"] {
            assert!(text.parse::<ResourceName>().is_err(), "{text}");
        }
    }
}
