//! Seeded pods, nodes and custom resources that look like those of a busy cluster.
//!
//! A pod is running, and takes about 12 KB as JSON, or 7 KB without its `managedFields`. The same
//! seed and settings always give the same objects; another seed gives other workloads too.
//!
//! ```
//! use testkit::corpus::{self, Corpus};
//!
//! let pods = Corpus::new(7).workloads(10).pods(100);
//! let list = corpus::page(&pods, 5_000_000_000, None);
//! let event = pods[0].next_version(5_000_000_001).event("MODIFIED");
//! assert!(list.len() > 100 * 4_000 && event.contains(pods[0].name()));
//! ```

mod custom;
mod item;
mod managed_fields;
mod node;
mod pod;
mod stencil;
mod template;
mod words;

use std::{collections::HashSet, fs, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Deserialize;
use serde_json::Value;

use self::pod::Controller;
pub use self::{
    custom::definition,
    item::{Item, page},
};

const PODS_PER_NODE: usize = 20;
const WORKLOADS_PER_NAMESPACE: usize = 8;

/// Settings for generated objects.
#[derive(Clone, Debug)]
pub struct Corpus {
    seed: u64,
    workloads: usize,
    templates: Vec<Value>,
}

/// What the replicas of one workload have in common, beside their contents.
struct Workload {
    namespace: String,
    name: String,
    replicas: usize,
    random: Rng,
}

impl Corpus {
    /// A corpus of 1,200 invented workloads. A few have hundreds of replicas, most have a handful.
    pub fn new(seed: u64) -> Self {
        Self { seed, workloads: 1200, templates: Vec::new() }
    }

    /// Sets the number of workloads. There are never more workloads than objects.
    #[must_use]
    pub fn workloads(self, workloads: usize) -> Self {
        Self { workloads: workloads.max(1), ..self }
    }

    /// Makes every object a workload of its own: the worst case for a dictionary, and several
    /// times slower to generate.
    #[must_use]
    pub fn unique(self) -> Self {
        self.workloads(usize::MAX)
    }

    /// Has the workloads take their pod templates from a file, in turn, instead of inventing them.
    ///
    /// Each line is a `PodTemplateSpec` in JSON, or an object that has one as its `template`.
    pub fn templates(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = fs::read_to_string(path).with_context(|| format!("{}", path.display()))?;
        let templates = (text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()))
            .map(|(line, number)| {
                parse_template(line).with_context(|| format!("{}, line {number}", path.display()))
            })
            .collect::<Result<Vec<_>>>()?;
        ensure!(!templates.is_empty(), "{} has no pod template", path.display());
        Ok(Self { templates, ..self })
    }

    /// Running pods, in the order of a list. They are placed on [`nodes`](Self::nodes), 20 to each
    /// on average.
    pub fn pods(&self, count: usize) -> Vec<Item> {
        let mut templates = self.templates.iter().cycle();
        let mut pods = Vec::with_capacity(count);
        for Workload { namespace, name, replicas, mut random } in self.plan(count) {
            let template = (templates.next().cloned())
                .unwrap_or_else(|| template::invent(&mut random, &namespace, &name));
            let controller = Controller::new(&mut random, &name);
            let stencil = Arc::new(pod::stencil(&mut random, &namespace, &controller, template));
            for name in controller.pod_names(&mut random, replicas) {
                let node = random.usize(..count.div_ceil(PODS_PER_NODE));
                pods.push(Item::new(&stencil, name, node::address(self.seed, node), &mut random));
            }
        }
        in_list_order(pods)
    }

    /// Ready nodes from a few pools, in the order of a list.
    pub fn nodes(&self, count: usize) -> Vec<Item> {
        let mut random = Rng::with_seed(self.seed);
        let cluster = node::Cluster::new(&mut random);
        let nodes = (0..count).map(|index| {
            let (stencil, address) =
                (cluster.stencil(&mut random), node::address(self.seed, index));
            Item::new(&Arc::new(stencil), words::node_name(address), address, &mut random)
        });
        in_list_order(nodes.collect())
    }

    /// Objects of the custom resource that [`definition`] defines, in the order of a list.
    pub fn custom_resources(&self, count: usize) -> Vec<Item> {
        let mut items = Vec::with_capacity(count);
        for Workload { namespace, name, replicas, mut random } in self.plan(count) {
            let stencil = Arc::new(custom::stencil(&mut random, &namespace, &name));
            for name in words::suffixed(&mut random, &name, replicas) {
                items.push(Item::new(&stencil, name, random.u32(..).into(), &mut random));
            }
        }
        in_list_order(items)
    }

    /// Shares `count` objects among the workloads: one each, and the rest by Zipf's law.
    fn plan(&self, count: usize) -> Vec<Workload> {
        let mut random = Rng::with_seed(self.seed);
        let workloads = self.workloads.min(count);
        let namespaces: Vec<String> = (0..workloads.div_ceil(WORKLOADS_PER_NAMESPACE))
            .map(|_| format!("{}-{}", words::coined(&mut random), words::word(&mut random)))
            .collect();
        let weight = |rank: usize| 1.0 / (rank + 8) as f64;
        let mut weight_left: f64 = (0..workloads).map(weight).sum();
        let (mut spare, mut names) = (count - workloads, HashSet::new());
        let plan = (0..workloads).map(|rank| {
            let share = (spare as f64 * weight(rank) / weight_left).round() as usize;
            let extra = if rank + 1 == workloads { spare } else { share.min(spare) };
            (spare, weight_left) = (spare - extra, weight_left - weight(rank));
            let name = loop {
                let name = format!("{}-{}", words::coined(&mut random), words::word(&mut random));
                if names.insert(name.clone()) {
                    break name;
                }
            };
            let namespace = namespaces[random.usize(..namespaces.len())].clone();
            Workload { namespace, name, replicas: 1 + extra, random: random.fork() }
        });
        plan.collect()
    }
}

fn parse_template(line: &str) -> Result<Value> {
    let line: Value = serde_json::from_str(line)?;
    ensure!(!line.to_string().contains(stencil::MARK), "the character U+E000 is reserved");
    let template = PodTemplateSpec::deserialize(line.get("template").unwrap_or(&line))?;
    let has_containers = template.spec.as_ref().is_some_and(|spec| !spec.containers.is_empty());
    ensure!(has_containers, "the template has no spec.containers");
    Ok(serde_json::to_value(template)?)
}

/// A server lists by storage key, in which the slash sorts after a dash.
fn in_list_order(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_cached_key(|item| format!("{}/{}", item.namespace().unwrap_or(""), item.name()));
    items
}
