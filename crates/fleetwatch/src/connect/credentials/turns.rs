//! The limit on exec plugins that start together, and the order in which they start.
//!
//! Plugins are often interpreters of a hundred megabytes, may each open a browser, and can spare
//! each other a login through a cache on disk. So they start a few at a time. Nothing tells which
//! will hang before it has run, but those that hang together mostly have their command, their
//! environment and the time of asking in common. So a plugin that differs from a crowd in one of
//! these takes turns with the crowd, instead of waiting behind it.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as Line, Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::connect::profile::Exec;

/// A plugin that is still running after this long is waiting for something, and lets the next start.
pub(super) const TURN: Duration = Duration::from_secs(2);

pub(super) struct Turns {
    free: Semaphore,
    /// The latest wave of each command.
    waves: Mutex<HashMap<PathBuf, Weak<Wave>>>,
}

/// The plugins of one command that asked within one [`TURN`].
struct Wave {
    opened: Instant,
    /// Only the first of this line waits for a turn.
    line: Line<()>,
    /// Only the first of each of these stands in `line`.
    logins: Mutex<HashMap<Environment, Arc<Line<()>>>>,
}

/// It usually picks the login, as `AWS_PROFILE` does, where the arguments pick the cluster.
type Environment = Vec<(String, String)>;

impl Turns {
    pub(super) fn new(at_once: usize) -> Self {
        Self { free: Semaphore::new(at_once), waves: Mutex::default() }
    }

    pub(super) async fn take(&self, plugin: &Exec) -> Option<SemaphorePermit<'_>> {
        let wave = self.wave(plugin);
        let login = wave.logins.lock().entry(plugin.env.clone()).or_default().clone();
        let _first_of_login = login.lock().await;
        let _first_of_wave = wave.line.lock().await;
        self.free.acquire().await.ok()
    }

    fn wave(&self, plugin: &Exec) -> Arc<Wave> {
        let mut waves = self.waves.lock();
        let latest = waves.get(&plugin.command).and_then(Weak::upgrade);
        latest.filter(|wave| wave.opened.elapsed() < TURN).unwrap_or_else(|| {
            let wave = Arc::new(Wave {
                opened: Instant::now(),
                line: Line::new(()),
                logins: Mutex::default(),
            });
            waves.retain(|_, wave| wave.strong_count() > 0);
            waves.insert(plugin.command.clone(), Arc::downgrade(&wave));
            wave
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    fn plugin(command: &str, profile: &str) -> Exec {
        Exec {
            command: command.into(),
            args: Vec::new(),
            env: vec![("PROFILE".into(), profile.into())],
            api_version: String::new(),
            install_hint: String::new(),
            cluster: None,
        }
    }

    /// How many turns `healthy` waits, if it asks this long after a hundred plugins that hang.
    async fn turns_waited(healthy: Exec, later: Duration) -> u64 {
        let (turns, hanging) = (Turns::new(4), plugin("cloud", "expired"));
        let crowd = join_all((0..100).map(|_| async {
            let _turn = turns.take(&hanging).await;
            sleep(TURN).await;
        }));
        let waited = async {
            sleep(later).await;
            let asked = Instant::now();
            drop(turns.take(&healthy).await);
            asked.elapsed().as_secs().div_ceil(TURN.as_secs())
        };
        tokio::join!(crowd, waited).1
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_plugin_that_nothing_tells_from_a_crowd_waits_behind_it() {
        let (together, afterwards) = (Duration::from_millis(1), TURN + TURN / 4);
        assert_eq!(turns_waited(plugin("other", "expired"), together).await, 1);
        assert_eq!(turns_waited(plugin("cloud", "valid"), together).await, 1);
        assert_eq!(turns_waited(plugin("cloud", "expired"), afterwards).await, 1);
        assert_eq!(turns_waited(plugin("cloud", "expired"), together).await, 25);
    }
}
