//! Checking a resumed cache against a metadata-only list.
//!
//! After etcd has been restored from a backup, a server accepts a watch at a version from before
//! the restore, and never reports the objects that differ. So after lost contact the cache is
//! compared with a list.
//!
//! The watch runs on meanwhile, so a difference may only mean that an event is on its way. It
//! counts only if the watch brings no event for that object. If the watch falls silent before it
//! has reached the list's version, a new watch gets the same chance.
//!
//! The same check ends a restore from a file, once the cache has also caught up with that list.

use std::{
    future::pending,
    hash::BuildHasher,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::{HashSet, fast::RandomState};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{ListWatcher, Upstream, pages};
use crate::{
    CacheState, Error, Object, Reason,
    context::{Context, jitter},
    informer::{
        Cache,
        store::{Name, name_of},
        wire::Frame,
    },
};

/// How long a watch that is catching up with the list may make no progress.
const GRACE: Duration = Duration::from_secs(2);

/// How often a restored cache is compared with the list while it catches up.
const CATCH_UP_POLL: Duration = Duration::from_millis(100);

const LONGEST_WAIT_FOR_RESTORES: Duration = Duration::from_secs(30);

/// With this many differences a relist is due whatever the watch still brings.
const MAX_SUSPECTS: usize = 100_000;

/// After this many failed checks the cache is listed again instead. That may work where a check
/// does not: a check needs the right to `list`, and a streaming list only the right to `watch`.
const MAX_FAILED_CHECKS: u32 = 3;

/// The checks of one cache. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Checks(Arc<Mutex<Option<LatestComparison>>>);

/// The comparison that began last.
struct LatestComparison {
    began: Instant,
    /// It can no longer be upgraded once the comparison has ended.
    progress: Weak<WatchProgress>,
}

/// What the watch has brought since a comparison began.
#[derive(Default)]
struct WatchProgress {
    hasher: RandomState,
    /// The hashes of the names of the objects that it has had events for.
    hashes: Mutex<HashSet<u64>>,
    /// A version that it has reached, if versions are numbers.
    reached: Mutex<Option<u128>>,
}

/// A check under way. One that finds nothing wrong never ends.
pub(super) type Check = BoxFuture<'static, Finding>;

pub(super) enum Finding {
    /// Only a relist can tell what the server holds.
    Wrong(Error),
    /// The watch has not reached the list's version, and may have died without a sign, as it can
    /// over HTTP/1.1. A new watch has to show whether the differences are real.
    Silent(Differences),
    /// A restored cache equals the list of this version. Its watch may yet bring older changes that
    /// cancel out, so it has to start again from there.
    Equal(u128),
}

/// Where a list and the cache disagreed.
pub(super) struct Differences {
    /// The hashes of the names of the objects that differ.
    suspects: HashSet<u64>,
    /// The list's version, if it is a number.
    listed: Option<u128>,
    /// The sum of [`WatchProgress::hash_version`] over the list.
    digest: u64,
    progress: Arc<WatchProgress>,
}

impl WatchProgress {
    fn hash_version(&self, name: Name<'_>, uid: &str, version: &str) -> u64 {
        self.hasher.hash_one((name, uid, version))
    }
}

impl Checks {
    /// The check for a watch that resumes from `version`.
    pub(super) fn start<U: Upstream>(
        &self,
        list_watcher: &Arc<ListWatcher<U>>,
        version: Option<&str>,
    ) -> Check {
        let resumed_from = version.and_then(|version| version.parse().ok());
        self.clone().check(Arc::clone(list_watcher), resumed_from).then(or_pending).boxed()
    }

    /// Notes a bookmark or an event of the watch. An event brings its object up to date, so any
    /// difference in that object no longer counts.
    pub(super) fn note(&self, name: Option<Name<'_>>, version: &str) {
        if let Some(progress) = self.0.lock().as_ref().and_then(|latest| latest.progress.upgrade())
        {
            progress.hashes.lock().extend(name.map(|name| progress.hasher.hash_one(name)));
            let mut reached = progress.reached.lock();
            *reached = version.parse().ok().or(*reached);
        }
    }

    async fn check<U: Upstream>(
        self,
        list_watcher: Arc<ListWatcher<U>>,
        resumed_from: Option<u128>,
    ) -> Option<Finding> {
        let (options, is_restored) =
            (&list_watcher.member_context.context.options, list_watcher.cache.is_restored());
        // Readers are waiting for a restored cache, so its check is not delayed.
        let (interval, spread) = match is_restored {
            true => (options.retry_interval, Duration::ZERO),
            false => (options.check_interval, options.check_interval / 10),
        };
        if is_restored {
            wait_for_restores(&list_watcher.member_context.context).await;
        }
        let mut failures = 0;
        loop {
            let earliest = self.0.lock().as_ref().map(|latest| latest.began + interval);
            let now = Instant::now();
            sleep_until(earliest.unwrap_or(now).max(now) + jitter(spread)).await;
            let error = match Box::pin(self.compare(&list_watcher, resumed_from)).await {
                // The server's version is older than the one that the watch resumed from, so etcd
                // has gone back. Even if the objects are equal now, the watch would miss every
                // change up to its own version.
                Ok(found)
                    if found.listed.zip(resumed_from).is_some_and(|(now, then)| now < then) =>
                {
                    return Some(differs());
                }
                Ok(found) if found.are_explained().await => {
                    return found.confirm(&list_watcher).await;
                }
                Ok(found) if found.is_watch_behind() => return Some(Finding::Silent(found)),
                Ok(_) => return Some(differs()),
                Err(error) if error.is_remedied() => {
                    *self.0.lock() = None;
                    continue;
                }
                Err(error) => error.during("cannot check the cache"),
            };
            let cache = list_watcher.cache.spec();
            tracing::debug!(cluster = &*cache.cluster, watch = %cache.watch, %error, "check failed");
            // Failures during an outage, or from an overloaded server, do not count. A relist would
            // fail too, and only add to the load.
            let is_temporary = list_watcher.cache.state() != CacheState::Synced
                || error.reason() == Reason::Throttled;
            failures += u32::from(!is_temporary);
            // A relist either gets past these two errors, or shows in the cache's status why it
            // cannot.
            let needs_relist = matches!(error.reason(), Reason::TooLarge | Reason::Expired);
            let is_transient = matches!(error.reason(), Reason::Unreachable | Reason::Throttled);
            if needs_relist || (is_restored && !is_transient) || failures == MAX_FAILED_CHECKS {
                return Some(Finding::Wrong(Error::new(Reason::Expired, error.message())));
            }
        }
    }

    async fn compare<U: Upstream>(
        &self,
        list_watcher: &ListWatcher<U>,
        resumed_from: Option<u128>,
    ) -> Result<Differences, Error> {
        let ListWatcher { upstream, cache, member_context, .. } = list_watcher;
        let collection = list_watcher.collection(cache.spec().watch.clone().metadata_only());
        let options = &member_context.context.options;
        let mut permit = member_context.list_limiter.take().await;

        let progress =
            Arc::new(WatchProgress { reached: resumed_from.into(), ..WatchProgress::default() });
        *self.0.lock() =
            Some(LatestComparison { began: Instant::now(), progress: Arc::downgrade(&progress) });
        let hasher = &progress.hasher;
        // A cached object is a suspect until the list shows it at the same version.
        let mut suspects: HashSet<u64> =
            cache.inspect(|store, _| store.iter().map(|o| hasher.hash_one(name_of(o))).collect());
        let limit = suspects.len() + MAX_SUSPECTS;
        let mut digest = 0_u64;
        let each = |frame: Frame<'_>| {
            let (name, agrees) = match &frame {
                Frame::Object(_, listed) => {
                    let name = (listed.namespace(), listed.name());
                    let own = progress.hash_version(name, listed.uid(), listed.resource_version());
                    digest = digest.wrapping_add(own);
                    let agrees = cache.inspect(|store, skipped| {
                        skipped.contains(name)
                            || store.get(name).map_or(skipped.has_nameless(), |cached| {
                                cached.uid() == listed.uid()
                                    && cached.resource_version() == listed.resource_version()
                            })
                    });
                    (name, agrees)
                }
                Frame::Skipped { namespace, name: Some(name), .. } => {
                    ((namespace.as_deref(), name.as_str()), true)
                }
                _ => return Ok(()),
            };
            match agrees {
                true => suspects.remove(&hasher.hash_one(name)),
                false => suspects.insert(hasher.hash_one(name)),
            };
            match suspects.len() > limit {
                true => Err(Error::new(Reason::TooLarge, "too many differences")),
                false => Ok(()),
            }
        };
        let listing =
            pages::read(upstream, &collection, Some(options.page_size), &mut permit, each);
        let version = timeout(options.list_timeout, listing).await.unwrap_or_else(|_| {
            let message = format!("its list did not end within {:?}", options.list_timeout);
            Err(Error::new(Reason::Expired, message))
        })?;
        Ok(Differences {
            suspects,
            listed: version.and_then(|version| version.parse().ok()),
            digest,
            progress,
        })
    }
}

impl Differences {
    /// The rest of the check, once a new watch is open.
    pub(super) fn resume<U: Upstream>(self, list_watcher: &Arc<ListWatcher<U>>) -> Check {
        let list_watcher = Arc::clone(list_watcher);
        let verdict = async move {
            match self.are_explained().await {
                true => self.confirm(&list_watcher).await,
                false => Some(differs()),
            }
        };
        verdict.then(or_pending).boxed()
    }

    /// Ends a restore once the watch has passed the list's version, or the cache equals the list.
    /// The watch of a quiet resource may not reach that version for a minute.
    async fn confirm<U: Upstream>(&self, list_watcher: &ListWatcher<U>) -> Option<Finding> {
        if !list_watcher.cache.is_restored() {
            return None;
        }
        let (mut reached, mut since) = (None, Instant::now());
        while self.is_watch_behind() {
            if let Some(version) = self.listed.filter(|_| self.list_equals(&list_watcher.cache)) {
                return Some(Finding::Equal(version));
            }
            let now = *self.progress.reached.lock();
            if std::mem::replace(&mut reached, now) != now {
                since = Instant::now();
            } else if since.elapsed() >= GRACE {
                return Some(differs());
            }
            sleep(CATCH_UP_POLL).await;
        }
        list_watcher.confirm(None);
        None
    }

    fn list_equals(&self, cache: &Cache) -> bool {
        let hash =
            |o: &Object| self.progress.hash_version(name_of(o), o.uid(), o.resource_version());
        cache.inspect(|store, _| store.iter().map(hash).fold(0, u64::wrapping_add)) == self.digest
    }

    /// Waits to see whether the watch brings an event for every object that differs. It gives up
    /// once the watch has reached the list's version, or has stopped advancing.
    async fn are_explained(&self) -> bool {
        let mut before = None;
        while !self.suspects.is_subset(&self.progress.hashes.lock()) {
            let reached = *self.progress.reached.lock();
            if before.is_some_and(|before| reached <= before || !self.is_watch_behind()) {
                return false;
            }
            before = Some(reached);
            sleep(GRACE).await;
        }
        true
    }

    fn is_watch_behind(&self) -> bool {
        let reached = *self.progress.reached.lock();
        reached.zip(self.listed).is_none_or(|(reached, listed)| reached < listed)
    }
}

/// The checks of a large fleet take every core for a while. So they wait until all saved data has
/// been read and handed to subscribers, unless those are stuck.
async fn wait_for_restores(context: &Context) {
    let (start, mut before) = (Instant::now(), usize::MAX);
    while start.elapsed() < LONGEST_WAIT_FOR_RESTORES {
        let queued = context.counters.queued_events.load(Relaxed);
        let is_reading = context.folder.as_ref().is_some_and(|folder| folder.is_restoring());
        if !is_reading && (queued == 0 || queued >= before) {
            return;
        }
        before = queued;
        sleep(CATCH_UP_POLL).await;
    }
}

/// Never returns if the check has found nothing. It is a future of its own, so that the check's
/// memory is freed first.
async fn or_pending(finding: Option<Finding>) -> Finding {
    match finding {
        Some(finding) => finding,
        None => pending().await,
    }
}

fn differs() -> Finding {
    let message = "the cache differs from the server, as after a restore of etcd";
    Finding::Wrong(Error::new(Reason::Expired, message))
}
