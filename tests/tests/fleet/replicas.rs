//! Elections, ownership and a controller's endpoints, on paused time. The seeded simulation adds
//! pauses and skewed clocks, and `examples/tests/placement.rs` real processes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetwatch::{
    Action, ClusterRegistry, DeleteCause, Endpoints, Error, Event, FakeCluster, Federation,
    GroupResource, Informer, InformerManager, Key, Lookup, Options, Ownership, Query, Reason,
    Reconciler, Replica, Wait, Watch,
};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, ResourceExt, core::Status};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

/// A hub, and members that each have the ConfigMap `settings`.
struct World {
    hub: FakeCluster,
    members: Vec<FakeCluster>,
}

struct Process {
    registry: ClusterRegistry,
    ownership: Ownership,
    maps: Informer,
}

fn settings() -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "settings", "namespace": "default"}}))
        .unwrap()
}

impl World {
    async fn new(members: usize) -> Self {
        let world = Self {
            hub: FakeCluster::new(),
            members: (0..members).map(|_| FakeCluster::new()).collect(),
        };
        for cluster in world.members.iter().chain([&world.hub]) {
            Api::default_namespaced(cluster.client())
                .create(&Default::default(), &settings())
                .await
                .unwrap();
        }
        world
    }

    fn hub(&self) -> InformerManager {
        InformerManager::new(self.hub.member("hub"), Options::default())
    }

    fn replica(&self, name: &str) -> Replica {
        Replica::new(&self.hub(), "default", "test").name(name)
    }

    fn start(&self, name: &str) -> Process {
        self.start_as(self.replica(name))
    }

    fn start_as(&self, replica: Replica) -> Process {
        let registry = ClusterRegistry::default();
        let ownership = replica.divide(&registry).unwrap();
        for (number, cluster) in self.members.iter().enumerate() {
            registry.insert(cluster.member(&format!("m{number}")));
        }
        let maps = Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>());
        Process { registry, ownership, maps }
    }

    async fn leases(&self) -> Vec<Lease> {
        Api::all(self.hub.client()).list(&Default::default()).await.unwrap().items
    }
}

impl Process {
    fn cached(&self) -> BTreeSet<String> {
        self.maps.snapshot(&Query::all()).into_iter().map(|map| map.cluster().to_owned()).collect()
    }
}

type Run = futures::future::BoxFuture<'static, Result<Action, Error>>;

/// A reconciler's function that notes the cluster of each run, which then takes `time`.
fn noting(time: Duration) -> (Arc<Mutex<Vec<String>>>, impl Fn(Key) -> Run) {
    let ended = Arc::<Mutex<Vec<String>>>::default();
    let own = Arc::clone(&ended);
    (ended, move |key| {
        let ended = Arc::clone(&own);
        sleep(time)
            .map(move |()| ended.lock().push(key.cluster().to_owned()))
            .map(|()| Ok(Action::done()))
            .boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn each_replica_caches_its_own_share_and_a_new_one_moves_only_that_much() {
    let world = World::new(120).await;
    let mut all = Vec::from(["a", "b", "c"].map(|name| world.start(name)));
    assert!(
        all[0].maps.wait_synced(Wait::settled()).await.unsynced().all(|cache| cache.is_not_owned())
    );
    sleep(MINUTE).await;
    let before = Vec::from_iter(all.iter().map(|own| own.ownership.owned()));
    assert_eq!(before.iter().map(BTreeSet::len).sum::<usize>(), 120);

    all.push(world.start("d"));
    sleep(MINUTE).await;
    let moved = all[3].ownership.owned();
    assert!((18..42).contains(&moved.len()), "{} of 120 moved", moved.len());
    assert!(all.iter().zip(&before).all(|(own, before)| own.ownership.owned() == before - &moved));
    assert!(all.iter().all(|own| own.cached() == own.ownership.owned()));
    assert_eq!(all[0].ownership.owner(moved.first().unwrap()).as_deref(), Some("d"));

    // Four replicas renew every two seconds, however many members there are.
    let writes = world.hub.writes();
    sleep(MINUTE).await;
    assert_eq!(world.hub.writes() - writes, 4 * 30);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_moves_away_reads_as_not_owned_and_never_as_deleted() {
    let world = World::new(8).await;
    let first = world.start("a");
    sleep(MINUTE).await;
    let (_, mut events) = first.maps.subscribe();
    let second = world.start("b");
    sleep(MINUTE).await;

    let gone = second.ownership.owned().pop_first().unwrap();
    assert!(
        matches!(first.maps.find(&gone, Some("default"), "settings"), Lookup::Unknown(cache) if cache.is_not_owned())
    );
    let causes = std::iter::from_fn(|| events.next().now_or_never().flatten()).filter_map(
        |event| match event {
            Event::Deleted { cause, .. } => Some(cause),
            _ => None,
        },
    );
    assert_eq!(Vec::from_iter(causes), vec![DeleteCause::Unwatched; second.cached().len()]);
    let (typed, member) =
        (first.maps.clone().typed::<ConfigMap>(), first.registry.get(&gone).unwrap());
    let errors = [
        typed.list(&Query::all()).err(),
        typed.find(&gone, Some("default"), "settings").err(),
        first.registry.writer("test").apply(&gone, &settings()).await.err(),
        member.health().error().cloned(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().reason()), [Reason::NotOwned; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_handed_over_after_its_runs_have_ended_or_been_cancelled() {
    for (run_time, drain, ends) in [(7 * SECOND, MINUTE, true), (MINUTE, 5 * SECOND, false)] {
        let world = World::new(8).await;
        let first = world.start_as(world.replica("a").drain_timeout(drain));
        sleep(MINUTE).await;
        let ((ended, run), start) = (noting(run_time), Instant::now());
        let _old = Reconciler::builder(&first.maps).start(run);
        let (second, (taken, run)) = (world.start("b"), noting(Duration::ZERO));
        let _new = Reconciler::builder(&second.maps).start(run);
        while second.ownership.owned().is_empty() {
            assert!(taken.lock().is_empty());
            sleep(SECOND / 100).await;
        }
        assert!((7 * SECOND..8 * SECOND).contains(&start.elapsed()), "{:?}", start.elapsed());
        sleep(2 * MINUTE).await;
        let moved = second.ownership.owned();
        assert_eq!(BTreeSet::from_iter(taken.lock().clone()), moved);
        assert!(moved.iter().all(|member| ended.lock().contains(member) == ends));
    }
}

#[tokio::test(start_paused = true)]
async fn a_gained_member_gets_the_triggers_that_were_dropped_while_it_was_anothers() {
    let world = World::new(6).await;
    let (stays, leaves) = (world.start("a"), world.start("b"));
    let ((ran, run), wishes) =
        (noting(Duration::ZERO), world.hub().informer(Watch::of::<ConfigMap>()));
    let missing = |_: &_| {
        (0..6).map(|n| {
            Key::new(&format!("m{n}"), GroupResource::of::<ConfigMap>(), "missing")
                .within("default")
        })
    };
    let reconciler = Reconciler::builder(&stays.maps).related(&wishes, missing).start(run);
    sleep(MINUTE).await;
    assert_eq!((ran.lock().len(), reconciler.stats().waiting), (2 * stays.cached().len(), 0));

    let start = Instant::now();
    leaves.ownership.leave().await;
    assert!(start.elapsed() < SECOND);
    sleep(MINUTE).await;
    assert_eq!((ran.lock().len(), stays.ownership.owned().len()), (12, 6));
    assert_eq!(world.leases().await.len(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_the_preferred_replica_lacks_still_gets_an_owner_and_one_that_leaves_loses_its_lease()
 {
    let world = World::new(8).await;
    let (blind, other) = (world.start("a"), world.start("b"));
    (0..8).for_each(|number| blind.registry.remove(&format!("m{number}")));
    sleep(MINUTE).await;
    assert_eq!(other.ownership.owned().len(), 8);
    other.registry.remove("m0");
    sleep(MINUTE).await;
    assert_eq!(world.leases().await.len(), 2 + 7);
}

#[tokio::test(start_paused = true)]
async fn while_the_hub_is_down_writes_stop_and_nothing_moves() {
    let world = World::new(8).await;
    let all = ["a", "b"].map(|name| world.start(name));
    sleep(MINUTE).await;
    let (before, writer) =
        (all.each_ref().map(|own| own.ownership.owned()), all[0].registry.writer("test"));
    let (member, names) = (before[0].first().unwrap(), async || {
        Vec::from_iter(world.leases().await.iter().map(Lease::name_any))
    });
    let leases = names().await;

    world.hub.set_reachable(false);
    sleep(10 * SECOND).await;
    assert_eq!(writer.apply(member, &settings()).await.unwrap_err().reason(), Reason::NotOwned);
    sleep(10 * MINUTE).await;
    assert_eq!(all.each_ref().map(Process::cached), before);
    world.hub.set_reachable(true);
    sleep(MINUTE).await;
    assert_eq!(
        (all.each_ref().map(|own| own.ownership.owned()), names().await),
        (before.clone(), leases)
    );
    writer.apply(member, &settings()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_join_says_why() {
    let world = World::new(1).await;
    world
        .hub
        .refuse_writes(Some(Status::failure("leases is forbidden", "Forbidden").with_code(403)));
    let process = world.start("a");
    assert!(!process.maps.wait_synced(Wait::settled().timeout(MINUTE)).await.is_settled());
    assert!(process.registry.problems()[0].message().contains("leases is forbidden"));

    let refusals = [
        world.replica("b").divide(&process.registry).err(),
        Replica::new(&world.hub(), "default", "Not a name").elect().err(),
        Replica::new(&process.registry.get("m0").unwrap(), "default", "test")
            .divide(&process.registry)
            .err(),
    ];
    assert_eq!(
        refusals.map(|error| error.unwrap().reason()),
        [Reason::Conflict, Reason::InvalidInput, Reason::InvalidInput]
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_keeps_its_caches_warm_and_reconciles_once_it_wins() {
    let world = World::new(1).await;
    let leader = world.replica("a").elect().unwrap();
    sleep(SECOND).await;
    let (standby, (ran, run)) = (world.replica("b").elect().unwrap(), noting(Duration::ZERO));
    let maps = InformerManager::new(world.members[0].member("m0"), Options::default())
        .informer(Watch::of::<ConfigMap>());
    let _reconciler = Reconciler::builder(&maps).leader(&standby).start(run);
    sleep(MINUTE).await;
    assert!(
        leader.is_leader()
            && !standby.is_leader()
            && maps.report().is_synced()
            && ran.lock().is_empty()
    );

    leader.resign().await;
    assert_eq!(leader.lead(async || ()).await, None);
    sleep(3 * SECOND).await;
    assert_eq!(*ran.lock(), ["m0"]);
    assert_eq!(standby.lead(async || 7).await, Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_loses_the_hub_cancels_its_runs_and_repeats_them_when_it_is_back() {
    let world = World::new(1).await;
    let (leader, (ended, run)) = (world.replica("a").elect().unwrap(), noting(20 * SECOND));
    let maps = InformerManager::new(world.members[0].member("m0"), Options::default())
        .informer(Watch::of::<ConfigMap>());
    let reconciler = Reconciler::builder(&maps).leader(&leader).start(run);
    sleep(SECOND).await;
    world.hub.set_reachable(false);
    sleep(9 * SECOND).await;
    assert_eq!((leader.is_leader(), reconciler.stats().running), (false, 0));
    world.hub.set_reachable(true);
    sleep(MINUTE).await;
    assert_eq!(*ended.lock(), ["m0"]);
}

#[tokio::test(start_paused = true)]
async fn the_endpoints_count_runs_under_controller_runtimes_names_and_answer_probes() {
    let world = World::new(5).await;
    let (process, election) = (world.start("a"), world.replica("a").elect().unwrap());
    let run = async |key: Key| match key.cluster() {
        "m0" => Err("terminal"),
        "m1" => Ok(Action::requeue(100 * MINUTE)),
        "m2" => std::future::pending().await,
        _ => Ok(Action::done()),
    };
    let reconciler = Reconciler::builder(&process.maps).timeout(MINUTE).start_with(run, |_| true);
    let endpoints = Endpoints::default()
        .reconciler("a\"b", &reconciler)
        .election(&election)
        .ownership(&process.ownership);
    let endpoints = endpoints.ready_after(&process.maps);
    let get = async |path| {
        endpoints.clone().oneshot(http::Request::get(path).body(()).unwrap()).await.unwrap()
    };
    assert_eq!(get("/readyz").await.status(), 503);

    sleep(90 * SECOND).await;
    let metrics = get("/metrics").await.into_body();
    for line in [
        r#"controller_runtime_reconcile_total{controller="a\"b",result="success"} 2"#,
        r#"controller_runtime_reconcile_total{controller="a\"b",result="error"} 2"#,
        r#"controller_runtime_reconcile_total{controller="a\"b",result="requeue_after"} 1"#,
        r#"controller_runtime_terminal_reconcile_errors_total{controller="a\"b"} 1"#,
        r#"controller_runtime_reconcile_timeouts_total{controller="a\"b"} 1"#,
        r#"controller_runtime_reconcile_time_seconds_count{controller="a\"b"} 5"#,
        r#"controller_runtime_active_workers{controller="a\"b"} 1"#,
        r#"workqueue_retries_total{controller="a\"b",name="a\"b"} 2"#,
        r#"leader_election_master_status{name="test"} 1"#,
        "fleetwatch_owned_members 5",
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in\n{metrics}");
    }
    assert_eq!([get("/readyz").await.status(), get("/healthz").await.status()], [200, 200]);
    drop(reconciler);
    sleep(SECOND).await;
    assert_eq!(get("/healthz").await.status(), 503);
}
