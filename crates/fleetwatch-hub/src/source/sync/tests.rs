use std::time::Duration;

use fleetwatch::{ClusterRegistry, FakeCluster, Options};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{ObjectMeta, Patch},
};
use serde_json::json;

use super::*;
use crate::{
    MemberCluster, MemberClusterSpec, SecretKeyRef, source::member_cluster::MemberClusters,
};

const MEMBERS: usize = 30;

#[tokio::test(start_paused = true)]
async fn a_change_to_one_entry_or_its_secret_is_applied_without_a_look_at_the_others() {
    let home = FakeCluster::new().with::<MemberCluster>();
    let entries = Api::<MemberCluster>::all(home.client());
    for name in (0..MEMBERS).map(|number| format!("m-{number}")) {
        let entry = MemberCluster::new(&name, MemberClusterSpec::new(SecretKeyRef::new(&name)));
        entries.create(&Default::default(), &entry).await.unwrap();
    }
    let registry = ClusterRegistry::default();
    let hub = InformerManager::new(home.member("hub"), Options::default());
    let settings = HubSettings::new("default");
    let source = registry.source("test");
    let mut sync = InventorySync::new(&hub, settings, &MemberClusters, source, Default::default());
    let mut changes = sync.changes().ready_chunks(BATCH);
    let mut pass = async || {
        sleep(Duration::from_secs(1)).await;
        let looked_at = sync.take(changes.next().now_or_never().flatten().unwrap());
        sleep(Duration::from_secs(1)).await;
        looked_at
    };
    assert_eq!((pass().await, registry.members().len()), (MEMBERS, MEMBERS));

    let label = Patch::Merge(json!({"metadata": {"labels": {"region": "eu"}}}));
    entries.patch("m-1", &Default::default(), &label).await.unwrap();
    assert_eq!((pass().await, registry.get("m-1").unwrap().labels().len()), (1, 1));

    let metadata = ObjectMeta { name: Some("m-2".into()), ..ObjectMeta::default() };
    let secret = Secret { metadata, ..Secret::default() };
    Api::default_namespaced(home.client()).create(&Default::default(), &secret).await.unwrap();
    assert_eq!(pass().await, 1);
    let health = registry.get("m-2").unwrap().health();
    assert!(health.error().unwrap().message().contains("has no key"), "{health:?}");

    entries.delete("m-3", &Default::default()).await.unwrap();
    assert_eq!((pass().await, registry.members().len()), (1, MEMBERS - 1));
}
