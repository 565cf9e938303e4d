//! Setting up a propagator.

use std::{fmt, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};

use super::{Propagate, Propagator, gather::Propagation, members::Members};
use crate::{
    Election, Error, Federation, Informer, InformerManager, Key, Object, Query, Reason, Reconciler,
    ReconcilerBuilder, reconcile::Gate,
};

/// Limits the run of a hub object. While a write to the hub hangs, the object's pairs get no new
/// tasks.
const GATHER_TIMEOUT: Duration = Duration::from_secs(30);

/// The triggers and limits of a [`Propagator`].
#[must_use = "nothing runs until `start` is called"]
pub struct PropagatorBuilder {
    name: String,
    hub: InformerManager,
    objects: Informer,
    fleet: Federation,
    related: Vec<Informer>,
    leader: Option<Election>,
    timeout: Duration,
    /// Its keys are those of the hub objects, with a member's name in place of the hub's.
    deliver: ReconcilerBuilder,
}

impl PropagatorBuilder {
    pub(super) fn new(
        name: &str,
        hub: &InformerManager,
        objects: &Informer,
        fleet: &Federation,
    ) -> Self {
        Self {
            name: name.to_owned(),
            hub: hub.clone(),
            objects: objects.clone(),
            fleet: fleet.clone(),
            related: Vec::new(),
            leader: None,
            timeout: Duration::from_mins(1),
            deliver: Reconciler::builder(objects).unbound(&fleet.registry().fleet().host),
        }
    }

    /// When an object of `informer` changes in a member, runs the hub object that `map` names for it
    /// in that member. This is what repairs drift, and keeps the status current.
    ///
    /// `map` gives a namespace, if the hub's resource has them, and a name. A member's pairs wait until
    /// its caches of `informer` have synced or failed.
    pub fn related(
        mut self,
        informer: &Informer,
        map: impl Fn(&Object) -> Option<(Option<&str>, &str)> + Send + 'static,
    ) -> Self {
        let (hub, objects) = (self.hub.name().to_owned(), self.objects.clone());
        self.related.push(informer.clone());
        self.deliver = self.deliver.related(informer, move |copy| {
            let (namespace, name) = map(copy)?;
            Some(objects.find(&hub, namespace, name).found()?.key().in_cluster(copy.cluster()))
        });
        self
    }

    /// As [`ReconcilerBuilder::leader`]. To share the work instead, [divide](crate::Replica::divide)
    /// the registry.
    pub fn leader(self, election: &Election) -> Self {
        Self { leader: Some(election.clone()), deliver: self.deliver.leader(election), ..self }
    }

    /// How many pairs run at once: in all, and in one member. As [`ReconcilerBuilder::concurrency`].
    pub fn concurrency(self, total: usize, per_member: usize) -> Self {
        Self { deliver: self.deliver.concurrency(total, per_member), ..self }
    }

    /// The pauses after a pair's failures. As [`ReconcilerBuilder::backoff`].
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { deliver: self.deliver.backoff(first, longest), ..self }
    }

    /// Cancels a pair's run that takes longer, and reports it as [`Reason::TimedOut`]. Default: a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts calling `user`.
    ///
    /// # Panics
    ///
    /// As [`ReconcilerBuilder::start`].
    pub fn start<P: Propagate>(self, user: P) -> Propagator {
        let Self { name, hub, objects, fleet, related, leader, timeout, deliver } = self;
        let gate = Gate::new(&fleet.registry().fleet().host, leader.as_ref());
        let members = Arc::new(Members::new(fleet, related, gate));
        let propagation = Arc::new(Propagation {
            user,
            hub: hub.writer(&name),
            finalizer: name,
            objects: objects.clone(),
            members: Arc::clone(&members),
            progress: Default::default(),
            deliveries: Default::default(),
        });
        let is_terminal = |error: &Error| error.reason() == Reason::InvalidInput;

        let ((changed, reported), shared) = (mpsc::unbounded(), Arc::clone(&propagation));
        let run_pair = move |pair: Key| {
            let (shared, changed, object) =
                (Arc::clone(&shared), changed.clone(), pair.clone().in_cluster(hub.name()));
            async move {
                let on_change = || drop(changed.unbounded_send(object.clone()));
                shared.deliver(&object, pair.cluster(), timeout, on_change).await
            }
        };
        let deliver = deliver.start_with(run_pair, is_terminal);
        propagation.deliveries.get_or_init(|| Arc::clone(deliver.queue()));

        let mut gather = Reconciler::builder(&objects).timeout(GATHER_TIMEOUT).keys(reported);
        if let Some(election) = &leader {
            gather = gather.leader(election);
        }
        let all =
            move |()| stream::iter(objects.snapshot(&Query::all())).map(|object| object.key());
        let run_object = move |key: Key| {
            let propagation = Arc::clone(&propagation);
            async move { propagation.gather(&key).await }
        };
        let gather = gather
            .routine_keys(members.changes().flat_map(all))
            .start_with(run_object, is_terminal);
        Propagator { gather, deliver }
    }
}

impl fmt::Debug for PropagatorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PropagatorBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
