//! The task that turns an informer's events into the index.

mod copies;
mod draft;

use std::{sync::Arc, time::Duration};

use fleetwatch::{CacheStatus, Event, Events, Wait};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::{MissedTickBehavior, interval};

use self::{
    copies::Copies,
    draft::{Draft, Pending},
};
use super::{Index, ResourceKey, stands_for};
use crate::{definition::Followers, gateway::Shared};

const SWEEP: Duration = Duration::from_secs(5);

pub(crate) struct Fold {
    shared: Arc<Shared>,
    events: Events,
    copies: Copies,
    followers: Followers,
}

impl Fold {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let events = shared.informer.events();
        Self { shared, events, copies: Copies::default(), followers: Followers::default() }
    }

    pub(crate) async fn run(mut self, holds: Vec<BoxFuture<'static, ()>>) {
        let informer = self.shared.informer.clone();
        let mut settled = std::pin::pin!(async {
            join_all(holds).await;
            informer.wait_synced(Wait::settled()).await
        });
        let mut sweeps = interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_starting = !self.shared.started.is_cancelled();
            let (mut batches, has_settled) = tokio::select! {
                biased;
                _ = &mut settled, if is_starting => (Vec::new(), true),
                _ = sweeps.tick() => {
                    self.sweep();
                    continue;
                }
                batch = self.events.next_batch() => match batch {
                    Some(batch) => (vec![batch], false),
                    None => return,
                },
            };
            if has_settled || batches.iter().flatten().any(ends_a_cache) {
                self.gather(&mut batches);
            }
            // A registry that stops reports every object as gone, and none of them is.
            if self.shared.registry.is_stopped() {
                return;
            }
            self.apply(batches).await;
            if has_settled {
                let index = &mut *self.shared.index.write();
                index.log.restart(index.version);
                self.shared.started.cancel();
            }
        }
    }

    /// Takes all that is queued, so that a change which spans members shows whole.
    fn gather(&mut self, batches: &mut Vec<Vec<Event>>) {
        // This waits for the registry to finish such a change. Members then take turns, so one
        // batch of each is enough, however busy they are.
        let members = self.shared.registry.members().len();
        let turns = members + self.shared.index.read().members.len() + 1;
        let queued = std::iter::from_fn(|| self.events.next_batch().now_or_never().flatten());
        batches.extend(queued.take(turns));
    }

    async fn apply(&mut self, batches: Vec<Vec<Event>>) {
        let shared = &self.shared;
        let mut draft = Draft::new(shared.index.read().version, shared.started.is_cancelled());
        for batch in batches {
            draft.take(&shared.index, batch, &mut self.copies).await;
        }
        let Draft { version, members, mut pending, attached, .. } = draft;
        for (cluster, member) in &members {
            if attached.contains_key(cluster) {
                self.followers.follow(shared, cluster, member.resources());
            }
        }
        for each in &mut pending {
            each.detached.retain(|cache| shared.registry.get(cache.cluster()).is_some());
        }

        let mut index = shared.index.write();
        let before = std::mem::replace(&mut index.version, version);
        attached.into_values().flatten().for_each(|resource| index.log.open(resource, before));
        let replace = |(cluster, member): (Arc<str>, super::Member)| match member.caches.len() {
            0 => index.members.remove(&cluster),
            _ => index.members.insert(cluster, member),
        };
        let replaced: Vec<_> = members.into_iter().map(replace).collect();
        for Pending { resource, mut entry, detached, is_bulk } in pending {
            let broken = detached.iter().filter(|cache| breaks_watches(&index, cache));
            entry.breaks = broken.map(|cache| cache.namespace().map(str::to_owned)).collect();
            index.log.push(resource, entry, is_bulk);
        }
        let trimmed = index.log.trim();
        drop(index);
        drop((replaced, trimmed));
    }

    fn sweep(&self) {
        let cached: Vec<_> =
            self.shared.index.read().resources().into_values().map(ResourceKey::of).collect();
        let mut index = self.shared.index.write();
        let trimmed = index.log.trim();
        index.log.close_unless(|resource| cached.binary_search(resource).is_ok());
        drop(index);
        drop(trimmed);
        self.shared.snapshots.sweep();
        self.shared.encoded.sweep();
    }
}

/// However the task ends, no one is to be served from an index that has stopped moving.
impl Drop for Fold {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
        self.shared.draining.cancel();
    }
}

fn ends_a_cache(event: &Event) -> bool {
    matches!(event, Event::Detached(cache) if cache.resource().is_some())
}

/// A member that stays in the registry has lost a cache. Its objects have left the view only if it
/// no longer caches the resource while others do. Otherwise the cache was replaced, or the resource
/// given up, and the objects are merely out of sight.
fn breaks_watches(index: &Index, detached: &CacheStatus) -> bool {
    let Some(resource) = detached.resource() else { return false };
    let has_it = |member: &super::Member| member.caches.iter().any(|c| stands_for(c, resource));
    index.members.get(detached.cluster()).is_some_and(has_it) || !index.members.values().any(has_it)
}
