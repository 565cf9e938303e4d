//! What a cache says about itself.

mod serialized;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{Error, GroupResource, Reason, ResourceInfo, Watch, watch::ScopeSuffix};

/// How far a cache can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CacheState {
    /// It has no data yet, and nothing has gone wrong. A server may put off the first list for up
    /// to ten seconds, as with a 429, before that counts as going wrong.
    Syncing,
    /// It holds a whole list and follows the server's changes.
    Synced,
    /// It holds what it last knew, but has lost contact, or has been
    /// [restored](CacheStatus::is_restored) and is yet to catch up.
    Stale,
    /// It has no data, for a known reason. It keeps trying.
    Unavailable,
}

impl CacheState {
    /// Whether a whole list has been read: `Synced` or `Stale`.
    pub fn has_data(self) -> bool {
        matches!(self, Self::Synced | Self::Stale)
    }
}

/// Tells one cache from every other, including an earlier cache of the same objects.
#[derive(Clone, Debug)]
pub struct CacheId(Arc<Spec>);

/// What a cache holds. Watches with equal specs share a cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub(crate) cluster: Arc<str>,
    /// With at most one namespace.
    pub(crate) watch: Watch,
    /// `None` in a placeholder, which stands for a watch that the cluster has not resolved.
    pub(crate) resource: Option<ResourceInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub(crate) state: CacheState,
    pub(crate) since: SystemTime,
    pub(crate) error: Option<Error>,
    pub(crate) is_restored: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// The `resourceVersion` up to which it has heard of every change, if that is a number.
    pub(crate) version: Option<u64>,
    pub(crate) objects: usize,
    pub(crate) bytes: usize,
    pub(crate) skipped: usize,
    pub(crate) events: u64,
    pub(crate) relists: u64,
    pub(crate) errors: u64,
}

/// One cache at one moment: what it watches, its state and its counters. Cheap to clone.
///
/// A cache holds one resource of one cluster, in one namespace or in all. Until the cluster has
/// resolved a watch, an empty cache without a [`resource`](Self::resource) stands in for it.
///
/// ```
/// # fn example(pods: fleetwatch::Informer) {
/// for cache in pods.report().caches() {
///     match cache.error() {
///         Some(error) => println!("{} is {}: {error}", cache.cluster(), cache.state()),
///         None => println!("{} has {} pods", cache.cluster(), cache.objects()),
///     }
/// }
/// # }
/// ```
///
/// It never changes, and does not keep its cache running. It can be serialized for another
/// process, where it gets an [`id`](Self::id) of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "serialized::Status", into = "serialized::Status")]
pub struct CacheStatus(Arc<Status>);

#[derive(Debug)]
struct Status {
    id: CacheId,
    condition: Condition,
    counts: Counts,
    notice: Option<String>,
}

impl CacheStatus {
    pub(crate) fn new(
        id: CacheId,
        condition: Condition,
        counts: Counts,
        notice: Option<String>,
    ) -> Self {
        Self(Arc::new(Status { id, condition, counts, notice }))
    }

    /// Which cache this is.
    pub fn id(&self) -> &CacheId {
        &self.0.id
    }

    /// The member's name.
    pub fn cluster(&self) -> &str {
        &self.spec().cluster
    }

    /// What this one cache watches. The scope has at most one namespace. Once the resource is
    /// known it is named in full, so this need not equal the watch that was asked for.
    pub fn watch(&self) -> &Watch {
        &self.spec().watch
    }

    /// The resource as the cluster serves it, once that is known.
    pub fn resource(&self) -> Option<&ResourceInfo> {
        self.spec().resource.as_ref()
    }

    /// The resource's name for display: as in `deployments.apps`, or else as it was spelled.
    pub fn display_name(&self) -> String {
        self.spec().display_name()
    }

    /// The one namespace that it is confined to, if any.
    pub fn namespace(&self) -> Option<&str> {
        self.spec().namespace()
    }

    /// How far it can be trusted.
    pub fn state(&self) -> CacheState {
        self.0.condition.state
    }

    /// When it entered that state. For a [restored](Self::is_restored) cache it is the time of the data.
    pub fn since(&self) -> SystemTime {
        self.0.condition.since
    }

    /// Why it is `Stale` or `Unavailable`. In the other states there is no error.
    pub fn error(&self) -> Option<&Error> {
        self.0.condition.error.as_ref()
    }

    /// Whether its objects come from a [`StateDir`](crate::StateDir), and it has yet to catch up with
    /// its server. They may then be older than what this program saw before it was restarted.
    ///
    /// Such a cache is `Stale`. Its error has the reason [`Restored`](Reason::Restored), unless
    /// something keeps it from catching up.
    pub fn is_restored(&self) -> bool {
        self.0.condition.is_restored
    }

    pub(crate) fn condition(&self) -> &Condition {
        &self.0.condition
    }

    /// Whether the cluster is known not to serve the resource.
    pub fn is_not_served(&self) -> bool {
        self.error().is_some_and(|error| error.reason() == Reason::NotServed)
    }

    /// Whether it is empty because another replica [owns](crate::Ownership) the member.
    pub fn is_not_owned(&self) -> bool {
        self.error().is_some_and(|error| error.reason() == Reason::NotOwned)
    }

    /// One line on what it lacks although it works: objects that were skipped, or namespaces
    /// other than the fallback one.
    pub fn notice(&self) -> Option<&str> {
        self.0.notice.as_deref()
    }

    /// The `resourceVersion` up to which it has heard of every change, if it has data and its
    /// server's versions are numbers. Those of one resource in one cluster can be compared.
    pub fn resource_version(&self) -> Option<u64> {
        self.0.counts.version
    }

    /// How many objects it holds.
    pub fn objects(&self) -> usize {
        self.0.counts.objects
    }

    /// The sum of their [packed sizes](crate::Object::packed_bytes).
    pub fn packed_bytes(&self) -> usize {
        self.0.counts.bytes
    }

    /// How many objects exist but are past a limit. Each is absent, or held at an older version.
    pub fn skipped(&self) -> usize {
        self.0.counts.skipped
    }

    /// How many adds, updates and deletes it has made.
    pub fn events(&self) -> u64 {
        self.0.counts.events
    }

    /// How many lists have followed its first.
    pub fn relists(&self) -> u64 {
        self.0.counts.relists
    }

    /// How many failures it has shown.
    pub fn errors(&self) -> u64 {
        self.0.counts.errors
    }

    /// Why it cannot answer for some object, as an error.
    pub(crate) fn shortfall(&self) -> Error {
        let reason = match self.error() {
            Some(error) => error.reason(),
            None if self.state() == CacheState::Syncing => Reason::Loading,
            None => Reason::TooLarge,
        };
        Error::new(reason, self.to_string())
    }

    fn spec(&self) -> &Spec {
        self.0.id.spec()
    }
}

impl Spec {
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.watch.scope().namespaces().first().map(String::as_str)
    }

    /// The resource, if the cluster or the spelling tells.
    pub(crate) fn group_resource(&self) -> Option<&GroupResource> {
        self.watch.resource().group_resource()
    }

    pub(crate) fn display_name(&self) -> String {
        match self.group_resource() {
            Some(resource) => resource.to_string(),
            None => self.watch.resource().to_string(),
        }
    }
}

impl Condition {
    pub(crate) fn syncing() -> Self {
        Self {
            state: CacheState::Syncing,
            since: SystemTime::now(),
            error: None,
            is_restored: false,
        }
    }

    /// Whether it has been restored, and nothing has gone wrong since.
    pub(crate) fn is_catching_up(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.reason() == Reason::Restored)
    }

    /// Whether it has synced or failed.
    pub(crate) fn is_settled(&self) -> bool {
        self.state != CacheState::Syncing && !self.is_catching_up()
    }
}

impl CacheId {
    pub(crate) fn new(spec: Spec) -> Self {
        Self(Arc::new(spec))
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.0
    }
}

impl PartialEq for CacheId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CacheId {}

impl Hash for CacheId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Display for CacheState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// Writes one line, such as `eu-1: pods in shop: Stale (Unreachable): connection refused`.
impl fmt::Display for CacheStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cluster, scope) = (self.cluster().escape_debug(), ScopeSuffix(self.watch().scope()));
        write!(f, "{cluster}: {}{scope}: {}", self.display_name().escape_debug(), self.state())?;
        if let Some(error) = self.error() {
            write!(f, " ({}): {error}", error.reason())?;
        }
        self.notice().map_or(Ok(()), |notice| write!(f, "; {notice}"))
    }
}
