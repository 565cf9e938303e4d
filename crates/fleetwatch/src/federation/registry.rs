//! The handle on a fleet.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::stream::BoxStream;
use kube::{Api, api::DynamicObject};

use super::{
    Source,
    fleet::{Fleet, PROGRAM},
};
use crate::{
    ClusterSelector, Error, Informer, InformerManager, Key, Member, Options, Reason, Stats,
    cluster::saver,
};

/// One [`InformerManager`] for each member of a fleet.
///
/// The members share compression dictionaries and a cap on concurrent lists, and nothing else: one
/// that hangs or floods holds up no other.
///
/// ```no_run
/// use fleetwatch::{ClusterRegistry, Connection, Member, Options};
///
/// # async fn example() -> Result<(), fleetwatch::Error> {
/// let registry = ClusterRegistry::new(Options::default());
/// let connection = Connection::infer(None, Some("eu-1")).await?;
/// registry.insert(Member::new("eu-1", connection).labels([("region", "eu")]));
/// # Ok(())
/// # }
/// ```
///
/// # Ordering
///
/// A change of members has reached every informer when the call returns. Subscribers hear of a
/// member's departure before anything of a later member of that name.
///
/// # Cancellation and drop
///
/// Clones are cheap. A registry runs until [`stop`](Self::stop), or until the last clone and the
/// last federation and informer made from it are dropped. Its managers then stop, even those that
/// are still held. Every `async` method can be cancelled without harm.
#[derive(Clone)]
pub struct ClusterRegistry(Arc<Fleet>);

impl ClusterRegistry {
    /// An empty registry. Its tasks run on the current tokio runtime, if there is one.
    ///
    /// # Panics
    ///
    /// If it has a [state folder](Options::state_dir), and there is no tokio runtime.
    pub fn new(options: Options) -> Self {
        let fleet = Arc::new(Fleet::new(options));
        let weak = Arc::downgrade(&fleet);
        saver::start(&fleet.host, move || {
            weak.upgrade().map(|fleet| fleet.running_members()).unwrap_or_default()
        });
        Self(fleet)
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.0
    }

    /// Adds a member, or updates the one of that name. It outranks those of any [`Source`].
    ///
    /// Inserting the same member again changes nothing. New credentials or a new address are
    /// swapped in beneath the caches, handlers and clients, which carry on without a relist.
    ///
    /// # Panics
    ///
    /// If there is no tokio runtime, neither here nor where the registry was made.
    pub fn insert(&self, member: Member) {
        self.0.insert(PROGRAM, member);
    }

    /// Removes a member that [`insert`](Self::insert) added. Its manager stops, and subscribers
    /// hear that its objects are `Unwatched`.
    pub fn remove(&self, name: &str) {
        self.0.remove(PROGRAM, name);
    }

    /// Adds a source of members, for the caller to drive. `name` appears in logs and problems.
    pub fn source(&self, name: &str) -> Source {
        Source::new(&self.0, name)
    }

    /// Adds a [`source`](Self::source), and runs a task that drives it until the registry stops.
    ///
    /// A task that holds a clone of the registry keeps it running until [`stop`](Self::stop).
    ///
    /// # Panics
    ///
    /// As [`insert`](Self::insert).
    pub fn feed<F>(&self, name: &str, task: impl FnOnce(Source) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0.host.tasks.spawn(task(self.source(name)));
    }

    /// The manager of one member.
    pub fn get(&self, name: &str) -> Option<InformerManager> {
        self.0.get(name)
    }

    /// Every member's manager, sorted by name.
    pub fn members(&self) -> Vec<InformerManager> {
        self.0.members(&ClusterSelector::all())
    }

    /// Whether `informer` comes from this registry, or from one of its members.
    pub fn owns(&self, informer: &Informer) -> bool {
        Arc::ptr_eq(&informer.cache_set().host().context, &self.0.host.context)
    }

    /// Why the registry may lack members: a source is [loading](Reason::Loading) or has a
    /// [problem](Source::set_problems), or the registry has [stopped](Reason::Stopped).
    ///
    /// Only while this is `None` does a name that is not in the registry mean that there is no such
    /// member. It is cheap, and [`changes`](Self::changes) tells when to ask again.
    pub fn membership_error(&self) -> Option<Error> {
        self.0.host.membership().error()
    }

    /// Whether every source has finished its first load, even if that failed. To learn whether the
    /// members are all known, ask for the [`membership_error`](Self::membership_error).
    pub fn is_loaded(&self) -> bool {
        !self.0.host.is_loading()
    }

    /// What is wrong with the list of members: what the sources report, claims to a name that is
    /// taken, and two names for one cluster. A member's own trouble is in its health.
    pub fn problems(&self) -> Vec<Error> {
        self.0.problems()
    }

    /// Yields at once, and then whenever the members or the problems, or any member's health,
    /// discovery or cache states, may have changed. Changes that come together are one item. It
    /// ends at a stop.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        self.0.host.signal.stream(&self.0.host.tasks)
    }

    /// As [`changes`](Self::changes), for a program that must not look at every member each time.
    ///
    /// It yields the names of the members that there are, and then those of the members that have
    /// joined, left or [changed](InformerManager::changes) since the last item. No item is empty.
    pub fn member_changes(&self) -> BoxStream<'static, BTreeSet<String>> {
        let present = || self.members().iter().map(|member| member.name().to_owned()).collect();
        self.0.host.signal.children(&self.0.host.tasks, present)
    }

    /// The counters of event delivery and of connections.
    pub fn stats(&self) -> Stats {
        self.0.host.context.counters.stats(&self.0.host.tasks)
    }

    /// An API for writing back to `key`, as [`InformerManager::api`] describes.
    ///
    /// # Errors
    ///
    /// [`Reason::Stopped`] if there is no such member, or the
    /// [`membership_error`](Self::membership_error) if there may be one. Otherwise as that method.
    pub async fn api(&self, key: &Key) -> Result<Api<DynamicObject>, Error> {
        self.require(key.cluster())?.api(key).await
    }

    /// As [`get`](Self::get), with the reason why there is no such member.
    pub(crate) fn require(&self, name: &str) -> Result<InformerManager, Error> {
        let unknown = self.membership_error();
        self.get(name).ok_or_else(|| match unknown {
            Some(error) => error.during(format_args!("cannot tell whether {name:?} is a member")),
            None => Error::new(Reason::Stopped, format!("there is no member {name:?}")),
        })
    }

    /// Stops every source and every member, for good, as [`InformerManager::stop`] describes.
    /// With a [state folder](Options::state_dir), it saves the caches that have changed.
    pub async fn stop(&self) {
        let saving = saver::finish(&self.0.host, &self.0.running_members());
        self.0.shut_down();
        saving.await;
        self.0.host.tasks.finished().await;
    }

    /// Whether it has been stopped. That shows here before any subscriber hears of it.
    pub fn is_stopped(&self) -> bool {
        self.0.host.tasks.is_cancelled()
    }
}

impl Default for ClusterRegistry {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl fmt::Debug for ClusterRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterRegistry").finish_non_exhaustive()
    }
}
