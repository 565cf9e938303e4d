use std::time::Duration;

use fleetwatch::{FakeCluster, Options};
use fleetwatch_hub::{
    Inventory, MemberCluster, MemberClusterSpec, ResourceRule, SecretKeyRef, WatchTarget,
    WatchTargetSpec,
};
use kube::Api;
use tokio::time::sleep;

use super::*;

const PAUSE: Duration = Duration::from_millis(100);

/// More than tokio lets one task find ready before it has to yield.
const MEMBERS: usize = 140;

/// Runs passes until just `expected` members' updates say `Synced`.
async fn settle(controller: &mut Controller, expected: usize) -> Updates {
    let is_synced = |update: &&Arc<Update>| match &***update {
        Update::Member { object, .. } => {
            object.status.as_ref().unwrap().conditions[1].status == "True"
        }
        Update::Target(_) => false,
    };
    let passes = async {
        loop {
            controller.pass();
            let updates = controller.updates().borrow().clone();
            if updates.iter().filter(is_synced).count() == expected {
                return updates;
            }
            sleep(PAUSE).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), passes).await.expect("the members settle")
}

/// No writer runs, so every update stays on offer.
#[tokio::test(start_paused = true)]
async fn a_pass_reviews_every_member_that_has_changed_and_no_other() {
    let home = FakeCluster::new().with::<MemberCluster>().with::<WatchTarget>();
    let target = WatchTarget::new("all", WatchTargetSpec::new([ResourceRule::new("*", "pods")]));
    Api::all(home.client()).create(&Default::default(), &target).await.unwrap();
    let (registry, mut clusters) = (ClusterRegistry::default(), Vec::new());
    for number in 0..MEMBERS {
        let (name, cluster) = (format!("m-{number:04}"), FakeCluster::new());
        let entry = MemberCluster::new(&name, MemberClusterSpec::new(SecretKeyRef::new("none")));
        Api::all(home.client()).create(&Default::default(), &entry).await.unwrap();
        // No kubeconfig leads to a fake, so this takes the place of the source's own member.
        registry.insert(cluster.member(&name).origin(format!("MemberCluster {name}")));
        clusters.push(cluster);
    }
    let hub = Hub::new(home.connection(), Options::default());
    let feed = hub.feed(Inventory::MemberCluster, &registry);
    let mut controller = Controller::new(&hub, &registry, Some(feed), Policy::default());
    settle(&mut controller, MEMBERS).await;
    // Each member reads discovery a few times after it has begun to watch the CRDs.
    sleep(Duration::from_secs(10)).await;
    let before = settle(&mut controller, MEMBERS).await;

    clusters[0].set_reachable(false);
    sleep(PAUSE * 10).await;
    assert_eq!(controller.pass(), 1);
    let after = settle(&mut controller, MEMBERS - 1).await;
    let kept = before.iter().zip(&*after).filter(|(then, now)| Arc::ptr_eq(then, now));
    assert_eq!(kept.count(), MEMBERS - 1);

    for (manager, cluster) in registry.members().iter().zip(&clusters) {
        let member = cluster.member(manager.name()).origin(manager.origin());
        registry.insert(member.labels([("moved", "yes")]));
    }
    assert_eq!(controller.pass(), MEMBERS);
    for manager in registry.members() {
        assert!(
            controller.planner.member(manager.name()).unwrap().info.labels.contains_key("moved")
        );
    }

    // A target for one member concerns no other.
    let mut spec = WatchTargetSpec::new([ResourceRule::new("", "configmaps")]);
    let one = [("fleetwatch.dev/cluster".to_owned(), "m-0007".to_owned())];
    spec.cluster_selector.get_or_insert_default().match_labels = Some(one.into());
    let target = WatchTarget::new("one", spec);
    Api::all(home.client()).create(&Default::default(), &target).await.unwrap();
    sleep(PAUSE).await;
    assert_eq!(controller.pass(), 1);
    assert_eq!(controller.informer.report().caches().len(), MEMBERS + 1);
}
