//! Waiting until a cache shows a write.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Informer, Lookup};
use crate::{CacheState, Error, Key, Object, Reason};

const LIMIT: Duration = Duration::from_secs(10);

/// The cache is polled, because a write usually shows within milliseconds, and waking the waiter
/// would add a cost to every event of every cache.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Informer {
    /// Waits until reads of `key` are at least as new as `resource_version`, which its cluster has
    /// answered a write with. The object may have been changed or deleted again by then.
    ///
    /// # Errors
    ///
    /// If no cache covers the key, or the cache has lost contact. [`Reason::TimedOut`] after ten
    /// seconds, which is likely if the object is outside the watch's selectors.
    pub async fn wait_for_version(&self, key: &Key, resource_version: &str) -> Result<(), Error> {
        let wanted = resource_version.parse::<u128>().ok();
        // An aggregated server's versions need not be numbers, and then only the same one counts.
        let is_reached = |version: &str| {
            version == resource_version
                || wanted.zip(version.parse().ok()).is_some_and(|(wanted, own)| wanted <= own)
        };
        self.wait_until(key, || {
            self.get(key).found().is_some_and(|object| is_reached(object.resource_version()))
                || self.cache_set.version_of(key).is_some_and(|version| is_reached(&version))
        })
        .await
    }

    /// Waits until reads show that `object` is gone, or is waiting for its finalizers.
    ///
    /// # Errors
    ///
    /// As [`wait_for_version`](Self::wait_for_version).
    pub async fn wait_for_deletion(&self, object: &Object) -> Result<(), Error> {
        let key = object.key();
        // Without this wait, a cache that has not heard of the object yet would seem to show its
        // deletion.
        self.wait_for_version(&key, object.resource_version()).await?;
        self.wait_until(&key, || match self.get(&key) {
            Lookup::Found(now) => now.uid() != object.uid() || now.is_deleting(),
            lookup => matches!(lookup, Lookup::Absent),
        })
        .await
    }

    async fn wait_until(&self, key: &Key, is_shown: impl Fn() -> bool) -> Result<(), Error> {
        let (deadline, mut pause) = (Instant::now() + LIMIT, FIRST_PAUSE);
        while !is_shown() {
            let error = match self.status_of(key) {
                None => Error::invalid_input("the informer does not watch it"),
                Some(cache)
                    if !matches!(cache.state(), CacheState::Synced | CacheState::Syncing) =>
                {
                    cache.shortfall()
                }
                Some(_) if Instant::now() >= deadline => {
                    Error::new(Reason::TimedOut, format!("{LIMIT:?} have passed"))
                }
                Some(_) => {
                    sleep(pause).await;
                    pause = LONGEST_PAUSE.min(2 * pause);
                    continue;
                }
            };
            return Err(error.during(format_args!("the cache does not show the write to {key}")));
        }
        Ok(())
    }
}
