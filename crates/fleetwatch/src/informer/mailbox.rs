//! One subscriber's queue: a lane for each cluster, served in turn.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{self, Poll, Waker, ready},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::backlog::{Backlog, Delta};
use crate::{
    CacheId,
    context::{Context, Counters},
};

/// Caches push events into it, and never have to wait. It has one consumer.
pub(super) struct Mailbox {
    queue: Mutex<Queue>,
    limit: usize,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Queue {
    /// Each lane is either in `ready` or claimed by the consumer.
    lanes: HashMap<Arc<str>, Backlog>,
    ready: VecDeque<Arc<str>>,
    waker: Option<Waker>,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    Open,
    /// The consumer has yet to reach the end.
    Closing,
    /// There is no consumer.
    #[default]
    Closed,
}

impl Mailbox {
    pub(super) fn new(context: &Context) -> Self {
        let (limit, counters) = (context.options.max_queued_events, Arc::clone(&context.counters));
        Self { queue: Mutex::default(), limit, counters }
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The consumer sees all of `deltas` arrive at once.
    pub(super) fn push(&self, cache: &CacheId, deltas: impl ExactSizeIterator<Item = Delta>) {
        let cluster = &cache.spec().cluster;
        let mut guard = self.queue.lock();
        let Queue { lanes, ready, waker, .. } = &mut *guard;
        let mut wake = None;
        let lane = lanes.entry(Arc::clone(cluster)).or_insert_with(|| {
            ready.push_back(Arc::clone(cluster));
            wake = waker.take();
            Backlog::default()
        });
        let (before, pushed) = (lane.len(), deltas.len());
        lane.extend(deltas.map(|delta| (cache.clone(), delta)), self.limit);
        // Merging can shorten the lane, and a wrapping add then subtracts.
        self.counters.queued_events.fetch_add(lane.len().wrapping_sub(before), Relaxed);
        if let merged @ 1.. = before + pushed - lane.len() {
            self.counters.merged_events.fetch_add(merged as u64, Relaxed);
        }
        drop(guard);
        wake.into_iter().for_each(Waker::wake);
    }

    /// Opens the queue, or keeps it open. Returns `true` if it has no consumer, so that the caller
    /// has to start one.
    ///
    /// The lanes that the previous consumer has claimed stay with it until they are empty.
    pub(super) fn open(&self) -> bool {
        std::mem::replace(&mut self.queue.lock().phase, Phase::Open) == Phase::Closed
    }

    /// Ends the queue, behind what it already holds.
    pub(super) fn close(&self) {
        let wake = {
            let mut queue = self.queue.lock();
            queue.phase = Phase::Closing;
            queue.waker.take()
        };
        wake.into_iter().for_each(Waker::wake);
    }

    /// Drops what is queued.
    pub(super) fn discard(&self) {
        let lanes = std::mem::take(&mut self.queue.lock().lanes);
        self.counters.queued_events.fetch_sub(lanes.values().map(Backlog::len).sum(), Relaxed);
    }

    /// Claims a lane, which is then not offered again until [`pop`](Self::pop) finds it empty.
    pub(super) fn poll_claim(&self, cx: &task::Context<'_>) -> Poll<Option<Arc<str>>> {
        self.queue.lock().poll_claim(cx)
    }

    /// The next event of a claimed lane.
    pub(super) fn pop(&self, cluster: &str) -> Option<Delta> {
        let mut queue = self.queue.lock();
        let delta = queue.lanes.get_mut(cluster)?.pop().map(|(_, delta)| delta);
        match delta {
            Some(_) => drop(self.counters.queued_events.fetch_sub(1, Relaxed)),
            None => drop(queue.lanes.remove(cluster)),
        }
        delta
    }

    /// One event of the lane whose turn it is.
    pub(super) fn poll_one(&self, cx: &task::Context<'_>) -> Poll<Option<Delta>> {
        let mut queue = self.queue.lock();
        while let Some(cluster) = ready!(queue.poll_claim(cx)) {
            let Some(lane) = queue.lanes.get_mut(&cluster) else { continue };
            let delta = lane.pop().map(|(_, delta)| delta);
            match lane.len() {
                0 => drop(queue.lanes.remove(&cluster)),
                _ => queue.ready.push_back(cluster),
            }
            if delta.is_some() {
                self.counters.queued_events.fetch_sub(1, Relaxed);
                return Poll::Ready(delta);
            }
        }
        Poll::Ready(None)
    }

    /// The whole of the lane whose turn it is, which merging may have emptied.
    pub(super) fn poll_lane(&self, cx: &task::Context<'_>) -> Poll<Option<Backlog>> {
        let mut queue = self.queue.lock();
        let lane = ready!(queue.poll_claim(cx)).and_then(|cluster| queue.lanes.remove(&cluster));
        self.counters.queued_events.fetch_sub(lane.as_ref().map_or(0, Backlog::len), Relaxed);
        Poll::Ready(lane)
    }
}

impl Queue {
    fn poll_claim(&mut self, cx: &task::Context<'_>) -> Poll<Option<Arc<str>>> {
        match self.ready.pop_front() {
            None if self.phase == Phase::Open => {
                self.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            None => {
                self.phase = Phase::Closed;
                Poll::Ready(None)
            }
            cluster => Poll::Ready(cluster),
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.discard();
    }
}
