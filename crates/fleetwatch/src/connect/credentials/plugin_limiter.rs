//! The limit on exec plugins that start together, and the order in which they start.
//!
//! Plugins are often interpreters of a hundred megabytes, may each open a browser, and can spare
//! each other a login through a cache on disk. So they start a few at a time. Nothing tells which
//! will hang before it has run, but those that hang together mostly have their command, their
//! environment and the time of asking in common. So a plugin that differs from a crowd in one of
//! these takes turns with the crowd, instead of waiting behind it.
//!
//! A healthy plugin may still look just like those that hang. So each plugin that outlasts its turn
//! lets two others start, and the wait grows only with the logarithm of their number. Once such a
//! plugin succeeds, the others are taken to be slow too, and more at once would only slow them down.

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
    sync::{Mutex as Line, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::connect::profile::Exec;

/// A plugin that is still running after this long is waiting for something, and lets the next start.
pub(super) const TURN: Duration = Duration::from_secs(2);

pub(super) struct PluginLimiter {
    free: Semaphore,
    /// The latest wave of each command.
    queues: Mutex<HashMap<PathBuf, Weak<CommandQueue>>>,
    /// Turns that make up for plugins that hang. Only those that wait keep it alive, so the limit
    /// is back to normal as soon as nobody does.
    extra: Mutex<Weak<Semaphore>>,
    /// How many plugins have succeeded after their turn was over.
    slow_successes: AtomicUsize,
}

/// The plugins of one command that asked within one [`TURN`].
struct CommandQueue {
    opened: Instant,
    /// Only the first of this line waits for a turn.
    line: Line<()>,
    /// Only the first of each of these stands in `line`.
    logins: Mutex<HashMap<Environment, Arc<Line<()>>>>,
}

/// It usually picks the login, as `AWS_PROFILE` does, where the arguments pick the cluster.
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

    /// `None` stands for an extra turn.
    async fn take(&self, plugin: &Exec) -> Option<SemaphorePermit<'_>> {
        let (queue, extra) = (self.queue(plugin), self.extra());
        let login = queue.logins.lock().entry(plugin.env.clone()).or_default().clone();
        let _first_of_login = login.lock().await;
        let _first_of_command = queue.line.lock().await;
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
                line: Line::new(()),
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
