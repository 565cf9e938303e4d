//! A set of watches that changes at run time.

mod declarations;

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use parking_lot::Mutex;

use self::declarations::Declarations;
use crate::{
    CacheStatus, ClusterSelector, Error, Federation, Informer, Key, Reason, ResourceInfo, Watch,
    informer::CacheSet,
};

/// A changing set of watches, for programs that learn at run time what to cache.
///
/// Each key, such as the name of a policy object, declares the watches that it needs. A watch
/// runs while any key declares it. One whose resource is not served yet is pending, and starts by
/// itself. The type of the keys is yours to choose; it need not be [`Key`].
///
/// ```
/// use fleetwatch::{ClusterSelector, Federation, Handler, WatchSet};
///
/// # fn example(fleet: Federation, handler: Handler) -> Result<(), fleetwatch::Error> {
/// let watches = WatchSet::new(fleet);
/// let _registration = watches.all().register(&handler);
/// let wanted = ["deploy".parse()?, "services".parse()?];
/// watches.declare("shop".to_owned(), wanted, ClusterSelector::all())?;
/// watches.withdraw("shop");
/// # Ok(())
/// # }
/// ```
///
/// # Replay
///
/// When a declaration is added, changed or withdrawn, each of its caches that runs both before
/// and after is replayed as a [resync](crate::Event::is_resync), so that its objects are
/// reconciled under the new declarations. Declaring the same again does nothing.
///
/// # Ordering and drop
///
/// Changes are made one at a time and wait for no server. When a call returns, its caches have been
/// started or let go, so a sync wait after it covers them. Clones are the same set, which runs
/// until the last of its clones, informers, streams and registrations is dropped.
pub struct WatchSet<K = String>(Arc<WatchSetInner<K>>);

struct WatchSetInner<K> {
    federation: Federation,
    groups: Option<Arc<BTreeSet<String>>>,
    all: Arc<CacheSet>,
    declarations: Mutex<Declarations<K>>,
}

/// What one key wants, for [`WatchSet::replace`]: some watches, in some of the set's members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    watches: BTreeSet<Watch>,
    clusters: ClusterSelector,
}

/// What [`WatchSet::replace`] did.
#[derive(Clone, Debug)]
#[must_use = "it tells which declarations were refused"]
pub struct Replacement<K> {
    started: Vec<Watch>,
    stopped: Vec<Watch>,
    failed: Vec<(K, Error)>,
}

impl Declaration {
    /// `watches`, in the members that `clusters` matches.
    pub fn new(watches: impl IntoIterator<Item = Watch>, clusters: ClusterSelector) -> Self {
        Self { watches: watches.into_iter().collect(), clusters }
    }
}

impl<K> Replacement<K> {
    /// The watches that no key had declared before.
    pub fn started(&self) -> &[Watch] {
        &self.started
    }

    /// The watches that no key declares any more.
    pub fn stopped(&self) -> &[Watch] {
        &self.stopped
    }

    /// The keys whose declarations were refused, and why. Each keeps what it had declared before.
    pub fn failed(&self) -> &[(K, Error)] {
        &self.failed
    }
}

impl<K: Ord + Clone + Send + Sync + 'static> WatchSet<K> {
    /// An empty set over the members of `federation`.
    pub fn new(federation: Federation) -> Self {
        Self::with(federation, None)
    }

    /// An empty set that refuses resources outside these API groups. The core group is `""`.
    ///
    /// A resource in kubectl's spelling has to name its group, unless the core group is allowed.
    /// It never resolves to a group that is not.
    pub fn with_groups(
        federation: Federation,
        groups: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::with(federation, Some(Arc::new(groups.into_iter().map(Into::into).collect())))
    }

    fn with(federation: Federation, groups: Option<Arc<BTreeSet<String>>>) -> Self {
        let all = CacheSet::new(&federation.registry().fleet().host);
        Self(Arc::new(WatchSetInner { federation, groups, all, declarations: Mutex::default() }))
    }

    /// Sets what `key` wants, in place of what it wanted before. Watches that it keeps are not
    /// restarted, and readers of one member see all of the change or none of it.
    ///
    /// # Errors
    ///
    /// [`Reason::NotAllowed`] if a watch is outside the allowed groups. Nothing then changes.
    pub fn declare(
        &self,
        key: K,
        watches: impl IntoIterator<Item = Watch>,
        clusters: ClusterSelector,
    ) -> Result<(), Error> {
        let declaration = Declaration::new(watches, clusters);
        self.0.check(&declaration)?;
        self.0.declarations.lock().apply(&self.0, [(key, Some(declaration))]);
        Ok(())
    }

    /// Takes back what `key` declared. Returns whether it had declared anything.
    pub fn withdraw<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let mut declarations = self.0.declarations.lock();
        let Some(key) = declarations.key(key).cloned() else { return false };
        declarations.apply(&self.0, [(key, None)]);
        true
    }

    /// Makes `desired` the whole set, in one step. A watch that moves between keys keeps running.
    pub fn replace(&self, desired: impl IntoIterator<Item = (K, Declaration)>) -> Replacement<K> {
        let desired: BTreeMap<_, _> = desired.into_iter().collect();
        let mut declarations = self.0.declarations.lock();
        let withdrawn = declarations.all_keys().filter(|key| !desired.contains_key(*key));
        let mut changes: Vec<_> = withdrawn.map(|key| (key.clone(), None)).collect();
        let mut failed = Vec::new();
        for (key, declaration) in desired {
            match self.0.check(&declaration) {
                Ok(()) => changes.push((key, Some(declaration))),
                Err(error) => failed.push((key, error)),
            }
        }
        let (started, stopped) = declarations.apply(&self.0, changes);
        Replacement { started, stopped, failed }
    }

    /// One informer over every watch, whether declared before or after. Use it for the set's
    /// events, handlers, reads and sync waits.
    pub fn all(&self) -> Informer {
        Informer::new(Arc::clone(&self.0.all), self.0.clone())
    }

    /// The informer of one declared watch. It ends when no key declares the watch any more.
    pub fn informer(&self, watch: &Watch) -> Option<Informer> {
        self.cache_set(watch).map(|cache_set| Informer::new(cache_set, self.0.clone()))
    }

    /// How many different watches are declared.
    pub fn len(&self) -> usize {
        self.0.declarations.lock().watches().len()
    }

    /// Whether no watch is declared.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether some key declares `watch`, spelled just so.
    pub fn contains(&self, watch: &Watch) -> bool {
        self.cache_set(watch).is_some()
    }

    /// The declared watches, each once.
    pub fn watches(&self) -> Vec<Watch> {
        self.0.declarations.lock().watches().map(|(watch, _)| watch.clone()).collect()
    }

    /// The keys that declare `watch`.
    pub fn keys(&self, watch: &Watch) -> Vec<K> {
        self.0.declarations.lock().keys(watch).cloned().collect()
    }

    /// The keys with a watch on the cluster, resource and namespace of `object`. Label selectors
    /// are not applied, so that an object that has just left one still leads to its keys.
    pub fn keys_for(&self, object: &Key) -> Vec<K> {
        let Some(member) = self.0.federation.registry().get(object.cluster()) else {
            return Vec::new();
        };
        let (declarations, labels) = (self.0.declarations.lock(), member.labels());
        let covering = declarations.watches().filter(|(_, cache_set)| cache_set.covers(object));
        let keys: BTreeSet<_> = covering.flat_map(|(watch, _)| declarations.keys(watch)).collect();
        let selects = |key: &&K| {
            declarations
                .declaration(key)
                .is_some_and(|own| own.clusters.matches(member.name(), &labels))
        };
        keys.into_iter().filter(selects).cloned().collect()
    }

    /// What `watch` has resolved to in one member, which includes its GVK.
    pub fn resolved(&self, watch: &Watch, cluster: &str) -> Option<ResourceInfo> {
        self.cache_set(watch)?
            .with_caches_of(cluster, |caches| caches.next()?.spec().resource.clone())
    }

    /// Each cache that has an error, with the watch that it serves. That includes pending watches,
    /// which are [not served](CacheStatus::is_not_served).
    pub fn failing(&self) -> Vec<(Watch, CacheStatus)> {
        let declarations = self.0.declarations.lock();
        let statuses = declarations.watches().flat_map(|(watch, cache_set)| {
            cache_set.caches().into_iter().map(move |cache| (watch, cache.status()))
        });
        let failing = statuses.filter(|(_, status)| status.error().is_some());
        failing.map(|(watch, status)| (watch.clone(), status)).collect()
    }

    fn cache_set(&self, watch: &Watch) -> Option<Arc<CacheSet>> {
        self.0.declarations.lock().cache_set(watch).cloned()
    }
}

impl<K> WatchSetInner<K> {
    fn check(&self, declaration: &Declaration) -> Result<(), Error> {
        declaration.watches.iter().try_for_each(|watch| self.confine(watch).map(drop))
    }

    /// Restricts a watch to the set's allowed API groups, so that no member resolves it to another
    /// group.
    fn confine(&self, watch: &Watch) -> Result<Watch, Error> {
        let Some(groups) = &self.groups else { return Ok(watch.clone()) };
        let resource = watch.resource().confined_to(groups).ok_or_else(|| {
            let resource = watch.resource();
            Error::new(
                Reason::NotAllowed,
                format!("{resource} names none of the allowed API groups {groups:?}"),
            )
        })?;
        Ok(watch.clone().with_resource(resource))
    }
}

impl<K> Drop for WatchSetInner<K> {
    fn drop(&mut self) {
        self.federation.registry().fleet().update_watches(
            &[],
            &self.declarations.get_mut().interests(),
            false,
        );
    }
}

impl<K> Clone for WatchSet<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> fmt::Debug for WatchSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchSet").field("federation", &self.0.federation).finish_non_exhaustive()
    }
}
