//! The hub's `WatchTarget` objects, as they were last read.

use fleetwatch::{
    CacheStatus, ClusterRegistry, Error, Informer, InformerManager, Object, Query, Reason, Source,
    SyncReport, Watch,
};
use fleetwatch_hub::WatchTarget;
use futures::{StreamExt, stream::BoxStream};
use kube::ResourceExt;

use crate::planner::{Policy, Target};

pub(super) struct Targets {
    informer: Informer,
    /// It names no member. It tells the registry's readers when the targets cannot be read, since
    /// what is not cached may then exist all the same.
    source: Source,
    /// The reason that it has reported last.
    reported: Option<Reason>,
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
    pub(super) fn new(hub: &InformerManager, registry: &ClusterRegistry) -> Self {
        let informer = hub.informer(Watch::of::<WatchTarget>());
        Self {
            informer,
            source: registry.source("watch-targets"),
            reported: None,
            read: Vec::new(),
            objects: Vec::new(),
            parsed: Vec::new(),
            is_loaded: false,
        }
    }

    pub(super) fn changes(&self) -> BoxStream<'static, ()> {
        self.informer.events().map(drop).boxed()
    }

    /// The oldest first.
    pub(super) fn parsed(&self) -> &[Target] {
        &self.parsed
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&WatchTarget, &Target)> {
        self.objects.iter().zip(&self.parsed)
    }

    /// Takes in the targets, if the hub has told them. Returns whether they ask for something
    /// else than before.
    pub(super) fn refresh(&mut self, policy: &Policy) -> bool {
        let snapshot = self.informer.snapshot(&Query::all());
        self.report_failure(snapshot.report());
        let is_known = |cache: &CacheStatus| {
            cache.state().has_data() || (cache.is_not_served() && self.is_loaded)
        };
        if !snapshot.report().is_settled() || !snapshot.report().caches().iter().all(is_known) {
            return false;
        }
        if !std::mem::replace(&mut self.is_loaded, true) {
            self.source.mark_loaded();
        }
        let mut read: Vec<_> = snapshot.into_iter().collect();
        read.sort_by(|a, b| a.name().cmp(b.name()));
        if read.len() == self.read.len() && read.iter().zip(&self.read).all(|(a, b)| a.ptr_eq(b)) {
            return false;
        }
        let decoded = read.iter().filter_map(|object| {
            let warn = |error: &_| tracing::warn!("{error}; install this release's CRDs");
            // A target that cannot be read has not been deleted, so its last version stays in force.
            let last =
                || self.objects.iter().find(|old| old.uid().as_deref() == Some(object.uid()));
            object.decode::<WatchTarget>().inspect_err(warn).ok().or_else(|| last().cloned())
        });
        self.objects = decoded.collect();
        self.objects.sort_by_cached_key(|object| (object.creation_timestamp(), object.name_any()));
        self.read = read;
        let parse = |object: &WatchTarget| Target::new(&object.name_any(), &object.spec, policy);
        let parsed: Vec<_> = self.objects.iter().map(parse).collect();
        std::mem::replace(&mut self.parsed, parsed) != self.parsed
    }

    /// An outage leaves the targets as they were. A refusal hides changes to them.
    fn report_failure(&mut self, report: &SyncReport) {
        let hides_targets = |error: &&Error| match error.reason() {
            Reason::Forbidden | Reason::Unauthorized | Reason::TooLarge => true,
            _ => !self.is_loaded,
        };
        let failure = report.caches().iter().filter_map(CacheStatus::error).find(hides_targets);
        let reason = failure.map(Error::reason);
        if std::mem::replace(&mut self.reported, reason) != reason {
            let problem = |error: &Error| {
                let message =
                    format!("cannot read watchtargets.fleetwatch.dev in the hub: {error}");
                Error::new(error.reason(), message)
            };
            self.source.set_problems(failure.map(problem).into_iter().collect());
        }
    }
}
