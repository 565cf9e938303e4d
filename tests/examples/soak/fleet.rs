//! Two servers, members that reach them through relays, and what is done to them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use fleetwatch::{ClusterRegistry, Federation, Informer, Object, Options, Query, Watch};
use fleetwatch_tests::{Mirror, member};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testkit::{ControlPlane, Relay, eventually_eq};
use tokio_util::task::AbortOnDropHandle;

const MEMBERS: usize = 6;
const NAMES: usize = 200;
const NAMESPACE: &str = "default";

/// Slow enough to lag whenever a member joins, so that its queue merges.
const SUBSCRIBER_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Fleet {
    random: fastrand::Rng,
    /// One serves streaming lists straight from etcd, and the other pages from its watch cache.
    planes: [ControlPlane; 2],
    /// One for each member, of which the even ones reach the first plane.
    relays: Vec<Relay>,
    registry: ClusterRegistry,
    maps: Informer,
    subscriber: Arc<Mutex<Subscriber>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Subscriber {
    mirror: Mirror,
    events: u64,
    fault: Option<String>,
}

/// The member, name, UID and version.
type Identity = [String; 4];

impl Fleet {
    pub(super) async fn start(seed: u64) -> Self {
        let first = ControlPlane::builder().without_watch_cache().start().await;
        let second = ControlPlane::builder().etcd(first.etcd()).start().await;
        let planes = [first, second];
        let registry = ClusterRegistry::new(Options::default().max_queued_events(64).page_size(50));
        let watch = Watch::of::<ConfigMap>().namespace(NAMESPACE);
        let maps = Federation::new(registry.clone()).informer(watch);

        let subscriber = Arc::<Mutex<Subscriber>>::default();
        let (own, mut events) = (Arc::clone(&subscriber), maps.events());
        let task = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                tokio::time::sleep(SUBSCRIBER_PAUSE).await;
                let Subscriber { mirror, events, fault } = &mut *own.lock();
                *events += 1;
                *fault = fault.take().or(mirror.apply(&event).err());
            }
        });
        let mut fleet = Self {
            random: fastrand::Rng::with_seed(seed),
            relays: (0..MEMBERS).map(|n| Relay::start(planes[n % 2].address())).collect(),
            _task: AbortOnDropHandle::new(task),
            planes,
            registry,
            maps,
            subscriber,
        };
        for (plane, name) in (0..2).flat_map(|plane| (0..NAMES).map(move |name| (plane, name))) {
            let map = fleet.config_map(name);
            fleet.planes[plane].apply(map).await;
        }
        (0..MEMBERS).for_each(|number| fleet.join(number));
        fleet
    }

    pub(super) fn events(&self) -> u64 {
        self.subscriber.lock().events
    }

    /// Creates, updates or deletes one object.
    pub(super) async fn write(&mut self) {
        let name = self.random.usize(..NAMES);
        let (map, plane) = (self.config_map(name), &self.planes[self.random.usize(..2)]);
        if self.random.u8(..8) == 0 && plane.fetch(&map).await.is_some() {
            plane.delete(&map).await;
        } else {
            plane.apply(map).await;
        }
    }

    /// Starts or ends one fault of one member.
    pub(super) async fn disturb(&mut self) {
        let number = self.random.usize(..MEMBERS);
        let relay = &self.relays[number];
        match self.random.u8(..10) {
            0 => relay.refuse(),
            1 => relay.reset(),
            2 => relay.swallow(),
            3 => relay.swallow_open(),
            4 => relay.trickle(20_000),
            5 => relay.pass(),
            6 => drop(self.planes[0].etcd().compact().await),
            7 => self.registry.remove(&name_of(number)),
            8 => {
                self.registry.remove(&name_of(number));
                self.join(number);
            }
            _ => {
                self.relays[number] = Relay::start(self.planes[number % 2].address());
                self.join(number);
            }
        }
    }

    pub(super) async fn restart_a_server(&mut self) {
        self.planes[self.random.usize(..2)].restart().await;
    }

    /// Ends every fault, and waits until the caches and the subscriber equal the servers.
    /// Returns how many objects that is.
    pub(super) async fn heal(&self) -> Result<usize> {
        let mut expected = BTreeSet::new();
        for (number, relay) in self.relays.iter().enumerate() {
            relay.pass();
            self.join(number);
            let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps");
            let list = serde_json::from_value::<kube::core::ObjectList<ConfigMap>>(
                self.planes[number % 2].get(&path).await,
            )?;
            expected.extend(list.into_iter().map(|ConfigMap { metadata: m, .. }| {
                [Some(name_of(number)), m.name, m.uid, m.resource_version]
                    .map(Option::unwrap_or_default)
            }));
        }
        let problems = async || {
            let snapshot = self.maps.snapshot(&Query::all());
            let cached = identities(snapshot.objects().iter());
            let folded = identities(self.subscriber.lock().mirror.objects().values());
            let differences = |what, actual: &BTreeSet<Identity>| {
                actual.symmetric_difference(&expected).next().map(|one| format!("{what}: {one:?}"))
            };
            let unsynced = (!snapshot.report().is_synced()).then(|| snapshot.report().to_string());
            unsynced.or(differences("cache", &cached)).or(differences("subscriber", &folded))
        };
        eventually_eq("the fleet to converge", None, problems).await;
        match &self.subscriber.lock().fault {
            Some(fault) => bail!("events came out of order: {fault}"),
            None => Ok(expected.len()),
        }
    }

    fn join(&self, number: usize) {
        let kubeconfig = self.planes[number % 2].kubeconfig().via(self.relays[number].address());
        self.registry.insert(member(&name_of(number), &kubeconfig));
    }

    fn config_map(&mut self, name: usize) -> Value {
        let lines = (0..20).map(|line| format!("setting-{line} = {}\n", self.random.u32(..)));
        json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": NAMESPACE, "name": format!("map-{name}")},
            "data": {"settings": String::from_iter(lines)},
        })
    }
}

fn name_of(member: usize) -> String {
    format!("member-{member}")
}

fn identities<'a>(objects: impl Iterator<Item = &'a Object>) -> BTreeSet<Identity> {
    objects
        .map(|o| [o.cluster(), o.name(), o.uid(), o.resource_version()].map(String::from))
        .collect()
}
