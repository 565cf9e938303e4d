//! The limit on exec plugins that start together, and the order in which they start.
//!
//! Plugins start a few at a time, each in a *turn*. They are often interpreters of a hundred
//! megabytes, each may open a browser, and one can spare the next a login through a cache on disk.
//!
//! Plugins that hang must not hold up the others. It is not known beforehand which will hang, but
//! those that do usually have the same command and environment, and ask at about the same time. So
//! plugins are queued in groups by those three things, and the groups take turns.
//!
//! A healthy plugin may still be in a group with many that hang. So each plugin that runs past its
//! turn lets two others start, and the wait grows only with the logarithm of their number. If such
//! a plugin later succeeds, the others are probably just slow too. They then add no more turns,
//! since running more at once would only slow them down.

use std::{
    collections::HashMap,
    path::PathBuf,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::connect::profile::Exec;

/// A plugin that is still running after this long is waiting for something, and lets the next start.
pub(super) const TURN: Duration = Duration::from_secs(2);

pub(super) struct PluginLimiter {
    free: Semaphore,
    /// The latest queue of each command.
    queues: Mutex<HashMap<PathBuf, Weak<CommandQueue>>>,
    /// Extra turns, which make up for plugins that hang. Only waiting plugins keep this semaphore
    /// alive, so the limit is back to normal as soon as none waits.
    extra: Mutex<Weak<Semaphore>>,
    /// How many plugins have succeeded after their turn was over.
    slow_successes: AtomicUsize,
}

/// The plugins of one command that asked within one [`TURN`].
struct CommandQueue {
    opened: Instant,
    /// Only the plugin that holds this lock waits for a turn, so the whole queue competes as one.
    head: AsyncMutex<()>,
    /// A lock for each environment. Only the plugin that holds it waits for `head`.
    logins: Mutex<HashMap<Environment, Arc<AsyncMutex<()>>>>,
}

/// A plugin's variables. They usually choose the login, as `AWS_PROFILE` does, whereas the
/// arguments choose the cluster.
type Environment = Vec<(String, String)>;

impl PluginLimiter {
    pub(super) fn new(at_once: usize) -> Self {
        Self {
            free: Semaphore::new(at_once),
            queues: Mutex::default(),
            extra: Mutex::default(),
            slow_successes: AtomicUsize::new(0),
        }
    }

    /// Waits for a turn, and then for `work`, which runs the plugin.
    pub(super) async fn run<T, E>(
        &self,
        plugin: &Exec,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let regular_turn = self.take(plugin).await;
        let held_extra = usize::from(regular_turn.is_none());
        let slow_successes = self.slow_successes.load(Relaxed);
        let mut work = pin!(work);
        let in_time = timeout(TURN, &mut work).await;
        drop(regular_turn);
        if let Ok(outcome) = in_time {
            self.add_extra(held_extra);
            return outcome;
        }
        if self.slow_successes.load(Relaxed) == slow_successes {
            self.add_extra(held_extra + 1);
        }
        work.await.inspect(|_| _ = self.slow_successes.fetch_add(1, Relaxed))
    }

    /// Waits for a turn. Returns the permit of a regular turn, or `None` for an extra one.
    async fn take(&self, plugin: &Exec) -> Option<SemaphorePermit<'_>> {
        let (queue, extra) = (self.queue(plugin), self.extra());
        let login = queue.logins.lock().entry(plugin.env.clone()).or_default().clone();
        let _first_of_login = login.lock().await;
        let _first_of_command = queue.head.lock().await;
        tokio::select! {
            biased;
            turn = self.free.acquire() => turn.ok(),
            Ok(turn) = extra.acquire() => {
                turn.forget();
                None
            }
        }
    }

    fn extra(&self) -> Arc<Semaphore> {
        let mut present = self.extra.lock();
        let extra = present.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(0)));
        *present = Arc::downgrade(&extra);
        extra
    }

    fn add_extra(&self, turns: usize) {
        self.extra().add_permits(turns);
    }

    fn queue(&self, plugin: &Exec) -> Arc<CommandQueue> {
        let mut queues = self.queues.lock();
        let latest = queues.get(&plugin.command).and_then(Weak::upgrade);
        latest.filter(|queue| queue.opened.elapsed() < TURN).unwrap_or_else(|| {
            let queue = Arc::new(CommandQueue {
                opened: Instant::now(),
                head: AsyncMutex::new(()),
                logins: Mutex::default(),
            });
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(plugin.command.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests;
