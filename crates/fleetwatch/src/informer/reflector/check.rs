//! Checking a resumed cache against a metadata-only list.
//!
//! A restored etcd accepts a watch at a version from its other history, and then stays silent
//! about the difference. So after lost contact the cache is compared with a list. The watch runs
//! on meanwhile, so a difference counts only if no event for that object turns up.

use std::{
    future::pending,
    hash::BuildHasher,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::{HashSet, fast::RandomState};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Source, Upstream, pages};
use crate::{
    CacheState, Error, Reason,
    context::jitter,
    informer::{
        request::Collection,
        store::{Name, name_of},
        wire::Frame,
    },
};

/// How long the watch gets to catch up with the list.
const GRACE: Duration = Duration::from_secs(2);

/// With this many differences a relist is due whatever the watch still brings.
const MAX_SUSPECTS: usize = 100_000;

/// A cache that cannot be checked this often is listed instead. A streaming list needs no right to
/// `list`, which a check does.
const MAX_FAILED_CHECKS: u32 = 3;

/// The checks of one cache. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Checks(Arc<Mutex<Option<Latest>>>);

/// The comparison that began last.
struct Latest {
    began: Instant,
    /// Gone once the comparison has ended.
    touched: Weak<Touched>,
}

/// The names that the watch has mentioned since a comparison began, as hashes.
#[derive(Default)]
struct Touched {
    hasher: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

impl Checks {
    /// The check for a watch that resumes from `version`. It ends only if a relist is needed.
    pub(super) fn start<U: Upstream>(
        &self,
        source: &Arc<Source<U>>,
        version: Option<&str>,
    ) -> BoxFuture<'static, Error> {
        let resumed_from = version.and_then(|version| version.parse().ok());
        self.clone().check(Arc::clone(source), resumed_from).boxed()
    }

    /// Notes an event, which leaves its object right whatever it was before.
    pub(super) fn touch(&self, name: Name<'_>) {
        if let Some(touched) = self.0.lock().as_ref().and_then(|latest| latest.touched.upgrade()) {
            touched.hashes.lock().insert(touched.hasher.hash_one(name));
        }
    }

    async fn check<U: Upstream>(self, source: Arc<Source<U>>, resumed_from: Option<u128>) -> Error {
        let interval = source.allowance.context.options.check_interval;
        let mut failures = 0;
        loop {
            let earliest = self.0.lock().as_ref().map(|latest| latest.began + interval);
            let now = Instant::now();
            sleep_until(earliest.unwrap_or(now).max(now) + jitter(interval / 10)).await;
            let error = match Box::pin(self.compare(&source, resumed_from)).await {
                Ok(true) => return pending().await,
                Ok(false) => {
                    let message = "the cache differs from the server, as after a restore of etcd";
                    return Error::new(Reason::Expired, message);
                }
                Err(error) => error.during("cannot check the cache"),
            };
            let cache = source.cache.spec();
            tracing::debug!(cluster = &*cache.cluster, watch = %cache.watch, %error, "check failed");
            // A list would fare no better during an outage, and only add to a server's overload.
            let is_passing =
                source.cache.state() != CacheState::Synced || error.reason() == Reason::Throttled;
            failures += u32::from(!is_passing);
            if failures == MAX_FAILED_CHECKS {
                return Error::new(Reason::Expired, error.message());
            }
        }
    }

    /// Whether the cache agrees with the server.
    async fn compare<U: Upstream>(
        &self,
        source: &Source<U>,
        resumed_from: Option<u128>,
    ) -> Result<bool, Error> {
        let Source { upstream, cache, collection, allowance } = source;
        let watch = collection.watch.clone().metadata_only();
        let collection = Collection { resource: collection.resource.clone(), watch };
        let options = &allowance.context.options;
        let mut turn = allowance.turns.take().await;

        let touched = Arc::<Touched>::default();
        *self.0.lock() = Some(Latest { began: Instant::now(), touched: Arc::downgrade(&touched) });
        let hasher = &touched.hasher;
        // A cached object is a suspect until the list shows it at the same version.
        let mut suspects: HashSet<u64> =
            cache.inspect(|store, _| store.iter().map(|o| hasher.hash_one(name_of(o))).collect());
        let limit = suspects.len() + MAX_SUSPECTS;
        let each = |frame: Frame<'_>| {
            let (name, agrees) = match &frame {
                Frame::Object(_, listed) => {
                    let name = (listed.namespace(), listed.name());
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
        let listing = pages::read(upstream, &collection, Some(options.page_size), &mut turn, each);
        let version = match timeout(options.list_timeout, listing).await {
            Ok(Ok(version)) => version,
            // A relist copes with both, or shows why it cannot.
            Ok(Err(error)) if matches!(error.reason(), Reason::TooLarge | Reason::Expired) => {
                return Ok(false);
            }
            Ok(Err(error)) => return Err(error),
            Err(_) => return Ok(false),
        };
        drop(turn);

        // A watch from the future is silent until the server gets there, however equal the two are now.
        if version.parse::<u128>().ok().zip(resumed_from).is_some_and(|(now, then)| now < then) {
            return Ok(false);
        }
        let is_explained = || suspects.is_subset(&touched.hashes.lock());
        if !is_explained() {
            sleep(GRACE).await;
        }
        Ok(is_explained())
    }
}
