//! kube's watcher on `/qualified`, under churn, while members and the gateway come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fleetwatch_tests::member;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event, watcher},
};
use parking_lot::Mutex;
use testkit::{eventually, eventually_eq};
use tokio_util::task::AbortOnDropHandle;

use super::{fleets::Pair, front::Front, listener::Listener};

type Values = BTreeMap<String, String>;

#[derive(Default)]
struct Seen {
    values: Values,
    /// Every name that was ever deleted, by an event or by a list that lacked it.
    deleted: BTreeSet<String>,
    errors: usize,
}

struct Follower {
    seen: Arc<Mutex<Seen>>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    fn start(api: Api<ConfigMap>, config: Config) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let shared = Arc::clone(&seen);
        let task = tokio::spawn(async move {
            let (mut events, mut listed) = (watcher(api, config).boxed(), Values::new());
            let entry = |map: ConfigMap| (map.name_any(), map.data.unwrap()["value"].clone());
            while let Some(event) = events.next().await {
                let Ok(event) = event else {
                    shared.lock().errors += 1;
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let Seen { values, deleted, .. } = &mut *shared.lock();
                match event {
                    Event::Init => listed.clear(),
                    Event::InitApply(map) => listed.extend([entry(map)]),
                    Event::InitDone => {
                        deleted.extend(values.keys().filter(|k| !listed.contains_key(*k)).cloned());
                        *values = std::mem::take(&mut listed);
                    }
                    Event::Apply(map) => values.extend([entry(map)]),
                    Event::Delete(map) => {
                        deleted.extend(values.remove_entry(&map.name_any()).map(|(name, _)| name));
                    }
                }
            }
        });
        Self { seen, _task: AbortOnDropHandle::new(task) }
    }
}

/// Makes seeded changes to both members, and keeps track of what they hold.
struct Churn<'a> {
    pair: &'a Pair,
    rng: fastrand::Rng,
    values: Values,
}

impl Churn<'_> {
    async fn run(&mut self) {
        for _ in 0..25 {
            let members = [("eu", &self.pair.eu), ("us", &self.pair.us)];
            let (member, cluster) = members[self.rng.usize(..2)];
            let (name, value) = (format!("m{}", self.rng.u8(..8)), self.rng.u32(..).to_string());
            let (map, key) =
                (self.pair.namespace.config_map(&name, &value), format!("{name}@{member}"));
            if self.rng.u8(..3) == 0 && self.values.remove(&key).is_some() {
                cluster.delete(&map).await;
            } else {
                cluster.apply(&map).await;
                self.values.insert(key, value);
            }
        }
    }

    async fn converge(&self, followers: &[Follower], members: &[&str]) {
        let mut expected = self.values.clone();
        expected.retain(|name, _| members.iter().any(|member| name.ends_with(member)));
        for Follower { seen, .. } in followers {
            let values = || async { seen.lock().values.clone() };
            eventually_eq("a watcher to converge", expected.clone(), values).await;
        }
    }
}

#[tokio::test]
async fn watchers_converge_and_see_no_delete_for_a_member_that_is_merely_down() {
    let pair = Pair::new().await;
    let mut churn = Churn { pair: &pair, rng: fastrand::Rng::with_seed(1), values: Values::new() };
    pair.us.apply(pair.namespace.config_map("lasting", "1")).await;
    churn.values.insert("lasting@us".into(), "1".into());
    let (relay, through_relay) = pair.us.relay();
    let (eu, us) = (member("eu", pair.eu.kubeconfig()), member("us", &through_relay));
    let fleet = pair.empty_fleet(&["cm"]);
    fleet.registry.insert(eu.clone());
    let front = Front::ready(fleet.gateway()).await;
    let listener = Listener::start(&front).await;
    let followers =
        [Config::default().page_size(3), Config::default().streaming_lists()].map(|config| {
            let client = listener.kubeconfig("/qualified").client();
            Follower::start(Api::namespaced(client, &pair.namespace), config)
        });
    churn.run().await;
    churn.converge(&followers, &["eu"]).await;

    fleet.registry.insert(us.clone());
    churn.run().await;
    churn.converge(&followers, &["eu", "us"]).await;

    // The gateway restarts while a member is down, so that it has nothing of that member.
    relay.refuse();
    churn.run().await;
    fleet.registry.stop().await;
    let fleet = pair.empty_fleet(&["cm"]);
    fleet.registry.insert(eu);
    fleet.registry.insert(us);
    let front = Front::ready(fleet.gateway()).await;
    listener.restart(&front);
    churn.run().await;
    let stats = || async { front.gateway.stats() };
    eventually("both to list again", stats, |s| s.expired >= 2 && s.unavailable >= 4).await;
    relay.pass();
    churn.run().await;
    churn.converge(&followers, &["eu", "us"]).await;
    for Follower { seen, .. } in &followers {
        let seen = seen.lock();
        assert!(seen.errors > 0 && !seen.deleted.contains("lasting@us"));
    }

    fleet.registry.remove("us");
    churn.run().await;
    churn.converge(&followers, &["eu"]).await;
}
