//! Updates to the pods of a simulated fleet, and what they cost a peer.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bench::protocol::{self, Arrival, Command};
use testkit::{
    corpus::Item,
    fleet::{FIRST_VERSION, Fleet, Kind, Record},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    data::{Data, Pods},
    peer::{PATIENCE, Peer, Usage},
};

/// Invents updates. They go to the clusters in turn, and to every pod before any has a second.
pub(super) struct Author {
    items: Vec<Vec<Item>>,
    /// Changes do not come in the order of a list.
    order: Vec<usize>,
    written: usize,
}

/// Updates that end with one for each cluster.
pub(super) struct Updates {
    /// The cluster and the pod of each record.
    places: Vec<(usize, usize)>,
    records: Vec<Record>,
}

impl Author {
    pub(super) fn new(pods: &Pods) -> Self {
        let mut order: Vec<usize> = (0..pods.items[0].len()).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        Self { items: pods.items.clone(), order, written: 0 }
    }

    /// At least one update for each cluster.
    pub(super) fn updates(&mut self, count: usize) -> Updates {
        let clusters = self.items.len();
        let next = |_| {
            let cluster = self.written % clusters;
            let index = self.order[self.written / clusters % self.order.len()];
            self.written += 1;
            let item = &mut self.items[cluster][index];
            *item = item.next_version(FIRST_VERSION + self.written as u64);
            ((cluster, index), Record::new(item))
        };
        let (places, records) = (0..count.max(clusters)).map(next).unzip();
        Updates { places, records }
    }
}

impl Updates {
    pub(super) fn with_protobuf(mut self, data: &Data) -> Result<Self> {
        data.add_protobuf(&mut self.records)?;
        Ok(self)
    }

    pub(super) fn count(&self) -> f64 {
        self.records.len() as f64
    }

    /// Sends them as fast as the peer takes them.
    pub(super) async fn flood(&self, fleet: &Fleet, peer: &mut Peer) -> Result<Usage> {
        watched(fleet).await?;
        let mark = peer.mark()?;
        for number in 0..self.records.len() {
            self.send(fleet, number).await;
        }
        peer.tell(self.end(fleet)).await?;
        peer.since(mark)
    }

    /// Sends them one by one, with `pause` after each.
    pub(super) async fn send_all(&self, fleet: &Fleet, pause: Duration) -> Result<()> {
        watched(fleet).await?;
        for number in 0..self.records.len() {
            self.send(fleet, number).await;
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
        Ok(())
    }

    /// Sends `rate` a second, and returns the sorted delays in seconds.
    pub(super) async fn pace(
        &self,
        fleet: &Fleet,
        peer: &mut Peer,
        rate: usize,
    ) -> Result<Vec<f64>> {
        peer.tell(Command::Note).await?;
        let (start, mut sent) = (Instant::now(), HashMap::with_capacity(self.records.len()));
        for (number, record) in self.records.iter().enumerate() {
            // The timer counts milliseconds, so each has a small burst.
            let due = start + Duration::from_millis((number * 1000 / rate) as u64);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            sent.insert(record.version(), protocol::now());
            self.send(fleet, number).await;
        }
        peer.tell(self.end(fleet)).await?;
        let arrivals: Vec<Arrival> = peer.ask(Command::Arrivals).await?;
        let delay = |(version, time): &Arrival| Some(time.saturating_sub(sent.remove(version)?));
        let mut delays: Vec<u64> = arrivals.iter().filter_map(delay).collect();
        ensure!(sent.is_empty(), "{} missed {} events", peer.client, sent.len());
        delays.sort_unstable();
        Ok(delays.into_iter().map(|nanoseconds| nanoseconds as f64 / 1e9).collect())
    }

    /// Applies them behind the peer's back, and has it list everything again.
    pub(super) async fn relist(&self, fleet: &Fleet, peer: &mut Peer) -> Result<Usage> {
        watched(fleet).await?;
        let mark = peer.mark()?;
        let (hidden, last) = self.records.split_at(self.records.len() - fleet.members().len());
        for (cluster, member) in fleet.members().iter().enumerate() {
            let pods = member.collection(Kind::Pod);
            let mut records = pods.records();
            for (place, record) in self.places.iter().zip(hidden).filter(|(at, _)| at.0 == cluster)
            {
                Arc::make_mut(&mut records)[place.1] = record.clone();
            }
            pods.expire(records, last[0].version() - 1);
        }
        // These follow the new lists, so a peer that has heard of them has finished listing.
        watched(fleet).await?;
        for number in hidden.len()..self.records.len() {
            self.send(fleet, number).await;
        }
        peer.tell(self.end(fleet)).await?;
        peer.since(mark)
    }

    async fn send(&self, fleet: &Fleet, number: usize) {
        let (cluster, index) = self.places[number];
        let pods = fleet.members()[cluster].collection(Kind::Pod);
        pods.update(index, self.records[number].clone()).await;
    }

    fn end(&self, fleet: &Fleet) -> Command {
        Command::Await {
            version: self.records[self.records.len() - fleet.members().len()].version(),
        }
    }
}

/// The fleet has no history, so an update must not come before its watch.
async fn watched(fleet: &Fleet) -> Result<()> {
    let wait = async {
        while fleet.members().iter().any(|member| member.collection(Kind::Pod).watchers() == 0) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.context("the peer does not watch")
}
