//! What a cluster serves.

mod documents;
mod fetch;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub(super) use self::fetch::Reader;
use crate::{Error, GroupResource, Reason, ResourceInfo, ResourceName};

/// How alike two names must be for one to be suggested in place of the other, from 0 to 1.
const SUGGESTION_LIKENESS: f64 = 0.6;

/// The resources that one cluster served when it was last asked. Cheap to clone.
///
/// One API group can fail while the rest work; see [`failures`](Self::failures).
///
/// ```
/// # async fn example(member: fleetwatch::InformerManager) -> Result<(), fleetwatch::Error> {
/// let deployments = member.discover().await?.resolve(&"deploy".parse()?)?;
/// assert_eq!(deployments.kind(), "Deployment");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discovery(Arc<Catalog>);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Catalog {
    /// In the server's order of preference, by group and then by version.
    resources: Vec<ResourceInfo>,
    failures: BTreeMap<String, Error>,
    server: Server,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Server {
    version: Option<String>,
    /// A server that is starting leaves out its custom resources.
    is_starting: bool,
    /// It was read before this program was restarted.
    is_saved: bool,
}

impl Discovery {
    /// The server's version, such as `v1.34.3`, if it tells.
    pub fn kubernetes_version(&self) -> Option<&str> {
        self.0.server.version.as_deref()
    }

    /// Each resource once, at the version that the cluster prefers.
    pub fn resources(&self) -> impl Iterator<Item = &ResourceInfo> {
        let mut seen = HashSet::new();
        self.0.resources.iter().filter(move |info| seen.insert(info.group_resource()))
    }

    /// Each resource at every version that is served, the preferred one first.
    pub fn versions(&self) -> impl Iterator<Item = &ResourceInfo> {
        self.0.resources.iter()
    }

    /// The API groups whose discovery failed, and why. Their resources may be missing here.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.0.failures.iter().map(|(group, error)| (group.as_str(), error))
    }

    /// Whether a resource of `group` that is missing here is certain not to be served. It is not
    /// if the group's discovery failed, nor for any group while the server is starting, or while
    /// this is a saved copy from a [`StateDir`](crate::StateDir).
    pub fn is_complete_for(&self, group: &str) -> bool {
        self.uncertainty().is_none() && !self.0.failures.contains_key(group)
    }

    /// The resource that `name` means in this cluster. That also maps a GVK to its GVR, and back.
    ///
    /// # Errors
    ///
    /// [`Reason::NotServed`], with a suggestion where there is one, if the cluster certainly lacks
    /// it. [`Reason::ServerError`] if it may be in a group whose discovery failed, or the server
    /// is still starting.
    pub fn resolve(&self, name: &ResourceName) -> Result<ResourceInfo, Error> {
        self.find(name, None).cloned().ok_or_else(|| self.explain(name))
    }

    pub(super) fn saved(resources: Vec<ResourceInfo>, version: Option<String>) -> Self {
        let server = Server { version, is_starting: false, is_saved: true };
        Self(Arc::new(Catalog { resources, failures: BTreeMap::new(), server }))
    }

    pub(super) fn is_saved(&self) -> bool {
        self.0.server.is_saved
    }

    /// Why a resource of any group may be missing here.
    fn uncertainty(&self) -> Option<&'static str> {
        match self.0.server {
            Server { is_starting: true, .. } => Some("the server is starting"),
            Server { is_saved: true, .. } => Some("the server has not answered since the restart"),
            _ => None,
        }
    }

    /// The 34 of `v1.34.3-eks-4096722`.
    pub(super) fn minor_version(&self) -> Option<u32> {
        self.kubernetes_version()?.strip_prefix("v1.")?.split_once('.')?.0.parse().ok()
    }

    pub(super) fn is_server_starting(&self) -> bool {
        self.0.server.is_starting
    }

    /// The best fit for `name`, among the versions of one resource if that is given.
    pub(super) fn find(
        &self,
        name: &ResourceName,
        among: Option<&GroupResource>,
    ) -> Option<&ResourceInfo> {
        let candidates = self.0.resources.iter();
        let candidates = candidates.filter(|info| among.is_none_or(|r| r == info.group_resource()));
        let fits = candidates.filter_map(|info| Some((name.fit(info)?, info)));
        fits.min_by_key(|(fit, _)| *fit).map(|(_, info)| info)
    }

    /// Why `name` cannot be watched.
    pub(super) fn explain(&self, name: &ResourceName) -> Error {
        if let Some(info) = self.find(name, None) {
            let message = format!("{} cannot be listed and watched", info.group_resource());
            return Error::new(Reason::NotServed, message);
        }
        let hint = self.suggest(name).map(|other| format!("; did you mean {other}?"));
        let hint = hint.unwrap_or_default();
        if let Some(cause) = self.uncertainty() {
            let message = format!("cannot tell whether {name} is served: {cause}");
            return Error::new(Reason::ServerError, message);
        }
        match self.failures().find(|(group, _)| name.may_be_in(group)) {
            Some((_, error)) => {
                let message = format!("cannot tell whether {name} is served: {error}{hint}");
                Error::new(Reason::ServerError, message)
            }
            None => {
                Error::new(Reason::NotServed, format!("the cluster does not serve {name}{hint}"))
            }
        }
    }

    fn suggest(&self, name: &ResourceName) -> Option<String> {
        if let Some(info) = name.group_resource().and_then(|r| self.find(&r.clone().into(), None)) {
            return Some(info.to_string());
        }
        let spelled = name.to_string().to_lowercase();
        let (word, qualifier) = spelled.split_once('.').unwrap_or((&spelled, ""));
        let likeness = |info: &ResourceInfo| {
            let words = [info.plural(), info.singular()].into_iter();
            let words = words.chain(info.short_names().iter().map(String::as_str));
            words.map(|own| strsim::normalized_damerau_levenshtein(word, own)).fold(0.0, f64::max)
        };
        let elsewhere = |info: &ResourceInfo| {
            !qualifier.is_empty() && (info.group().is_empty() || !qualifier.ends_with(info.group()))
        };
        // A name that is both misspelled and in another group is more likely another resource.
        let needed = |info: &ResourceInfo| if elsewhere(info) { 1.0 } else { SUGGESTION_LIKENESS };
        let candidates = self.resources().filter(|info| info.is_watchable());
        let alike = candidates.map(|info| (likeness(info), info));
        let (_, best) = alike
            .filter(|(likeness, info)| *likeness >= needed(info))
            .min_by(|a, b| b.0.total_cmp(&a.0).then(elsewhere(a.1).cmp(&elsewhere(b.1))))?;
        Some(best.group_resource().to_string())
    }
}
