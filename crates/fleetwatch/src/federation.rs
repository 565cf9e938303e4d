//! Many members: the registry, its sources, and informers that span it.

mod claims;
mod fleet;
mod interests;
mod kubeconfigs;
mod registry;
mod source;
mod source_state;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use self::interests::Interest;
pub use self::{kubeconfigs::Kubeconfigs, registry::ClusterRegistry, source::Source};
use crate::{
    ClusterSelector, Informer, InformerManager, Watch, cluster::WatchRequest, informer::CacheSet,
};

/// The members of a registry that a selector matches, now and later.
///
/// Its informers reach every one of them: joining, leaving and relabelling attach and detach
/// caches, and subscribers hear of that as objects `Added` and `Unwatched`.
///
/// ```no_run
/// use fleetwatch::{ClusterRegistry, Federation, Options, Wait, Watch};
/// use fleetwatch::k8s_openapi::api::core::v1::Pod;
///
/// # async fn example() -> Result<(), fleetwatch::Error> {
/// let registry = ClusterRegistry::new(Options::default());
/// let europe = Federation::new(registry).select("region=eu".parse()?);
/// let pods = europe.informer(Watch::of::<Pod>().labels("app=web")?);
/// println!("{}", pods.wait_synced(Wait::settled()).await);
/// # Ok(())
/// # }
/// ```
///
/// # Ordering
///
/// Each member's events are in order, and those of different members interleave.
///
/// # Cancellation and drop
///
/// Clones are cheap. A federation runs nothing of its own, but keeps its registry running. Its
/// informers outlive it.
#[derive(Clone, Debug)]
pub struct Federation {
    registry: ClusterRegistry,
    selector: ClusterSelector,
}

impl Federation {
    /// Every member of `registry`.
    pub fn new(registry: ClusterRegistry) -> Self {
        Self { registry, selector: ClusterSelector::all() }
    }

    /// Those of its members that `selector` also matches.
    #[must_use]
    pub fn select(&self, selector: ClusterSelector) -> Self {
        Self { registry: self.registry.clone(), selector: self.selector.clone().and(selector) }
    }

    /// The whole registry.
    pub fn registry(&self) -> &ClusterRegistry {
        &self.registry
    }

    /// The members that it has now, sorted by name.
    pub fn members(&self) -> Vec<InformerManager> {
        self.registry.fleet().members(&self.selector)
    }

    /// Starts the caches that `watch` needs in each member, or shares those that run.
    pub fn informer(&self, watch: Watch) -> Informer {
        let cache_set = CacheSet::new(&self.registry.fleet().host);
        let interest = self.interest(vec![WatchRequest {
            watch: watch.clone(),
            cache_set: Arc::clone(&cache_set),
        }]);
        self.registry.fleet().update_watches(std::slice::from_ref(&interest), &[], false);
        Informer::new(
            cache_set,
            Arc::new(InterestGuard { registry: self.registry.clone(), interest }),
        )
        .of(self.selector.clone(), watch)
    }

    pub(crate) fn selects(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(name, labels)
    }

    pub(crate) fn interest(&self, requests: Vec<WatchRequest>) -> Arc<Interest> {
        Arc::new(Interest { selector: self.selector.clone(), requests })
    }
}

/// Keeps an informer's watch running in the selected members until it is dropped.
struct InterestGuard {
    registry: ClusterRegistry,
    interest: Arc<Interest>,
}

impl Drop for InterestGuard {
    fn drop(&mut self) {
        self.registry.fleet().update_watches(&[], std::slice::from_ref(&self.interest), false);
    }
}
