//! Dictionaries, shared by all clusters that cache one resource with one projection.
//!
//! A [`DictionarySet`] sees every body that is packed. Its [`Reservoir`] keeps a sample of them,
//! its [`Schedule`] says when a new dictionary might save memory, and [`training`] finds out
//! whether it does.

mod reservoir;
mod schedule;
mod training;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
};

use self::{
    reservoir::Reservoir,
    schedule::{ListPhase, Schedule},
    training::{Job, Outcome},
};
use super::{
    Origin, Projection,
    codec::{Dictionary, Encoder, Packed},
};
use crate::GroupResource;

/// A template holds its dictionary. While this many are held, no further one is trained.
const MAX_LIVE_DICTIONARIES: usize = 8;

/// How long the end of a list waits for a dictionary.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(3);

/// How many bodies are packed, at least, between two looks at the schedule.
const REVIEW_INTERVAL: usize = 32;

/// The dictionaries of one registry. It keeps none alive itself.
pub(crate) struct DictionaryPool {
    sets: Mutex<HashMap<(GroupResource, Projection), Weak<DictionarySet>>>,
    /// Training takes a core and several megabytes, so only one resource trains at a time.
    training_permit: Arc<Semaphore>,
}

impl DictionaryPool {
    pub(super) fn dictionary_set(
        &self,
        resource: &GroupResource,
        projection: &Projection,
    ) -> Arc<DictionarySet> {
        let key = (resource.clone(), projection.clone());
        let mut sets = self.sets.lock();
        sets.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let dictionary_set = Arc::new(DictionarySet {
                training_permit: Arc::clone(&self.training_permit),
                state: Mutex::default(),
            });
            if sets.len() == sets.capacity() {
                sets.retain(|_, dictionary_set| dictionary_set.strong_count() > 0);
            }
            sets.insert(key, Arc::downgrade(&dictionary_set));
            dictionary_set
        })
    }
}

impl Default for DictionaryPool {
    fn default() -> Self {
        Self { sets: Mutex::default(), training_permit: Arc::new(Semaphore::new(1)) }
    }
}

impl fmt::Debug for DictionaryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DictionaryPool").finish_non_exhaustive()
    }
}

/// The dictionary that new bodies are packed with.
#[derive(Clone)]
pub(super) struct Current {
    pub(super) encoder: Arc<Encoder>,
    /// Packed size over unpacked size, on samples that it was not trained on.
    pub(super) ratio: f64,
}

/// The dictionaries of one resource and projection. It lives as long as one of its packers does.
///
/// Nothing is packed or trained under its lock, so one cluster cannot hold up another.
pub(super) struct DictionarySet {
    training_permit: Arc<Semaphore>,
    state: Mutex<TrainingState>,
}

#[derive(Default)]
struct TrainingState {
    current: Option<Current>,
    dictionaries: Vec<Weak<Dictionary>>,
    /// Every template and every packer holds one of these, so their reference counts tell how many
    /// templates are alive.
    origins: Vec<Weak<Origin>>,
    reservoir: Reservoir,
    schedule: Schedule,
    since_review: usize,
    training: Option<JoinHandle<()>>,
}

impl DictionarySet {
    pub(super) fn current(&self) -> Option<Current> {
        self.state.lock().current.clone()
    }

    pub(super) fn register(&self, origin: &Arc<Origin>) {
        let origins = &mut self.state.lock().origins;
        if origins.len() == origins.capacity() {
            origins.retain(|origin| origin.strong_count() > 0);
        }
        origins.push(Arc::downgrade(origin));
    }

    /// The live dictionary with this id, if there is one.
    pub(super) fn find(&self, id: u64) -> Option<Arc<Dictionary>> {
        self.state.lock().find(id)
    }

    /// Takes in a saved dictionary, and returns the one copy of it that all members share.
    pub(super) fn restore(&self, dictionary: Arc<Dictionary>) -> Arc<Dictionary> {
        let mut state = self.state.lock();
        state.find(dictionary.id).unwrap_or_else(|| {
            state.dictionaries.push(Arc::downgrade(&dictionary));
            dictionary
        })
    }

    /// Packs with a restored dictionary from now on, unless there is a current one.
    pub(super) fn resume_with(&self, dictionary: Arc<Dictionary>, ratio: f64) {
        if self.current().is_none()
            && let Some(encoder) = Encoder::new(dictionary).map(Arc::new)
        {
            let mut state = self.state.lock();
            state.schedule.conclude(ratio, true);
            state.current.get_or_insert(Current { encoder, ratio });
        }
    }

    /// Takes note of a newly packed body, and starts training if that is due.
    pub(super) fn observe(self: &Arc<Self>, body: Packed<'_>) {
        let mut state = self.state.lock();
        state.schedule.record(body.len, body.bytes.len());
        let (live, live_bytes) = (state.schedule.live(), state.schedule.live_bytes());
        state.reservoir.offer(body, live, live_bytes);
        state.since_review += 1;
        // A review visits every origin, so more origins mean fewer reviews.
        if state.since_review >= REVIEW_INTERVAL.max(state.origins.len() / 2)
            && state.review(ListPhase::Streaming)
            && let Ok(training_permit) = Arc::clone(&self.training_permit).try_acquire_owned()
        {
            self.train(&mut state, training_permit);
        }
    }

    pub(super) async fn settle(self: &Arc<Self>) {
        let settled = async {
            loop {
                if !self.state.lock().is_unsettled() {
                    return;
                }
                // A training that is under way holds the permit until it ends, so this also waits
                // for that.
                let Ok(training_permit) = Arc::clone(&self.training_permit).acquire_owned().await
                else {
                    return;
                };
                let mut state = self.state.lock();
                state.training = None;
                if !state.review(ListPhase::EndOfList) {
                    return;
                }
                self.train(&mut state, training_permit);
            }
        };
        // Past the timeout the list's objects stay as they are, which only costs memory.
        let _ = tokio::time::timeout(SETTLE_TIMEOUT, settled).await;
    }

    fn train(self: &Arc<Self>, state: &mut TrainingState, training_permit: OwnedSemaphorePermit) {
        let Ok(runtime) = Handle::try_current() else { return };
        state.schedule.attempt();
        let job = Job {
            samples: state.reservoir.shuffled(),
            current: state.current.as_ref().map(|current| Arc::clone(&current.encoder)),
            live: state.schedule.live(),
            live_bytes: state.schedule.live_bytes(),
        };
        let dictionary_set = Arc::downgrade(self);
        state.training = Some(runtime.spawn_blocking(move || {
            let _turn = training_permit;
            let outcome = job.run();
            if let Some(dictionary_set) = dictionary_set.upgrade() {
                dictionary_set.conclude(outcome);
            }
        }));
    }

    fn conclude(&self, outcome: Outcome) {
        let Outcome { better, ratio } = outcome;
        let Some(encoder) = better.map(Arc::new) else {
            return self.state.lock().schedule.conclude(ratio, false);
        };
        let samples = {
            let mut state = self.state.lock();
            state.schedule.conclude(ratio, true);
            state.dictionaries.push(Arc::downgrade(encoder.dictionary()));
            state.current = Some(Current { encoder: Arc::clone(&encoder), ratio });
            state.reservoir.take()
        };
        // The samples are packed again with the new dictionary, or they would keep the old ones
        // alive.
        let samples = samples.iter().map(|sample| sample.repack(&encoder)).collect();
        self.state.lock().reservoir.restore(samples);
    }
}

impl TrainingState {
    fn find(&self, id: u64) -> Option<Arc<Dictionary>> {
        self.dictionaries.iter().filter_map(Weak::upgrade).find(|dictionary| dictionary.id == id)
    }

    /// Brings the counts up to date, and returns whether training is due.
    fn review(&mut self, phase: ListPhase) -> bool {
        self.since_review = 0;
        self.origins.retain(|origin| origin.strong_count() > 0);
        self.dictionaries.retain(|dictionary| dictionary.strong_count() > 0);
        self.schedule
            .set_live(self.origins.iter().map(|o| o.strong_count().saturating_sub(1)).sum());
        self.dictionaries.len() < MAX_LIVE_DICTIONARIES
            && self.reservoir.len() >= training::MIN_SAMPLES
            && self.schedule.is_due(phase)
    }

    fn is_unsettled(&mut self) -> bool {
        self.training.as_ref().is_some_and(|task| !task.is_finished())
            || self.review(ListPhase::EndOfList)
    }
}

impl Drop for TrainingState {
    fn drop(&mut self) {
        // zstd cannot be interrupted, so this only stops training that has not begun.
        if let Some(task) = &self.training {
            task.abort();
        }
    }
}

#[cfg(test)]
mod tests;
