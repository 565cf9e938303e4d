//! Changes in the members, which the reader has to hear of.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use testkit::{Cluster, Namespace};
use tokio::time::timeout;

use super::WORK;
use crate::e2e::{
    Member,
    reader::{Objects, Reader},
};

const WRITE_INTERVAL: Duration = Duration::from_millis(500);

/// Writes to the members, and knows what the reader must come to hold.
pub(super) struct Writer<'a> {
    members: Vec<(&'a Cluster, Namespace)>,
    objects: Objects,
    deleted: BTreeSet<String>,
    writes: usize,
}

impl<'a> Writer<'a> {
    pub(super) async fn new(members: &'a [Member]) -> Self {
        let mut writer = Self {
            members: Vec::new(),
            objects: Objects::new(),
            deleted: BTreeSet::new(),
            writes: 0,
        };
        for Member { cluster, .. } in members {
            let namespace = cluster.namespace_named(WORK).await;
            cluster.apply(namespace.config_map("steady", "0")).await;
            writer.objects.insert(format!("steady@{}", cluster.name()), "0".into());
            writer.members.push((cluster, namespace));
        }
        writer
    }

    /// Writes for as long as `upheaval` takes. The reader must then come to hold what the members
    /// do, without having heard of a delete that did not happen.
    pub(super) async fn check_through(
        &mut self,
        what: &str,
        reader: &Reader,
        upheaval: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut upheaval = pin!(upheaval);
        loop {
            self.write().await;
            if let Ok(outcome) = timeout(WRITE_INTERVAL, &mut upheaval).await {
                outcome?;
                break;
            }
        }
        self.write().await;
        let heard = reader
            .until(&format!("the reader to converge after {what}"), |heard| {
                heard.objects == self.objects
            })
            .await;
        let untrue: Vec<_> = heard.deleted.difference(&self.deleted).collect();
        ensure!(untrue.is_empty(), "through {what}, the reader was told that {untrue:?} are gone");
        eprintln!("through {what} the reader converged, after {} writes in all", self.writes);
        Ok(())
    }

    /// Changes one ConfigMap, makes one, and deletes an older one. No name is used twice.
    async fn write(&mut self) {
        self.writes += 1;
        let (number, count) = (self.writes, self.members.len());
        let (cluster, namespace) = &self.members[number % count];
        let qualified = |name: &str| format!("{name}@{}", cluster.name());
        for name in ["changing", &format!("brief-{number}")] {
            cluster.apply(namespace.config_map(name, &number.to_string())).await;
            self.objects.insert(qualified(name), number.to_string());
        }
        let older = format!("brief-{}", number.saturating_sub(5 * count));
        if self.objects.remove(&qualified(&older)).is_some() {
            self.deleted.insert(qualified(&older));
            cluster.delete(&namespace.config_map(&older, "")).await;
        }
    }
}
