//! The hub's `WatchTarget` objects, as they were last read.

use fleetwatch::{CacheStatus, Informer, InformerManager, Object, Query, Watch};
use fleetwatch_hub::WatchTarget;
use futures::{StreamExt, stream::BoxStream};
use kube::ResourceExt;

use super::{policy::Policy, target::Target};

pub(super) struct Targets {
    informer: Informer,
    /// By name.
    read: Vec<Object>,
    /// Those that could be decoded, the oldest first.
    objects: Vec<WatchTarget>,
    /// What each of those asks for.
    parsed: Vec<Target>,
    /// Whether the hub has ever said which targets there are.
    is_loaded: bool,
}

impl Targets {
    pub(super) fn new(hub: &InformerManager) -> Self {
        let informer = hub.informer(Watch::of::<WatchTarget>());
        Self {
            informer,
            read: Vec::new(),
            objects: Vec::new(),
            parsed: Vec::new(),
            is_loaded: false,
        }
    }

    pub(super) fn changes(&self) -> BoxStream<'static, ()> {
        self.informer.events().map(drop).boxed()
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// The oldest first.
    pub(super) fn parsed(&self) -> &[Target] {
        &self.parsed
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&WatchTarget, &Target)> {
        self.objects.iter().zip(&self.parsed)
    }

    /// Takes in the targets, if the hub has told them. If they ask for something else than before,
    /// returns the old ones.
    pub(super) fn refresh(&mut self, policy: &Policy) -> Option<Vec<Target>> {
        let snapshot = self.informer.snapshot(&Query::all());
        let is_known = |cache: &CacheStatus| {
            cache.state().has_data() || (cache.is_not_served() && self.is_loaded)
        };
        if !snapshot.report().is_settled() || !snapshot.report().caches().iter().all(is_known) {
            return None;
        }
        self.is_loaded = true;
        let mut read: Vec<_> = snapshot.into_iter().collect();
        read.sort_by(|a, b| a.name().cmp(b.name()));
        if read.len() == self.read.len() && read.iter().zip(&self.read).all(|(a, b)| a.ptr_eq(b)) {
            return None;
        }
        let decoded = read.iter().filter_map(|object| {
            let warn = |error: &_| tracing::warn!("{error}; install this release's CRDs");
            object.decode::<WatchTarget>().inspect_err(warn).ok()
        });
        self.objects = decoded.collect();
        self.objects.sort_by_cached_key(|object| (object.creation_timestamp(), object.name_any()));
        self.read = read;
        let parse = |object: &WatchTarget| Target::new(&object.name_any(), &object.spec, policy);
        let parsed: Vec<_> = self.objects.iter().map(parse).collect();
        (parsed != self.parsed).then(|| std::mem::replace(&mut self.parsed, parsed))
    }
}
