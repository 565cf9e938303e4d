//! The objects of one kind in one member, and who is watching them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Kind, Record};

/// The version of a collection that has not changed yet. Generated objects are older.
pub const FIRST_VERSION: u64 = 1_000_000_000;

/// How many events a watcher may lag by before [`Collection::update`] waits for it.
const QUEUE: usize = 64 << 10;

/// The objects of one kind in one member.
#[derive(Debug)]
pub struct Collection {
    pub(super) kind: Kind,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    records: Arc<Vec<Record>>,
    version: u64,
    watchers: Vec<mpsc::Sender<Record>>,
}

/// The contents at one version.
pub(super) struct Snapshot {
    pub(super) records: Arc<Vec<Record>>,
    pub(super) version: u64,
}

impl Collection {
    pub(super) fn new(kind: Kind, records: Arc<Vec<Record>>) -> Self {
        let state = State { records, version: FIRST_VERSION, watchers: Vec::new() };
        Self { kind, state: Mutex::new(state) }
    }

    /// The objects, in the order of a list.
    pub fn records(&self) -> Arc<Vec<Record>> {
        self.snapshot().records
    }

    /// How many watches are open.
    pub fn watchers(&self) -> usize {
        self.state.lock().watchers.iter().filter(|watcher| !watcher.is_closed()).count()
    }

    /// Replaces the object at `index`, and tells the watchers. Versions must rise.
    pub async fn update(&self, index: usize, record: Record) {
        let watchers = {
            let mut state = self.state.lock();
            Arc::make_mut(&mut state.records)[index] = record.clone();
            state.version = record.version;
            state.watchers.retain(|watcher| !watcher.is_closed());
            state.watchers.clone()
        };
        for watcher in watchers {
            // A watcher may leave at any time.
            let _ = watcher.send(record.clone()).await;
        }
    }

    /// Ends every watch with a 410, so that clients list again and find `records` at `version`.
    pub fn expire(&self, records: Arc<Vec<Record>>, version: u64) {
        *self.state.lock() = State { records, version, watchers: Vec::new() };
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.state.lock().snapshot()
    }

    /// The contents, and the changes after them. The channel closes when the watch expires, which
    /// is at once unless `from` is absent or current.
    pub(super) fn watch(&self, from: Option<u64>) -> (Snapshot, mpsc::Receiver<Record>) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let mut state = self.state.lock();
        if from.is_none_or(|from| from == state.version) {
            state.watchers.push(sender);
        }
        (state.snapshot(), receiver)
    }
}

impl State {
    fn snapshot(&self) -> Snapshot {
        Snapshot { records: Arc::clone(&self.records), version: self.version }
    }
}
