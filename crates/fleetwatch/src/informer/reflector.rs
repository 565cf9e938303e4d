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
    follow::Stream,
};
use super::{Cache, CacheFile, Collection, protobuf::Negotiator};
use crate::{
    CacheState, Error, Reason, ResourceInfo, Watch,
    connect::ResponseBody,
    context::{Backoff, Budget, Claim, Context, Patience, Turns},
    object::Packer,
};

/// A watch that fails this often at one version, for no fault of the link, is stuck on an event.
const MAX_FAILED_RESUMES: u32 = 3;

/// The member's side of a reflector.
pub(crate) trait Upstream: Send + Sync + 'static {
    /// Any HTTP status is `Ok`.
    fn send(
        &self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Error>> + Send;

    /// Waits until the server answers, and is the same cluster. Tells of each failure meanwhile.
    fn ready(&self, failed: impl FnMut(&Error) + Send) -> impl Future<Output = ()> + Send;

    /// What tells this cluster from any other that has had the member's name.
    fn identity(&self) -> String;

    /// The minor version of the server's Kubernetes, if that is known.
    fn minor_version(&self) -> Option<u32>;

    /// How often the member's address has changed.
    fn moves(&self) -> u64;

    /// Whether each watch has a connection of its own, without pings to show that it is alive.
    fn is_http1(&self) -> bool;

    /// Has the server's identity checked before anything more is sent.
    fn doubt(&self);

    /// The next reason, from now on, to abandon open requests.
    fn interruption(&self) -> BoxFuture<'static, Interruption>;

    /// Lets the member act on a failure, and add its advice, before it shows. The member may end
    /// the reflector.
    fn failing(&self, error: Error) -> impl Future<Output = Error> + Send;

    /// Says that the cache has listed, or else failed.
    fn settled(&self, listed: bool);
}

#[derive(Clone, Debug)]
pub(crate) enum Interruption {
    /// Nothing is known to be wrong, but the watch should be opened anew.
    Renew,
    /// The server does not answer.
    Lost(Error),
}

/// What the caches of one member share.
#[derive(Debug)]
pub(crate) struct Allowance {
    context: Arc<Context>,
    turns: Turns,
    budget: Budget,
    /// Cleared once the server has refused a streaming list and then served pages.
    streams_lists: AtomicBool,
    negotiator: Arc<Negotiator>,
}

impl Allowance {
    pub(crate) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            turns: context.turns.for_member(),
            budget: Budget::new(context.options.max_member_bytes),
            streams_lists: context.options.streaming_lists.into(),
            negotiator: Negotiator::new(context),
        })
    }
}

enum State {
    /// For the server to be known to answer.
    Waiting,
    Listing,
    Resuming(String),
    Watching(Box<Stream>),
    Failed(Error),
}

/// Whether the server numbers the changes to a resource.
#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    /// No list has succeeded yet.
    Unknown,
    Versioned,
    /// Its lists have no version, as with some aggregated APIs. No watch can be resumed, so each
    /// begins with a list.
    Unversioned,
}

/// What a reflector reads from, which a check of the cache shares with the running watch.
struct Source<U> {
    upstream: U,
    cache: Arc<Cache>,
    resource: ResourceInfo,
    allowance: Arc<Allowance>,
}

pub(crate) struct Reflector<U> {
    source: Arc<Source<U>>,
    packer: Packer,
    /// The cache's share of the member's budget.
    claim: Claim,
    /// Every change up to this version is in the cache. `None` calls for a list.
    version: Option<String>,
    history: History,
    /// Whether the server has been seen to send this resource's watches a bookmark every minute.
    has_bookmarks: bool,
    /// [`Upstream::moves`] when the cache was last listed or watched.
    moves: u64,
    /// Whether the cache has been without a watch in a way that its state does not show as a failure.
    needs_check: bool,
    /// Lasts until the first watch is open.
    patience: Patience,
    backoff: Backoff,
    /// Since the version last advanced.
    failed_resumes: u32,
    checks: Checks,
}

impl<U: Upstream> Reflector<U> {
    pub(crate) fn new(
        upstream: U,
        cache: Arc<Cache>,
        resource: ResourceInfo,
        allowance: Arc<Allowance>,
    ) -> Self {
        let source = Arc::new(Source { upstream, cache, resource, allowance });
        Self {
            packer: source.packer(),
            claim: source.allowance.budget.claim(),
            version: None,
            history: History::Unknown,
            has_bookmarks: false,
            moves: 0,
            needs_check: false,
            patience: Patience::default(),
            backoff: Backoff::default(),
            failed_resumes: 0,
            checks: Checks::default(),
            source,
        }
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self) {
        Box::pin(self.restore()).await;
        let mut state = State::Waiting;
        let mut interruption = None;
        let mut check = pending().boxed();
        // What a check has left for the next watch to explain.
        let mut unexplained: Option<Differences> = None;
        loop {
            match state {
                State::Waiting => interruption = None,
                State::Listing | State::Resuming(_) => {
                    interruption.get_or_insert_with(|| self.source.upstream.interruption());
                }
                // A check outlives a clean end of the watch, which may come sooner than its own.
                State::Watching(_) if self.has_lost_contact() => {
                    unexplained = None;
                    check = self.checks.start(&self.source, self.version.as_deref());
                }
                State::Watching(_) => {
                    if let Some(differences) = unexplained.take() {
                        check = differences.judge(&self.source);
                    }
                }
                State::Failed(_) => {
                    (interruption, check, unexplained) = (None, pending().boxed(), None);
                }
            }
            state = tokio::select! {
                biased;
                Some(cause) = OptionFuture::from(interruption.as_mut()) => match cause {
                    Interruption::Renew => State::Waiting,
                    Interruption::Lost(error) => State::Failed(error),
                },
                finding = &mut check => match finding {
                    Finding::Wrong(error) => State::Failed(error),
                    Finding::Equal(version) => {
                        (check, self.version) = (pending().boxed(), Some(version.to_string()));
                        self.source.confirm(self.version.clone());
                        State::Waiting
                    }
                    Finding::Silent(differences) => {
                        (check, unexplained) = (pending().boxed(), Some(differences));
                        self.source.upstream.doubt();
                        State::Waiting
                    }
                },
                next = Box::pin(self.step(state)) => next.unwrap_or_else(|error| {
                    if error.is_remedied() { State::Waiting } else { State::Failed(error) }
                }),
            };
        }
    }

    /// Fills the cache from its file, if it has one.
    async fn restore(&mut self) -> Option<()> {
        let Source { upstream, cache, allowance, .. } = &*self.source;
        let folder = allowance.context.folder.as_ref()?;
        let file = CacheFile::of(cache.spec(), &upstream.identity())?;
        let (restored, packer) = file.restore(folder, self.source.packer()).await?;
        self.claim.set(restored.store.bytes()).ok()?;
        (self.packer, self.version) = (packer, Some(restored.version.clone()));
        (self.history, self.needs_check) = (History::Versioned, true);
        cache.restore(restored);
        Some(())
    }

    async fn step(&mut self, state: State) -> Result<State, Error> {
        match state {
            State::Waiting => {
                self.wait_for_server().await;
                Ok(self.version.clone().map_or(State::Listing, State::Resuming))
            }
            State::Listing => {
                (self.moves, self.needs_check) = (self.source.upstream.moves(), false);
                let (version, stream) = self.list().await?;
                self.history =
                    if version.is_some() { History::Versioned } else { History::Unversioned };
                (self.version, self.failed_resumes) = (version.clone(), 0);
                self.source.upstream.settled(true);
                Ok(match (stream, version) {
                    (Some(stream), _) => State::Watching(Box::new(stream)),
                    (None, Some(version)) => State::Resuming(version),
                    // Only now is it known that the watch has to come first.
                    (None, None) => State::Listing,
                })
            }
            State::Resuming(version) => {
                let stream = self.source.without_watch(self.source.open(Some(&version))).await;
                Ok(State::Watching(Box::new(stream.map_err(|error| error.during("cannot watch"))?)))
            }
            State::Watching(stream) => {
                self.patience.end();
                self.follow(*stream).await?;
                // The next connection may reach another server.
                self.source.upstream.doubt();
                Ok(State::Waiting)
            }
            State::Failed(error) => {
                let interruption = self.source.upstream.interruption();
                let pause = self.fail(error).await;
                tokio::select! {
                    biased;
                    // New credentials may be the cure, and an outage is waited out elsewhere.
                    _ = interruption => self.backoff.reset(),
                    () = sleep(pause) => {}
                }
                Ok(State::Waiting)
            }
        }
    }

    /// Whether the watch that has just opened may be on another history than the cache.
    fn has_lost_contact(&mut self) -> bool {
        let moves = self.source.upstream.moves();
        let has_moved = std::mem::replace(&mut self.moves, moves) != moves;
        let condition = self.source.cache.condition();
        let has_failed = condition.state != CacheState::Synced && !condition.is_catching_up();
        std::mem::take(&mut self.needs_check) || has_moved || has_failed
    }

    async fn wait_for_server(&mut self) {
        let Source { upstream, cache, .. } = &*self.source;
        let mut was_down = false;
        let ready = upstream.ready(|error| {
            was_down = true;
            cache.fail(error.clone());
        });
        self.source.without_watch(ready).await;
        if was_down {
            // The member's own backoff has paced the attempts.
            self.backoff.reset();
            // A cache with data is only as good as new once its watch runs again.
            if !cache.state().has_data() {
                cache.recover();
                self.patience = Patience::default();
            }
        }
    }

    /// Shows the failure, decides how to go on, and returns how long to pause first.
    async fn fail(&mut self, mut error: Error) -> Duration {
        let Source { upstream, cache, allowance, .. } = &*self.source;
        // Saved data has often expired. It is then listed as at a cold start, which is no failure.
        if error.reason() == Reason::Expired && cache.is_restored() && self.version.take().is_some()
        {
            cache.recover();
            return Duration::ZERO;
        }
        if let Some(pause) = self.patience.excuse(&error) {
            self.needs_check = true;
            return pause;
        }
        upstream.doubt();
        error = upstream.failing(error).await;
        let remedy = Remedy::for_reason(error.reason());
        self.failed_resumes += u32::from(remedy.suspects_version);
        if remedy.relist || self.failed_resumes >= MAX_FAILED_RESUMES {
            (self.version, self.failed_resumes) = (None, 0);
        }
        let ceiling = allowance.context.options.retry_interval * remedy.intervals;
        let pause = match error.reason() {
            // Another attempt costs a whole list, and will not fit any sooner.
            Reason::TooLarge => ceiling,
            _ => self.backoff.after(&error, ceiling),
        };
        if error.reason() == Reason::NotServed {
            // Only the member, which also reads discovery, can say that a resource is gone.
            error = Error::new(Reason::ServerError, error.message());
        }
        cache.fail(error);
        upstream.settled(false);
        pause
    }
}

impl<U: Upstream> Source<U> {
    /// Ends a restore, and perhaps moves the cache to a later version.
    fn confirm(&self, version: Option<String>) {
        self.cache.confirm(version);
        self.upstream.settled(true);
    }

    fn packer(&self) -> Packer {
        let (spec, dictionaries) = (self.cache.spec(), &self.allowance.context.dictionaries);
        let (cluster, projection) = (Arc::clone(&spec.cluster), spec.watch.projection().clone());
        Packer::new(dictionaries, cluster, self.resource.clone(), projection)
    }

    /// What to ask for next. The encoding may change from one request to the next.
    fn collection(&self, watch: Watch) -> Collection {
        let Self { upstream, cache, resource, allowance } = self;
        let (cluster, minor) = (&cache.spec().cluster, upstream.minor_version());
        let protobuf = allowance.negotiator.choose(cluster, minor, resource, watch.projection());
        Collection { resource: resource.clone(), watch, protobuf }
    }

    /// Awaits `work`, during which no watch runs. If that lasts, the cache stops saying `Synced`.
    async fn without_watch<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, limit) = (pin!(work), self.allowance.context.options.ping_timeout);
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
struct Remedy {
    relist: bool,
    suspects_version: bool,
    /// The longest pause, in retry intervals.
    intervals: u32,
}

impl Remedy {
    fn for_reason(reason: Reason) -> Self {
        let resume = Self { relist: false, suspects_version: false, intervals: 6 };
        match reason {
            Reason::Unreachable | Reason::Unauthorized => Self { intervals: 1, ..resume },
            Reason::Expired => Self { relist: true, ..resume },
            // A definition that comes back is another one, with objects of its own.
            Reason::NotServed => Self { relist: true, ..resume },
            // The watch would stop at the same event, and never reach the deletes behind it.
            Reason::TooLarge => Self { relist: true, intervals: 12, ..resume },
            Reason::InvalidResponse | Reason::ServerError | Reason::Rejected => {
                Self { suspects_version: true, ..resume }
            }
            _ => resume,
        }
    }
}
