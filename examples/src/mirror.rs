//! A controller, and its unit tests on `FakeCluster`.
//!
//! `cargo test -p fleetwatch-examples --lib`

use anyhow::Result;
use fleetwatch::{Action, InformerManager, Key, Lookup, Reconciler, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::ObjectMeta};

/// Keeps a copy in `target` of each ConfigMap that `source` has in `namespace`.
pub fn start(source: &InformerManager, target: &InformerManager, namespace: &str) -> Reconciler {
    let originals = source.informer(Watch::of::<ConfigMap>().namespace(namespace));
    let copies = Api::namespaced(target.client(), namespace);
    Reconciler::builder(&originals).start(move |key| copy(originals.get(&key), copies.clone(), key))
}

async fn copy(original: Lookup, copies: Api<ConfigMap>, key: Key) -> Result<Action> {
    match (original, copies.get_opt(key.name()).await?) {
        (Lookup::Found(original), Some(copy)) => {
            let wanted = ConfigMap { metadata: copy.metadata, ..original.decode()? };
            copies.replace(key.name(), &Default::default(), &wanted).await?;
        }
        (Lookup::Found(original), None) => {
            let metadata = ObjectMeta { name: Some(key.name().into()), ..Default::default() };
            copies
                .create(&Default::default(), &ConfigMap { metadata, ..original.decode()? })
                .await?;
        }
        (Lookup::Absent, Some(_)) => {
            copies.delete(key.name(), &Default::default()).await?;
        }
        // An original that is unknown may still exist, so its copy stays.
        _ => {}
    }
    Ok(Action::done())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fleetwatch::{FakeCluster, GroupResource, Options};

    use super::*;

    fn mirror(source: &FakeCluster, target: &FakeCluster) -> Reconciler {
        let manager = |member| InformerManager::new(member, Options::default());
        start(&manager(source.member("source")), &manager(target.member("target")), "default")
    }

    fn maps(cluster: &FakeCluster) -> Api<ConfigMap> {
        Api::default_namespaced(cluster.client())
    }

    fn settings(value: &str) -> ConfigMap {
        let metadata = ObjectMeta { name: Some("settings".into()), ..Default::default() };
        ConfigMap {
            metadata,
            data: Some([("mode".into(), value.into())].into()),
            ..Default::default()
        }
    }

    /// On paused time the clock moves only while every task is idle, so this takes no real time.
    async fn ten_minutes_later(cluster: &FakeCluster) -> Result<Option<String>> {
        tokio::time::sleep(Duration::from_mins(10)).await;
        Ok(maps(cluster).get_opt("settings").await?.and_then(|map| map.data?.remove("mode")))
    }

    #[tokio::test(start_paused = true)]
    async fn a_copy_follows_its_original_and_catches_up_after_an_outage() -> Result<()> {
        let (source, target) = (FakeCluster::new(), FakeCluster::new());
        let _mirror = mirror(&source, &target);
        maps(&source).create(&Default::default(), &settings("on")).await?;
        assert_eq!(ten_minutes_later(&target).await?.as_deref(), Some("on"));

        target.set_reachable(false);
        maps(&source).replace("settings", &Default::default(), &settings("off")).await?;
        assert_eq!(ten_minutes_later(&target).await?.as_deref(), Some("on"));
        target.set_reachable(true);
        assert_eq!(ten_minutes_later(&target).await?.as_deref(), Some("off"));

        maps(&source).delete("settings", &Default::default()).await?;
        assert_eq!(ten_minutes_later(&target).await?, None);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_copy_is_deleted_only_once_its_original_is_known_to_be_absent() -> Result<()> {
        let (source, target) = (FakeCluster::new(), FakeCluster::new());
        let mirror = mirror(&source, &target);
        maps(&target).create(&Default::default(), &settings("on")).await?;
        ten_minutes_later(&target).await?;
        source.set_reachable(false);
        ten_minutes_later(&target).await?;

        let key = Key::new("source", GroupResource::of::<ConfigMap>(), "settings");
        mirror.enqueue(key.within("default"));
        assert_eq!(ten_minutes_later(&target).await?.as_deref(), Some("on"));
        source.set_reachable(true);
        assert_eq!(ten_minutes_later(&target).await?, None);
        Ok(())
    }
}
