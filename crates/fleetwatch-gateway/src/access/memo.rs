//! Recent answers.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::Fingerprint;

const CAPACITY: usize = 8192;

type Slot<T> = Arc<OnceCell<T>>;

/// Concurrent callers share one question. A failure is not kept.
pub(super) struct Memo<T> {
    answers: Mutex<HashMap<Fingerprint, (Instant, Slot<T>)>>,
    max_age: Duration,
}

impl<T: Clone> Memo<T> {
    pub(super) fn new(max_age: Duration) -> Self {
        Self { answers: Mutex::default(), max_age }
    }

    pub(super) async fn get<E>(
        &self,
        key: Fingerprint,
        ask: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.slot(key).get_or_try_init(|| ask).await.cloned()
    }

    fn slot(&self, key: Fingerprint) -> Slot<T> {
        let mut answers = self.answers.lock();
        let is_fresh = |asked: &Instant| asked.elapsed() < self.max_age;
        if let Some((_, slot)) = answers.get(&key).filter(|(asked, _)| is_fresh(asked)) {
            return Arc::clone(slot);
        }
        if answers.len() >= CAPACITY {
            // Half of the room is freed at least, so that this is seldom done.
            let mut room = 0..CAPACITY / 2;
            answers.retain(|_, (asked, _)| is_fresh(asked) && room.next().is_some());
        }
        let slot = Arc::default();
        answers.insert(key, (Instant::now(), Arc::clone(&slot)));
        slot
    }
}
