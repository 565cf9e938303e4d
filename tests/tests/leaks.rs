//! What is left once members, watches and registries have gone.
//!
//! Files and the heap are counted for the whole process, so this binary has one test.
//! `--nocapture` shows the figures.

#![allow(clippy::unwrap_used)]

use std::{alloc::System, ops::Range};

use fleetwatch::{ClusterRegistry, Federation, Handler, Index, Informer, Watch};
use fleetwatch_tests::{Usage, member, quick, synced};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use testkit::{Kubeconfig, PAGED, eventually};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 1000;
const ROUNDS_AT_ONCE: usize = 8;

/// For tables that keep their capacity. A leak of one small allocation a round is more.
const HEAP_SLACK: usize = 16 * ROUNDS;

/// A registry and an informer that outlast the members.
struct Fleet {
    registry: ClusterRegistry,
    maps: Informer,
    kubeconfig: Kubeconfig,
    namespace: String,
}

impl Fleet {
    async fn run(&self, rounds: Range<usize>) {
        stream::iter(rounds).for_each_concurrent(ROUNDS_AT_ONCE, |round| self.round(round)).await;
    }

    /// A member joins, is watched in every way, and leaves.
    async fn round(&self, round: usize) {
        let name = format!("member-{round}");
        self.registry.insert(member(&name, &self.kubeconfig));
        let manager = self.registry.get(&name).unwrap();
        let pods = manager.informer(Watch::of::<Pod>().namespace(&self.namespace));
        let maps = manager.informer(Watch::of::<ConfigMap>().namespace(&self.namespace));
        maps.add_index(&Index::new(|map| vec![map.name().to_owned()]));
        maps.register(&Handler::new(|_| async {})).detach();
        let _fleet_wide = self.maps.register(&Handler::new(|_| async {}));
        let _unread = pods.events();
        // Some leave while they connect, some while they list, and the rest once they have synced.
        match round % 4 {
            0 => tokio::task::yield_now().await,
            1 => drop(manager.discover().await.unwrap()),
            _ => drop(tokio::join!(synced(&pods), synced(&maps))),
        }
        self.registry.remove(&name);
    }
}

/// Waits until no more is held than at `start`, but for `slack` bytes.
async fn back_to(start: Usage, slack: usize) -> Usage {
    let is_back = move |now: &Usage| {
        now.tasks <= start.tasks && now.files <= start.files && now.heap <= start.heap + slack
    };
    eventually(&format!("{start:?}"), async || Usage::measure(ALLOCATOR), is_back).await
}

#[tokio::test]
async fn a_thousand_rounds_of_join_watch_and_leave_leave_nothing_behind() {
    let cluster = testkit::local(PAGED).await;
    let namespace = cluster.namespace().await;
    for name in ["a", "b", "c"] {
        cluster.apply(namespace.config_map(name, "1")).await;
    }
    let without_registry = Usage::measure(ALLOCATOR);
    let registry = ClusterRegistry::new(quick());
    let fleet = Fleet {
        maps: Federation::new(registry.clone())
            .informer(Watch::of::<ConfigMap>().namespace(namespace.name())),
        registry,
        kubeconfig: cluster.kubeconfig().clone(),
        namespace: namespace.name().into(),
    };
    let registration = fleet.maps.register(&Handler::new(|_| async {}));
    let without_members = Usage::measure(ALLOCATOR);

    // The first rounds allocate each thread's buffers.
    fleet.run(0..4 * ROUNDS_AT_ONCE).await;
    let start = back_to(without_members, usize::MAX / 2).await;
    fleet.run(ROUNDS..2 * ROUNDS).await;
    let end = back_to(start, HEAP_SLACK).await;

    // Dropping the handles is enough, even with a member in full swing.
    fleet.registry.insert(member("last", &fleet.kubeconfig));
    synced(&fleet.maps).await;
    drop((fleet, registration));
    let dropped = back_to(Usage { heap: end.heap, ..without_registry }, 0).await;
    println!("start {start:?}\nafter {ROUNDS} rounds {end:?}\nwithout the registry {dropped:?}");
}
