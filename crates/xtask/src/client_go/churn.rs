//! Random writes to the members, and a record of what they should leave.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use testkit::Cluster;

use super::{NAMESPACE, informers::Objects};

const WRITES_PER_ROUND: usize = 15;

pub(super) struct Churn {
    random: fastrand::Rng,
    step: usize,
    /// By member, and then by plain name. No name is used twice in one member.
    objects: BTreeMap<String, Objects>,
    /// The qualified names that informers may rightly delete.
    pub(super) gone: BTreeSet<String>,
}

impl Churn {
    pub(super) fn new() -> Self {
        let random = fastrand::Rng::with_seed(1);
        Self { random, step: 0, objects: BTreeMap::new(), gone: BTreeSet::new() }
    }

    /// Creates, updates and deletes in each of `members`. They share the names that they create.
    pub(super) async fn round(&mut self, members: &[&Cluster]) {
        for _ in 0..WRITES_PER_ROUND {
            self.step += 1;
            for member in members {
                self.write(member).await;
            }
        }
    }

    pub(super) fn expected(&self, members: &[&Cluster]) -> Objects {
        let objects = members.iter().filter_map(|member| self.objects.get_key_value(member.name()));
        let qualified = objects.flat_map(|(member, objects)| {
            objects.iter().map(move |(name, step)| (format!("{name}@{member}"), step.clone()))
        });
        qualified.collect()
    }

    async fn write(&mut self, member: &Cluster) {
        let (objects, step) = (self.objects.entry(member.name().into()).or_default(), self.step);
        let action = self.random.u8(..4);
        let existing = self.random.choice(objects.keys()).filter(|_| action < 2).cloned();
        let deletes = existing.is_some() && action == 0;
        let name = existing.unwrap_or_else(|| format!("map-{step}"));
        let metadata = ObjectMeta {
            namespace: Some(NAMESPACE.into()),
            name: Some(name.clone()),
            labels: Some([("step".into(), step.to_string())].into()),
            ..ObjectMeta::default()
        };
        let written = member.apply(ConfigMap { metadata, ..ConfigMap::default() }).await;
        if deletes {
            objects.remove(&name);
            self.gone.insert(format!("{name}@{}", member.name()));
            member.delete(&written).await;
        } else {
            objects.insert(name, step.to_string());
        }
    }
}
