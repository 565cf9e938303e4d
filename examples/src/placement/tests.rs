//! The controller on three replicas and four members, all in memory and on paused time.

use std::time::Duration;

use fleetwatch::{FakeCluster, Options, Ownership, Replica};
use k8s_openapi::api::events::v1::Event;
use kube::{Api, api::Patch, core::Status};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;

const MEMBERS: [(&str, &str); 4] = [("eu-1", "eu"), ("eu-2", "eu"), ("eu-3", "eu"), ("us-1", "us")];

struct Fleet {
    hub: FakeCluster,
    members: [FakeCluster; 4],
    replicas: Vec<(ClusterRegistry, Ownership, Propagator)>,
}

impl Fleet {
    async fn start() -> Self {
        let hub = FakeCluster::new().with::<Placement>();
        let mut fleet = Self { hub, members: Default::default(), replicas: Vec::new() };
        ["a", "b", "c"].into_iter().for_each(|name| fleet.add_replica(name));
        fleet.place("web").await;
        settle().await;
        fleet
    }

    fn add_replica(&mut self, name: &str) {
        let hub = InformerManager::new(self.hub.member("hub"), Options::default());
        let registry = ClusterRegistry::default();
        let replica = Replica::new(&hub, "default", "placement").name(name);
        let ownership = replica.divide(&registry).unwrap();
        for ((name, region), cluster) in MEMBERS.iter().zip(&self.members) {
            registry.insert(cluster.member(name).labels([("region", *region)]));
        }
        let propagator = start(&hub, &registry).unwrap();
        self.replicas.push((registry, ownership, propagator));
    }

    fn placements(&self) -> Api<Placement> {
        Api::default_namespaced(self.hub.client())
    }

    fn copies(&self, member: usize) -> Api<Deployment> {
        Api::default_namespaced(self.members[member].client())
    }

    async fn place(&self, name: &str) {
        let spec =
            PlacementSpec { clusters: "region=eu".into(), image: "web:1".into(), replicas: 2 };
        self.placements().create(&Default::default(), &Placement::new(name, spec)).await.unwrap();
    }

    async fn edit(&self, name: &str, spec: Value) {
        let patch = Patch::Merge(json!({"spec": spec}));
        self.placements().patch(name, &Default::default(), &patch).await.unwrap();
    }

    /// The `replicas` of the copy in each member.
    async fn sizes(&self, name: &str) -> [Option<i32>; 4] {
        let mut sizes = [None; 4];
        for (member, size) in sizes.iter_mut().enumerate() {
            let copy = self.copies(member).get_opt(name).await.unwrap();
            *size = copy.and_then(|copy| copy.spec?.replicas);
        }
        sizes
    }

    async fn status(&self) -> PlacementStatus {
        self.placements().get("web").await.unwrap().status.unwrap()
    }

    async fn reasons(&self) -> String {
        let members = self.status().await.members.into_iter();
        Vec::from_iter(members.map(|own| format!("{}={}", own.name, own.reason))).join(" ")
    }

    async fn delete(&self) {
        self.placements().delete("web", &Default::default()).await.unwrap();
    }

    async fn exists(&self) -> bool {
        self.placements().get_opt("web").await.unwrap().is_some()
    }
}

/// On paused time the clock moves only while every task is idle, so this takes no real time.
async fn settle() {
    sleep(Duration::from_mins(2)).await;
}

#[tokio::test(start_paused = true)]
async fn a_placement_reaches_its_members_and_gathers_their_status() {
    let fleet = Fleet::start().await;
    assert_eq!(fleet.sizes("web").await, [Some(2), Some(2), Some(2), None]);
    assert_eq!(fleet.reasons().await, "eu-1=Applied eu-2=Applied eu-3=Applied");

    let ready = Patch::Merge(json!({"status": {"readyReplicas": 2}}));
    for member in [0, 2] {
        fleet.copies(member).patch_status("web", &Default::default(), &ready).await.unwrap();
    }
    settle().await;
    assert_eq!(fleet.status().await.total.ready_replicas, 4);
    assert_eq!(fleet.members.each_ref().map(FakeCluster::writes), [1, 1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn drift_is_repaired_and_recorded_in_that_member() {
    let fleet = Fleet::start().await;
    let scaled = Patch::Merge(json!({"spec": {"replicas": 9}}));
    fleet.copies(0).patch("web", &Default::default(), &scaled).await.unwrap();
    fleet.copies(1).delete("web", &Default::default()).await.unwrap();
    settle().await;
    assert_eq!(fleet.sizes("web").await, [Some(2), Some(2), Some(2), None]);
    let events = Api::<Event>::all(fleet.members[0].client()).list(&Default::default()).await;
    assert_eq!(events.unwrap().items[0].reason.as_deref(), Some("Updating"));
}

#[tokio::test(start_paused = true)]
async fn copies_follow_the_selector_and_the_members_labels() {
    let fleet = Fleet::start().await;
    fleet.edit("web", json!({"clusters": "region=us"})).await;
    settle().await;
    assert_eq!(fleet.sizes("web").await, [None, None, None, Some(2)]);

    for (registry, ..) in &fleet.replicas {
        registry.insert(fleet.members[0].member("eu-1").labels([("region", "us")]));
    }
    settle().await;
    assert_eq!(fleet.reasons().await, "eu-1=Applied us-1=Applied");
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_cannot_be_read_changes_no_member() {
    let fleet = Fleet::start().await;
    fleet.edit("web", json!({"clusters": "region in (", "replicas": 5})).await;
    settle().await;
    assert_eq!(fleet.sizes("web").await, [Some(2), Some(2), Some(2), None]);
    let events = Api::<Event>::all(fleet.hub.client()).list(&Default::default()).await;
    assert_eq!(events.unwrap().items[0].reason.as_deref(), Some("InvalidSpec"));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_hangs_delays_no_other() {
    let mut fleet = Fleet::start().await;
    fleet.replicas.truncate(1);
    let names = Vec::from_iter((0..40).map(|number| format!("app-{number}")));
    for name in &names {
        fleet.place(name).await;
    }
    settle().await;

    fleet.members[0].hang_writes(true);
    for name in &names {
        fleet.edit(name, json!({"replicas": 3})).await;
    }
    sleep(Duration::from_millis(100)).await;
    for name in &names {
        assert_eq!(fleet.sizes(name).await, [Some(2), Some(3), Some(3), None]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_member_shows_why_it_fails_and_recovers_by_itself() {
    let fleet = Fleet::start().await;
    fleet.members[0].refuse_writes(Some(Status::failure("no", "Forbidden").with_code(403)));
    fleet.members[1].hang_writes(true);
    fleet.members[2].set_reachable(false);
    fleet.edit("web", json!({"replicas": 3})).await;
    settle().await;
    assert_eq!(fleet.reasons().await, "eu-1=Forbidden eu-2=TimedOut eu-3=Unreachable");

    fleet.members[0].refuse_writes(None);
    fleet.members[1].hang_writes(false);
    fleet.members[2].set_reachable(true);
    settle().await;
    assert_eq!(fleet.sizes("web").await, [Some(3), Some(3), Some(3), None]);
    assert!(fleet.status().await.members.iter().all(|own| own.observed_generation == Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_a_member_that_is_down_even_if_every_replica_is_replaced() {
    let mut fleet = Fleet::start().await;
    fleet.members[1].set_reachable(false);
    fleet.delete().await;
    settle().await;
    assert_eq!(fleet.reasons().await, "eu-2=Unreachable");

    fleet.replicas.clear();
    fleet.add_replica("d");
    settle().await;
    assert!(fleet.exists().await);
    fleet.members[1].set_reachable(true);
    settle().await;
    assert_eq!((fleet.exists().await, fleet.sizes("web").await), (false, [None; 4]));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_left_keeps_its_copy_and_holds_up_nothing() {
    let fleet = Fleet::start().await;
    fleet.replicas.iter().for_each(|(registry, ..)| registry.remove("eu-1"));
    fleet.delete().await;
    settle().await;
    assert_eq!(
        (fleet.exists().await, fleet.sizes("web").await),
        (false, [Some(2), None, None, None])
    );
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_missing_while_the_inventory_cannot_be_read_holds_up_the_deletion() {
    let fleet = Fleet::start().await;
    for (registry, ..) in &fleet.replicas {
        registry.source("inventory").set_problems(vec![Error::new(Reason::Forbidden, "no")]);
        registry.remove("eu-1");
    }
    fleet.delete().await;
    settle().await;
    assert_eq!(fleet.reasons().await, "eu-1=Applied");
}

#[tokio::test(start_paused = true)]
async fn no_member_is_written_to_before_the_hub_has_stored_its_entry() {
    let mut fleet = Fleet::start().await;
    fleet.replicas.clear();
    let (hub, registry) = (
        InformerManager::new(fleet.hub.member("hub"), Options::default()),
        ClusterRegistry::default(),
    );
    registry.insert(fleet.members[3].member("us-1").labels([("region", "eu")]));
    fleet.hub.hang_writes(true);
    let _propagator = start(&hub, &registry).unwrap();
    settle().await;
    assert_eq!(fleet.members[3].writes(), 0);
    fleet.hub.hang_writes(false);
    settle().await;
    assert_eq!(fleet.sizes("web").await[3], Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_is_no_copy_is_neither_overwritten_nor_deleted() {
    let fleet = Fleet::start().await;
    let other = serde_json::from_value(json!({"metadata": {"name": "web"}})).unwrap();
    fleet.copies(3).create(&Default::default(), &other).await.unwrap();
    fleet.edit("web", json!({"clusters": "region=us"})).await;
    settle().await;
    assert_eq!(fleet.reasons().await, "us-1=Conflict");
    fleet.delete().await;
    settle().await;
    assert_eq!((fleet.exists().await, fleet.members[3].writes()), (false, 0));
}
