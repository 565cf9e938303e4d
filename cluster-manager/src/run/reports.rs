//! How the replica that writes the WatchTargets' status hears of the other replicas' members.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{Json, Router, routing::get};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use super::status::TargetState;
use crate::peers::Peers;

const PATH: &str = "/report";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How the targets fare in one replica's members.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) replica: String,
    /// The UID and the generation of each target that the replica is working from.
    pub(super) targets: BTreeMap<String, (Option<String>, Option<i64>)>,
    /// By member, and then by target.
    pub(super) members: BTreeMap<String, BTreeMap<String, TargetState>>,
}

#[derive(Clone)]
pub(super) struct Reports {
    pub(super) peers: Peers,
    pub(super) own: Arc<RwLock<Report>>,
    /// Every replica's, by its name. `None` while this replica does not collect them.
    pub(super) all: watch::Sender<Option<Arc<[Report]>>>,
}

/// Forgets the reports when their collection ends.
struct Collecting<'a>(&'a Reports);

impl Reports {
    pub(super) fn new(peers: Peers) -> Self {
        let own = Report { replica: peers.ownership.name().to_owned(), ..Report::default() };
        Self { peers, own: Arc::new(RwLock::new(own)), all: watch::Sender::new(None) }
    }

    /// For the other replicas.
    pub(super) fn router(&self) -> Router {
        let own = Arc::clone(&self.own);
        Router::new().route(PATH, get(async move || Json(own.read().clone())))
    }

    /// Keeps [`all`](Self::all) current until it is dropped.
    pub(super) async fn collect(&self) {
        let _collecting = Collecting(self);
        loop {
            let mut all: Vec<Report> = self.peers.ask_all(PATH).await;
            all.push(self.own.read().clone());
            all.sort_by(|a, b| a.replica.cmp(&b.replica));
            if self.all.borrow().as_deref() != Some(&all) {
                self.all.send_replace(Some(all.into()));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        self.0.all.send_replace(None);
    }
}
