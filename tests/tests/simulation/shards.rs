//! Informers on `/qualified`, while the replicas of a sharded gateway are added, killed, stopped and
//! restarted, their copies lag, the hub fails, and the members' objects change.

mod informer;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetwatch_tests::{Shard, Shards};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::Patch};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    runtime::Builder,
    time::{Instant, sleep},
};

use self::informer::Informer;

const MEMBERS: [&str; 4] = ["m0", "m1", "m2", "m3"];
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const TOKEN: &str = "the-gateway's-own-token";
const DEFAULT_SEEDS: usize = 8;

/// After a fault, the longest that a cache takes to reconnect and to catch up.
const RECOVERY_TIME: Duration = Duration::from_secs(45);

/// What the informers can see of the world.
struct Shared {
    replicas: BTreeMap<&'static str, Shard>,
    /// Each object's value, by `NAME@MEMBER`. Values only rise, and no name is used twice.
    truth: BTreeMap<String, u64>,
    /// Until then one replica may be further on than another.
    uneven_until: Instant,
}

struct World {
    random: fastrand::Rng,
    shards: Shards,
    shared: Arc<Mutex<Shared>>,
    changes: u64,
}

impl Shared {
    fn is_uneven(&self) -> bool {
        Instant::now() < self.uneven_until || self.has_faults()
    }

    fn has_faults(&self) -> bool {
        self.replicas.values().any(|own| !own.process.is_open() || !own.member_links.is_open())
    }
}

impl World {
    /// Starts a replica, and kills any that had the name.
    fn start(&self, name: &'static str) {
        let replica = self.shards.start(name, |builder| builder.token(TOKEN));
        self.shared.lock().replicas.insert(name, replica);
    }

    async fn change_an_object(&mut self) {
        self.changes += 1;
        let known = self.random.choice(self.shared.lock().truth.keys()).cloned();
        let new = format!("o{}@{}", self.changes, self.random.choice(MEMBERS).unwrap());
        let key = known.filter(|_| self.random.u8(..5) > 1).unwrap_or(new);
        let (name, member) = key.split_once('@').unwrap();
        let maps = Api::<ConfigMap>::default_namespaced(self.shards.members[member].client());
        let content =
            json!({"metadata": {"name": name}, "data": {"value": self.changes.to_string()}});
        if self.shared.lock().truth.insert(key.clone(), self.changes).is_none() {
            maps.create(&Default::default(), &serde_json::from_value(content).unwrap())
                .await
                .unwrap();
        } else if self.random.bool() {
            maps.patch(name, &Default::default(), &Patch::Merge(content)).await.unwrap();
        } else {
            self.shared.lock().truth.remove(&key);
            maps.delete(name, &Default::default()).await.unwrap();
        }
    }

    fn act(&mut self) {
        let (name, mut shared) = (self.random.choice(NAMES).unwrap(), self.shared.lock());
        if shared.has_faults() {
            shared.uneven_until = Instant::now() + RECOVERY_TIME;
        }
        match (self.random.u8(..10), shared.replicas.get(name)) {
            (0, Some(_)) => drop(shared.replicas.remove(name)),
            (1, Some(_)) => {
                let replica = shared.replicas.remove(name).unwrap();
                tokio::spawn(async move {
                    replica.process.set_paused(false);
                    replica.member_links.set_paused(false);
                    replica.ownership.leave().await;
                });
            }
            (2, Some(replica)) => replica.process.set_paused(true),
            (3, Some(replica)) => replica.member_links.set_paused(true),
            (4, Some(_)) => self.shards.hub.set_reachable(false),
            (5, _) | (_, None) => {
                drop(shared);
                self.start(name);
            }
            _ => {
                drop(shared);
                self.heal();
            }
        }
    }

    fn heal(&self) {
        self.shards.hub.set_reachable(true);
        for replica in self.shared.lock().replicas.values() {
            replica.process.set_paused(false);
            replica.member_links.set_paused(false);
        }
    }
}

/// Returns how often an informer has listed.
async fn run(seed: u64) -> usize {
    fastrand::seed(seed);
    let shared =
        Shared { replicas: BTreeMap::new(), truth: BTreeMap::new(), uneven_until: Instant::now() };
    let (random, shards) =
        (fastrand::Rng::with_seed(seed), Shards::new(&MEMBERS, 1 + seed as usize % 2));
    let mut world = World { random, shards, shared: Arc::new(Mutex::new(shared)), changes: 0 };
    NAMES[..3].iter().for_each(|name| world.start(name));
    let informers = [false, true, false].map(|streams| Informer::start(&world.shared, streams));
    for _ in 0..16 {
        for _ in 0..world.random.u8(..24) {
            world.change_an_object().await;
            sleep(Duration::from_millis(world.random.u64(..1000))).await;
        }
        world.act();
    }
    world.shared.lock().uneven_until = Instant::now() + RECOVERY_TIME;
    world.heal();
    if world.shared.lock().replicas.is_empty() {
        world.start("a");
    }
    sleep(2 * RECOVERY_TIME).await;
    let (truth, mut lists) = (world.shared.lock().truth.clone(), 0);
    for informer in informers {
        let seen = informer.finish().await;
        assert_eq!(seen.objects, truth);
        lists += seen.lists;
    }
    lists
}

#[test]
fn informers_converge_and_hear_no_false_delete_while_replicas_come_and_go() {
    let lists = crate::for_few_seeds(DEFAULT_SEEDS, |seed| {
        Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(run(seed))
    });
    assert!(
        lists.len() < DEFAULT_SEEDS || lists.iter().sum::<usize>() > 6 * lists.len(),
        "{lists:?}"
    );
}
