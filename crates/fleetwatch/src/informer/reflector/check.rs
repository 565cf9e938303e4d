//! Checking a resumed cache against a metadata-only list.
//!
//! A restored etcd accepts a watch at a version from its other history, and then stays silent
//! about the difference. So after lost contact the cache is compared with a list. The watch runs
//! on meanwhile, so a difference counts only if no event for that object turns up.

use std::{future::pending, hash::BuildHasher, sync::Arc, time::Duration};

use foldhash::{HashSet, fast::RandomState};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Source, Upstream, pages};
use crate::{
    Error, Reason,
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

/// When a cache is next checked.
#[derive(Debug)]
pub(super) struct Schedule {
    interval: Duration,
    required: bool,
    last: Option<Instant>,
}

impl Schedule {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, required: false, last: None }
    }

    pub(super) fn require(&mut self) {
        self.required = true;
    }

    /// A whole list has made the check needless.
    pub(super) fn cancel(&mut self) {
        self.required = false;
    }

    /// The check to run beside a watch that resumes from `version`. It may be one that never ends.
    pub(super) fn start<U: Upstream>(
        &self,
        source: &Arc<Source<U>>,
        version: Option<&str>,
    ) -> Check {
        if !self.required {
            return Check(None);
        }
        let earliest = self.last.map_or_else(Instant::now, |last| last + self.interval);
        let start = earliest.max(Instant::now()) + jitter(self.interval / 10);
        let (source, touched, interval) = (Arc::clone(source), Arc::default(), self.interval);
        let check = Comparison {
            touched: Arc::clone(&touched),
            resumed_from: version.and_then(|version| version.parse().ok()),
        };
        let run = async move {
            sleep_until(start).await;
            loop {
                match check.run(&source).await {
                    Ok(agrees) => return agrees,
                    Err(error) => {
                        let cache = source.cache.spec();
                        let (cluster, watch) = (&*cache.cluster, &cache.watch);
                        tracing::debug!(cluster, %watch, %error, "cannot check the cache");
                    }
                }
                *check.touched.lock() = None;
                sleep(interval + jitter(interval / 10)).await;
            }
        };
        Check(Some((run.boxed(), touched)))
    }

    /// Fails if the cache has to be listed again.
    pub(super) fn conclude(&mut self, agrees: bool) -> Result<(), Error> {
        (self.required, self.last) = (false, Some(Instant::now()));
        let message = "the server's history has changed, as after a restore of etcd";
        agrees.then_some(()).ok_or_else(|| Error::new(Reason::Expired, message))
    }
}

/// A set of names, as hashes.
#[derive(Default)]
struct Names {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

/// The names that the watch has mentioned since the comparison began, if it has.
type Touched = Arc<Mutex<Option<Names>>>;

/// A check in progress, or none.
pub(super) struct Check(Option<(BoxFuture<'static, bool>, Touched)>);

impl Check {
    /// Whether the cache agrees with the server. Cancel safe, and ready at most once.
    pub(super) async fn verdict(&mut self) -> bool {
        let Some((run, _)) = &mut self.0 else { return pending().await };
        let agrees = run.await;
        self.0 = None;
        agrees
    }

    /// Notes an event, which leaves its object right whatever it was before.
    pub(super) fn touch(&self, name: Name<'_>) {
        if let Some((_, touched)) = &self.0
            && let Some(Names { hasher, hashes }) = &mut *touched.lock()
        {
            hashes.insert(hasher.hash_one(name));
        }
    }
}

struct Comparison {
    touched: Touched,
    resumed_from: Option<u128>,
}

impl Comparison {
    async fn run<U: Upstream>(&self, source: &Source<U>) -> Result<bool, Error> {
        let Source { upstream, cache, collection, allowance } = source;
        let watch = collection.watch.clone().metadata_only();
        let collection = Collection { resource: collection.resource.clone(), watch };
        let options = &allowance.context.options;
        let mut turn = allowance.turns.take().await;

        let hasher = RandomState::default();
        *self.touched.lock() = Some(Names { hasher: hasher.clone(), ..Names::default() });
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
        if version.parse::<u128>().ok().zip(self.resumed_from).is_some_and(|(now, then)| now < then)
        {
            return Ok(false);
        }
        if !self.explains(&suspects) {
            sleep(GRACE).await;
        }
        Ok(self.explains(&suspects))
    }

    fn explains(&self, suspects: &HashSet<u64>) -> bool {
        self.touched.lock().as_ref().is_some_and(|touched| suspects.is_subset(&touched.hashes))
    }
}
