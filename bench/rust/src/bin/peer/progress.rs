//! The handler: it notes how far each cluster has got.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bench::protocol::{self, Arrival};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Progress {
    latest: Mutex<Vec<Arc<AtomicU64>>>,
    noting: AtomicBool,
    arrivals: Mutex<Vec<Arrival>>,
}

/// One handler's share of one cluster.
pub(crate) struct Lane {
    progress: Arc<Progress>,
    latest: Arc<AtomicU64>,
}

impl Progress {
    pub(crate) fn lane(self: &Arc<Self>) -> Lane {
        let latest = Arc::default();
        self.latest.lock().push(Arc::clone(&latest));
        Lane { progress: Arc::clone(self), latest }
    }

    pub(crate) async fn reach(&self, version: u64) {
        let lanes = self.latest.lock().clone();
        for latest in lanes {
            while latest.load(Relaxed) < version {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    pub(crate) fn note(&self) {
        self.noting.store(true, Relaxed);
    }

    pub(crate) fn arrivals(&self) -> Vec<Arrival> {
        self.noting.store(false, Relaxed);
        std::mem::take(&mut self.arrivals.lock())
    }
}

impl Lane {
    pub(crate) fn handle(&self, version: &str) {
        let version = version.parse().unwrap_or(0);
        if self.progress.noting.load(Relaxed) {
            let arrival = (version, protocol::now());
            self.progress.arrivals.lock().push(arrival);
        }
        self.latest.fetch_max(version, Relaxed);
    }
}
