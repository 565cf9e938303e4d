//! Encoded events, so that each is encoded once for all the watches that show it alike.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use fleetwatch::DeleteCause;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::Style;
use crate::index::Version;

const MAX_BYTES: usize = 16 << 20;

/// A change has two sides. The cause tells the one that leaves a selector from the one that stays.
type Key = (Version, Option<DeleteCause>, Style);

/// Holds the newest few megabytes, for a few seconds. A watch that lags further encodes for itself.
#[derive(Debug, Default)]
pub(crate) struct Encoded(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    slots: HashMap<Key, Arc<OnceLock<Box<[u8]>>>>,
    /// The filled slots and their sizes, oldest first.
    order: VecDeque<(Key, usize)>,
    bytes: usize,
    /// How many of them were there at the last sweep.
    swept: usize,
}

impl Encoded {
    /// Appends what `encode` appends, calling it only if no one else has for this key.
    pub(super) fn append(&self, key: Key, out: &mut Vec<u8>, encode: impl FnOnce(&mut Vec<u8>)) {
        let slot = Arc::clone(self.0.lock().slots.entry(key).or_default());
        let (start, mut is_first) = (out.len(), false);
        let bytes = slot.get_or_init(|| {
            is_first = true;
            encode(out);
            out[start..].into()
        });
        if !is_first {
            return out.extend_from_slice(bytes);
        }
        let mut state = self.0.lock();
        state.order.push_back((key, bytes.len()));
        state.bytes += bytes.len();
        while state.bytes > MAX_BYTES {
            state.drop_oldest();
        }
    }

    /// Drops what the last sweep left. The ages in a table's rows would otherwise grow wrong.
    pub(crate) fn sweep(&self) {
        let mut state = self.0.lock();
        while state.swept > 0 {
            state.drop_oldest();
        }
        state.swept = state.order.len();
        state.slots.shrink_to_fit();
        state.order.shrink_to_fit();
    }
}

impl State {
    fn drop_oldest(&mut self) {
        self.swept = self.swept.saturating_sub(1);
        if let Some((key, bytes)) = self.order.pop_front() {
            self.slots.remove(&key);
            self.bytes -= bytes;
        }
    }
}
