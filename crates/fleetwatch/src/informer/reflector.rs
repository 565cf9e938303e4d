//! Keeps one cache equal to its server.
//!
//! ```text
//!                  ┌──▶ Listing ─── streamed ───┐
//!    no version ───┤       │ in pages           │
//! Waiting ─────────┘       ▼                    ▼
//!  ▲  ▲ └─ a version ─▶ Resuming ──────────▶ Watching
//!  │  └──────────────── ends cleanly ───────────┘
//!  └─── a pause ─── Failed ◀── any error
//! ```
//!
//! A cache that is restored from a file starts with a version, and so resumes.
//!
//! A resource whose lists have no version never resumes. Its `Listing` opens a watch and then lists.
//!
//! Two things can cut a step short: an [`Interruption`] from the member, and a [`check`]
//! that finds the cache wrong or the watch silent.

mod check;
mod follow;
mod list;
mod pages;

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use http::{Request, Response};
use kube::client::Body;
use tokio::time::{sleep, timeout};

use self::{
    check::{Checks, Differences, Finding},
    follow::OpenWatch,
};
use super::{Cache, CacheFile, Collection, protobuf::Negotiator};
use crate::{
    CacheState, Error, Reason, ResourceInfo, Watch,
    connect::ResponseBody,
    context::{Backoff, Budget, Context, ListLimiter, Reservation, StartupRetries},
    object::Packer,
};

/// A watch that fails this often at one version, while the connection is fine, is stuck on an
/// event. The cache is then listed again.
const MAX_FAILED_RESUMES: u32 = 3;

/// What a reflector needs from its member.
pub(crate) trait Upstream: Send + Sync + 'static {
    /// Any HTTP status is `Ok`.
    fn send(
        &self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Error>> + Send;

    /// Waits until the server answers and is known to be the same cluster. Calls `failed` for each
    /// probe that fails meanwhile.
    fn ready(&self, failed: impl FnMut(&Error) + Send) -> impl Future<Output = ()> + Send;

    /// A text that tells this cluster from any other that has had the member's name.
    fn identity(&self) -> String;

    /// The minor version of the server's Kubernetes, if that is known.
    fn minor_version(&self) -> Option<u32>;

    /// How often the member's address has changed.
    fn address_changes(&self) -> u64;

    /// Whether each watch has a connection of its own, without pings to show that it is alive.
    fn is_http1(&self) -> bool;

    /// Has the server's identity checked before anything more is sent.
    fn request_probe(&self);

    /// The next reason, from now on, to abandon open requests.
    fn interruption(&self) -> BoxFuture<'static, Interruption>;

    /// Lets the member act on a failure, and add its advice to the error, before the cache shows
    /// it. If the member ends the reflector instead, this never returns.
    fn handle_failure(&self, error: Error) -> impl Future<Output = Error> + Send;

    /// Tells the member that the cache has listed, or that it has failed.
    fn settled(&self, listed: bool);
}

#[derive(Clone, Debug)]
pub(crate) enum Interruption {
    /// Nothing is known to be wrong, but the watch should be opened anew.
    Renew,
    /// The server does not answer.
    Lost(Error),
}

/// The limits that the reflectors of one member share, and what they have learnt about its server.
#[derive(Debug)]
pub(crate) struct MemberContext {
    context: Arc<Context>,
    list_limiter: ListLimiter,
    budget: Budget,
    /// Cleared once the server has refused a streaming list and then served pages.
    streams_lists: AtomicBool,
    negotiator: Arc<Negotiator>,
}

impl MemberContext {
    pub(crate) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            list_limiter: context.list_limiter.for_member(),
            budget: Budget::new(context.options.max_member_bytes),
            streams_lists: context.options.streaming_lists.into(),
            negotiator: Negotiator::new(context),
        })
    }
}

enum ReflectorState {
    /// Waiting until the server is known to answer.
    Waiting,
    Listing,
    Resuming(String),
    Watching(Box<OpenWatch>),
    Failed(Error),
}

/// Whether the server numbers the changes to a resource.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Versioning {
    /// No list has succeeded yet.
    Unknown,
    Versioned,
    /// Its lists have no version, as with some aggregated APIs. No watch can be resumed, so each
    /// begins with a list.
    Unversioned,
}

/// Lists and watches one resource. The reflector shares it with the check of its cache, which runs
/// beside the watch.
struct ListWatcher<U> {
    upstream: U,
    cache: Arc<Cache>,
    resource: ResourceInfo,
    member_context: Arc<MemberContext>,
}

pub(crate) struct Reflector<U> {
    list_watcher: Arc<ListWatcher<U>>,
    packer: Packer,
    /// The cache's share of the member's budget.
    reservation: Reservation,
    /// Every change up to this version is in the cache. With `None`, the cache has to be listed.
    version: Option<String>,
    versioning: Versioning,
    /// Whether the server has been seen to send this resource's watches a bookmark every minute.
    has_bookmarks: bool,
    /// [`Upstream::address_changes`] when the cache was last listed or watched.
    address_changes: u64,
    /// Whether the next watch needs a check although the cache shows no failure, as after a restore
    /// or a startup retry.
    needs_check: bool,
    /// These retries end when the first watch is open.
    startup_retries: StartupRetries,
    backoff: Backoff,
    /// How many watches have failed since the version last advanced.
    failed_resumes: u32,
    checks: Checks,
}

impl<U: Upstream> Reflector<U> {
    pub(crate) fn new(
        upstream: U,
        cache: Arc<Cache>,
        resource: ResourceInfo,
        member_context: Arc<MemberContext>,
    ) -> Self {
        let list_watcher = Arc::new(ListWatcher { upstream, cache, resource, member_context });
        Self {
            packer: list_watcher.packer(),
            reservation: list_watcher.member_context.budget.reserve(),
            version: None,
            versioning: Versioning::Unknown,
            has_bookmarks: false,
            address_changes: 0,
            needs_check: false,
            startup_retries: StartupRetries::default(),
            backoff: Backoff::default(),
            failed_resumes: 0,
            checks: Checks::default(),
            list_watcher,
        }
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self) {
        Box::pin(self.restore()).await;
        let mut state = ReflectorState::Waiting;
        let mut interruption = None;
        let mut check = pending().boxed();
        // Differences that a check found while the watch was silent. The next watch may yet bring
        // the events that explain them.
        let mut unexplained: Option<Differences> = None;
        loop {
            match state {
                ReflectorState::Waiting => interruption = None,
                ReflectorState::Listing | ReflectorState::Resuming(_) => {
                    interruption.get_or_insert_with(|| self.list_watcher.upstream.interruption());
                }
                // A check is not started again after a clean end of the watch. It goes on under the
                // next watch, since it may take longer than one watch lasts.
                ReflectorState::Watching(_) if self.has_lost_contact() => {
                    unexplained = None;
                    check = self.checks.start(&self.list_watcher, self.version.as_deref());
                }
                ReflectorState::Watching(_) => {
                    if let Some(differences) = unexplained.take() {
                        check = differences.resume(&self.list_watcher);
                    }
                }
                ReflectorState::Failed(_) => {
                    (interruption, check, unexplained) = (None, pending().boxed(), None);
                }
            }
            state = tokio::select! {
                biased;
                Some(cause) = OptionFuture::from(interruption.as_mut()) => match cause {
                    Interruption::Renew => ReflectorState::Waiting,
                    Interruption::Lost(error) => ReflectorState::Failed(error),
                },
                finding = &mut check => match finding {
                    Finding::Wrong(error) => ReflectorState::Failed(error),
                    Finding::Equal(version) => {
                        (check, self.version) = (pending().boxed(), Some(version.to_string()));
                        self.list_watcher.confirm(self.version.clone());
                        ReflectorState::Waiting
                    }
                    Finding::Silent(differences) => {
                        (check, unexplained) = (pending().boxed(), Some(differences));
                        self.list_watcher.upstream.request_probe();
                        ReflectorState::Waiting
                    }
                },
                next = Box::pin(self.step(state)) => next.unwrap_or_else(|error| {
                    if error.is_remedied() { ReflectorState::Waiting } else { ReflectorState::Failed(error) }
                }),
            };
        }
    }

    /// Fills the cache from its file, if it has one.
    async fn restore(&mut self) -> Option<()> {
        let ListWatcher { upstream, cache, member_context, .. } = &*self.list_watcher;
        let folder = member_context.context.folder.as_ref()?;
        let file = CacheFile::of(cache.spec(), &upstream.identity())?;
        let (restored, packer) = file.restore(folder, self.list_watcher.packer()).await?;
        self.reservation.try_resize(restored.store.bytes()).ok()?;
        (self.packer, self.version) = (packer, Some(restored.version.clone()));
        (self.versioning, self.needs_check) = (Versioning::Versioned, true);
        cache.restore(restored);
        Some(())
    }

    async fn step(&mut self, state: ReflectorState) -> Result<ReflectorState, Error> {
        match state {
            ReflectorState::Waiting => {
                self.wait_for_server().await;
                Ok(self.version.clone().map_or(ReflectorState::Listing, ReflectorState::Resuming))
            }
            ReflectorState::Listing => {
                (self.address_changes, self.needs_check) =
                    (self.list_watcher.upstream.address_changes(), false);
                let (version, stream) = self.list().await?;
                self.versioning =
                    if version.is_some() { Versioning::Versioned } else { Versioning::Unversioned };
                (self.version, self.failed_resumes) = (version.clone(), 0);
                self.list_watcher.upstream.settled(true);
                Ok(match (stream, version) {
                    (Some(stream), _) => ReflectorState::Watching(Box::new(stream)),
                    (None, Some(version)) => ReflectorState::Resuming(version),
                    // The list has shown that this resource has no versions. So it is listed again,
                    // this time with a watch opened first.
                    (None, None) => ReflectorState::Listing,
                })
            }
            ReflectorState::Resuming(version) => {
                let stream =
                    self.list_watcher.without_watch(self.list_watcher.open(Some(&version))).await;
                Ok(ReflectorState::Watching(Box::new(
                    stream.map_err(|error| error.during("cannot watch"))?,
                )))
            }
            ReflectorState::Watching(stream) => {
                self.startup_retries.end();
                self.follow(*stream).await?;
                // The next connection may reach another server.
                self.list_watcher.upstream.request_probe();
                Ok(ReflectorState::Waiting)
            }
            ReflectorState::Failed(error) => {
                let interruption = self.list_watcher.upstream.interruption();
                let pause = self.fail(error).await;
                tokio::select! {
                    biased;
                    // An interruption ends the pause. New credentials may cure the failure, and
                    // during an outage the member's probes set the pace.
                    _ = interruption => self.backoff.reset(),
                    () = sleep(pause) => {}
                }
                Ok(ReflectorState::Waiting)
            }
        }
    }

    /// Whether the cache may have missed a restore of etcd before the watch that has just opened,
    /// and so needs a check.
    fn has_lost_contact(&mut self) -> bool {
        let address_changes = self.list_watcher.upstream.address_changes();
        let has_moved =
            std::mem::replace(&mut self.address_changes, address_changes) != address_changes;
        let condition = self.list_watcher.cache.condition();
        let has_failed = condition.state != CacheState::Synced && !condition.is_catching_up();
        std::mem::take(&mut self.needs_check) || has_moved || has_failed
    }

    async fn wait_for_server(&mut self) {
        let ListWatcher { upstream, cache, .. } = &*self.list_watcher;
        let mut was_down = false;
        let ready = upstream.ready(|error| {
            was_down = true;
            cache.fail(error.clone());
        });
        self.list_watcher.without_watch(ready).await;
        if was_down {
            // The member's own backoff has paced the attempts.
            self.backoff.reset();
            // A cache that has data stays `Stale` until its watch runs again.
            if !cache.state().has_data() {
                cache.recover();
                self.startup_retries = StartupRetries::default();
            }
        }
    }

    /// Shows the failure, decides how to go on, and returns how long to pause first.
    async fn fail(&mut self, mut error: Error) -> Duration {
        let ListWatcher { upstream, cache, member_context, .. } = &*self.list_watcher;
        // Saved data has often expired. It is then listed as at a cold start, which is no failure.
        if error.reason() == Reason::Expired && cache.is_restored() && self.version.take().is_some()
        {
            cache.recover();
            return Duration::ZERO;
        }
        if let Some(pause) = self.startup_retries.delay_after(&error) {
            self.needs_check = true;
            return pause;
        }
        upstream.request_probe();
        error = upstream.handle_failure(error).await;
        let policy = RetryPolicy::for_reason(error.reason());
        self.failed_resumes += u32::from(policy.suspects_version);
        if policy.relist || self.failed_resumes >= MAX_FAILED_RESUMES {
            (self.version, self.failed_resumes) = (None, 0);
        }
        let ceiling = member_context.context.options.retry_interval * policy.intervals;
        let pause = match error.reason() {
            // Another attempt costs a whole list, and retrying sooner would not make the objects
            // fit.
            Reason::TooLarge => ceiling,
            _ => self.backoff.after(&error, ceiling),
        };
        if error.reason() == Reason::NotServed {
            // A 404 alone does not prove that the resource is gone. Only the member reports that,
            // once discovery agrees.
            error = Error::new(Reason::ServerError, error.message());
        }
        cache.fail(error);
        upstream.settled(false);
        pause
    }
}

impl<U: Upstream> ListWatcher<U> {
    /// Marks a restored cache as caught up, at `version` if one is given.
    fn confirm(&self, version: Option<String>) {
        self.cache.confirm(version);
        self.upstream.settled(true);
    }

    fn packer(&self) -> Packer {
        let (spec, dictionaries) = (self.cache.spec(), &self.member_context.context.dictionaries);
        let (cluster, projection) = (Arc::clone(&spec.cluster), spec.watch.projection().clone());
        Packer::new(dictionaries, cluster, self.resource.clone(), projection)
    }

    /// What to ask for next. The encoding may change from one request to the next.
    fn collection(&self, watch: Watch) -> Collection {
        let Self { upstream, cache, resource, member_context } = self;
        let (cluster, minor) = (&cache.spec().cluster, upstream.minor_version());
        let protobuf =
            member_context.negotiator.choose(cluster, minor, resource, watch.projection());
        Collection { resource: resource.clone(), watch, protobuf }
    }

    /// Awaits `work`, during which no watch runs. If that lasts, the cache stops saying `Synced`.
    async fn without_watch<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, limit) = (pin!(work), self.member_context.context.options.ping_timeout);
        if let Ok(output) = timeout(limit, &mut work).await {
            return output;
        }
        if self.cache.state() == CacheState::Synced {
            let message = format!("cannot watch: the server has not answered within {limit:?}");
            self.cache.fail(Error::new(Reason::Unreachable, message));
        }
        work.await
    }
}

/// How to go on after a failure.
struct RetryPolicy {
    relist: bool,
    /// Whether the failure may come from an event after the cache's version, and so counts towards
    /// [`MAX_FAILED_RESUMES`].
    suspects_version: bool,
    /// The longest pause, in retry intervals.
    intervals: u32,
}

impl RetryPolicy {
    fn for_reason(reason: Reason) -> Self {
        let resume = Self { relist: false, suspects_version: false, intervals: 6 };
        match reason {
            Reason::Unreachable | Reason::Unauthorized => Self { intervals: 1, ..resume },
            Reason::Expired => Self { relist: true, ..resume },
            // If the CRD is created again, its objects are new ones, so the old version is of no
            // use.
            Reason::NotServed => Self { relist: true, ..resume },
            // A resumed watch would stop at the same event again, and never reach the later deletes
            // that make room.
            Reason::TooLarge => Self { relist: true, intervals: 12, ..resume },
            Reason::InvalidResponse | Reason::ServerError | Reason::Rejected => {
                Self { suspects_version: true, ..resume }
            }
            _ => resume,
        }
    }
}
