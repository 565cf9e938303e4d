//! The hub's recent answers.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use dashmap::DashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::{sync::OnceCell, time::Instant};

use crate::identity::UserKey;

const CAPACITY: usize = 8192;

/// Stands for a secret or a question, without holding it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u8; 32]);

/// Concurrent callers share one question. A failure is not kept.
///
/// When it is full, those who have the most answers lose them first. All that belong to no user,
/// such as the answers to junk tokens, count as one user's.
pub(super) struct Answers<T> {
    entries: DashMap<Fingerprint, Entry<T>>,
    max_age: Duration,
    /// Held by the one caller that is making room.
    evicting: Mutex<()>,
}

struct Entry<T> {
    asked: Instant,
    /// Whose the last answer was. This outlives the answer.
    user: Option<UserKey>,
    answer: Arc<OnceCell<T>>,
}

impl Fingerprint {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Takes the same time whatever the two are.
    pub(super) fn constant_time_eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl<T: Clone> Answers<T> {
    pub(super) fn new(max_age: Duration) -> Self {
        Self { entries: DashMap::new(), max_age, evicting: Mutex::new(()) }
    }

    /// The recent answer to a question, or else what `ask` gives. `ask` is told whose the last answer
    /// was, if that is remembered, and says whose the new one is.
    pub(super) async fn get<E, F>(
        &self,
        question: Fingerprint,
        ask: impl FnOnce(Option<UserKey>) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<(T, Option<UserKey>), E>>,
    {
        let (answer, known) = self.slot(question);
        let asked = || async {
            let (answer, user) = ask(known).await?;
            self.entries.entry(question).and_modify(|entry| entry.user = user);
            Ok(answer)
        };
        answer.get_or_try_init(asked).await.cloned()
    }

    fn slot(&self, question: Fingerprint) -> (Arc<OnceCell<T>>, Option<UserKey>) {
        let empty = || Entry { asked: Instant::now(), user: None, answer: Arc::default() };
        let mut entry = self.entries.entry(question).or_insert_with(empty);
        if entry.asked.elapsed() >= self.max_age {
            (entry.asked, entry.answer) = (Instant::now(), Arc::default());
        }
        let slot = (Arc::clone(&entry.answer), entry.user.clone());
        drop(entry);
        if !slot.0.initialized() && self.entries.len() > CAPACITY {
            self.evict();
        }
        slot
    }

    /// Frees half of the room, so that this is seldom done. Users take turns to keep their newest.
    fn evict(&self) {
        let Some(_alone) = self.evicting.try_lock() else { return };
        let entries = self.entries.iter().map(|e| (e.asked, e.user.clone(), *e.key()));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable_by_key(|(asked, ..)| Reverse(*asked));
        let mut counts = HashMap::new();
        let ranked = entries.into_iter().map(|(_, user, question)| {
            (*counts.entry(user).and_modify(|count| *count += 1).or_insert(0), question)
        });
        let mut ranked: Vec<(usize, _)> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        for (_, question) in ranked.iter().skip(CAPACITY / 2) {
            self.entries.remove(question);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the hub had to be asked.
    async fn ask(answers: &Answers<()>, question: usize, user: Option<&str>) -> bool {
        let mut was_asked = false;
        let user = user.map(|name| UserKey::Named(name.into()));
        let answer = answers.get(Fingerprint::of(&question.to_le_bytes()), |_| {
            was_asked = true;
            async { Ok::<_, ()>(((), user)) }
        });
        answer.await.unwrap();
        was_asked
    }

    #[tokio::test(start_paused = true)]
    async fn neither_strangers_nor_a_user_with_many_questions_evict_the_others() {
        let answers = Answers::new(Duration::from_secs(10));
        assert!(ask(&answers, 0, Some("modest")).await);
        tokio::time::advance(Duration::from_secs(1)).await;
        for question in 1..3 * CAPACITY {
            ask(&answers, question, (question % 2 == 0).then_some("greedy")).await;
        }
        assert!(answers.entries.len() <= CAPACITY);
        assert!(!ask(&answers, 0, Some("modest")).await);
    }
}
