//! Replicas that divide members, each on a runtime and a clock of its own.
//!
//! The runtimes take turns. A replica's clock runs up to a tenth fast or slow. One that is paused
//! gets no turns, and finds on waking that its clock has jumped. One that crashes loses its runtime.
//! Each replica writes to every member that it can, all the time, from a reconciler and from a task
//! that asks no one. Each write that arrives is held against the hub's own Leases.

mod network;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetwatch::{
    Action, ClusterRegistry, Error, FakeCluster, Federation, Informer, InformerManager, Lookup,
    Member, Options, Ownership, Reconciler, Replica, Watch, Writer,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::{advance, sleep},
};

use self::network::{Fault, Writes};

const TURN: Duration = Duration::from_millis(250);
const MEMBERS: usize = 4;
const DEFAULT_SEEDS: usize = 5;

struct World {
    random: fastrand::Rng,
    hub: FakeCluster,
    members: Vec<(String, FakeCluster)>,
    processes: Vec<Process>,
    started: usize,
    writes: Arc<Mutex<Writes>>,
}

struct Process {
    ownership: Ownership,
    maps: Informer,
    _reconciler: Reconciler,
    fault: Arc<Mutex<Fault>>,
    rate: f64,
    /// For how long it has been paused, if it is.
    paused: Option<Duration>,
    leaving: Option<JoinHandle<()>>,
    runtime: Runtime,
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn settings() -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "settings", "namespace": "default"}}))
        .unwrap()
}

async fn write(writer: &Writer, member: &str) -> Result<Action, Error> {
    writer.apply(member, &settings()).await?;
    Ok(Action::requeue(Duration::from_secs(2)))
}

impl World {
    fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let members =
            Vec::from_iter((0..MEMBERS).map(|number| (format!("m{number}"), FakeCluster::new())));
        runtime().block_on(async {
            for (_, cluster) in &members {
                Api::default_namespaced(cluster.client())
                    .create(&Default::default(), &settings())
                    .await
                    .unwrap();
            }
        });
        let (random, hub) = (fastrand::Rng::with_seed(seed), FakeCluster::new());
        Self { random, hub, members, processes: Vec::new(), started: 0, writes: Arc::default() }
    }

    fn start(&mut self) {
        let (runtime, fault, name) =
            (runtime(), Arc::<Mutex<Fault>>::default(), format!("r{}", self.started));
        self.started += 1;
        let entered = runtime.enter();
        let hub = InformerManager::new(
            Member::new("hub", network::to_hub(&self.hub, &fault)),
            Options::default(),
        );
        let registry = ClusterRegistry::default();
        let ownership =
            Replica::new(&hub, "default", "simulation").name(&name).divide(&registry).unwrap();
        for (member, cluster) in &self.members {
            let connection = network::to_member(cluster, &self.hub, (&name, member), &self.writes);
            registry.insert(Member::new(member.as_str(), connection));
            let (writer, member) = (registry.writer("careless"), member.clone());
            tokio::spawn(async move {
                loop {
                    let _ = write(&writer, &member).await;
                    sleep(Duration::from_millis(1500)).await;
                }
            });
        }
        let (maps, writer) = (
            Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>()),
            registry.writer("reconciler"),
        );
        let _reconciler = Reconciler::builder(&maps).start(move |key| {
            let writer = writer.clone();
            async move {
                sleep(Duration::from_millis(fastrand::u64(..8000))).await;
                write(&writer, key.cluster()).await
            }
        });
        drop(entered);
        let rate = 0.9 + 0.2 * self.random.f64();
        self.processes.push(Process {
            ownership,
            maps,
            _reconciler,
            fault,
            rate,
            paused: None,
            leaving: None,
            runtime,
        });
    }

    fn act(&mut self) {
        let count = self.processes.len();
        if count == 0 || (count < 4 && self.random.u8(..4) == 0) {
            return self.start();
        }
        let (chosen, fault) = (self.random.usize(..count), self.random.choice(Fault::ALL).unwrap());
        let process = &mut self.processes[chosen];
        match self.random.u8(..10) {
            0 => drop(self.processes.remove(chosen)),
            1 => {
                let ownership = process.ownership.clone();
                process.leaving =
                    Some(process.runtime.spawn(async move { ownership.leave().await }));
            }
            2..5 if process.paused.is_none() => process.paused = Some(Duration::ZERO),
            5..7 => *process.fault.lock() = fault,
            7 => self.processes.iter().for_each(|own| *own.fault.lock() = fault),
            _ => self.heal(),
        }
    }

    fn heal(&mut self) {
        for process in &mut self.processes {
            *process.fault.lock() = Fault::None;
            if let Some(time) = process.paused.take() {
                process.runtime.block_on(advance(time.mul_f64(process.rate)));
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f64(TURN) as usize {
            self.processes.retain(|own| !own.leaving.as_ref().is_some_and(JoinHandle::is_finished));
            for process in &mut self.processes {
                match &mut process.paused {
                    Some(time) => *time += TURN,
                    None => {
                        process.runtime.block_on(async { sleep(TURN.mul_f64(process.rate)).await })
                    }
                }
            }
            assert_eq!(self.writes.lock().by_others, [""; 0]);
            for process in &self.processes {
                for (member, _) in &self.members {
                    let lookup = process.maps.find(member, Some("default"), "settings");
                    assert!(
                        matches!(lookup, Lookup::Found(_) | Lookup::Unknown(_)),
                        "{member} is {lookup:?}"
                    );
                }
            }
        }
    }
}

/// Returns how often a member has had a write from another replica than the one before.
fn run(seed: u64) -> usize {
    let mut world = World::new(seed);
    (0..3).for_each(|_| world.start());
    for _ in 0..16 {
        let time = Duration::from_millis(world.random.u64(..20_000));
        world.pass(time);
        world.act();
    }
    world.heal();
    world.start();
    world.pass(Duration::from_secs(45));
    world.writes.lock().written.clear();
    world.pass(Duration::from_secs(3));

    let all = BTreeSet::from_iter(world.members.iter().map(|(name, _)| name.clone()));
    let mut owned = Vec::from_iter(
        world
            .processes
            .iter()
            .flat_map(|own| own.runtime.block_on(async { own.ownership.owned() })),
    );
    owned.sort();
    assert_eq!(owned, Vec::from_iter(all.clone()), "each member has one owner");
    let writes = world.writes.lock();
    assert_eq!(writes.written, all, "each member is written to");
    writes.handovers
}

#[test]
fn only_a_members_owner_writes_to_it_and_none_stays_without_one() {
    let handovers = crate::for_few_seeds(DEFAULT_SEEDS, run);
    assert!(
        handovers.len() < DEFAULT_SEEDS || handovers.iter().sum::<usize>() > 4 * handovers.len(),
        "{handovers:?}"
    );
}
