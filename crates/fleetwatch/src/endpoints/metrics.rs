//! The metrics, under the names that controller-runtime gives them.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType::{self, Counter, Gauge, Histogram},
    registry::Registry,
};

use crate::{
    Election, Ownership, ReconcilerStats,
    reconcile::{Metrics, Queue},
};

/// What is reported on.
#[derive(Clone, Default)]
pub(super) struct Sources {
    pub(super) queues: BTreeMap<String, Arc<Queue>>,
    /// By the name of the Lease.
    pub(super) elections: BTreeMap<String, Election>,
    pub(super) ownership: Option<Ownership>,
}

#[derive(Debug)]
struct Scrape {
    queues: Vec<(String, ReconcilerStats, Metrics)>,
    elections: Vec<(String, bool)>,
    owned_members: Option<usize>,
}

type Encode = fn(&ReconcilerStats, &Metrics, MetricEncoder<'_>) -> fmt::Result;

/// The type, name and help of each metric of a reconciler. The encoder adds `_total` to a counter's name.
#[rustfmt::skip]
const OF_EACH_QUEUE: [(MetricType, &str, &str, Encode); 14] = [
    (Counter, "controller_runtime_reconcile_errors", "Runs that failed.", |s, _, out| count(s.failures, out)),
    (Counter, "controller_runtime_terminal_reconcile_errors", "Failures that are not retried.", |_, m, out| count(m.terminal_failures, out)),
    (Counter, "controller_runtime_reconcile_panics", "Runs that panicked.", |_, m, out| count(m.panics, out)),
    (Counter, "controller_runtime_reconcile_timeouts", "Runs that passed their timeout.", |_, m, out| count(m.timeouts, out)),
    (Histogram, "controller_runtime_reconcile_time_seconds", "The time of a run.", |_, m, out| m.run_seconds.encode(out)),
    (Gauge, "controller_runtime_max_concurrent_reconciles", "The limit on runs at once.", |_, m, out| gauge(m.max_runs, out)),
    (Gauge, "controller_runtime_active_workers", "Runs in progress.", |s, _, out| gauge(s.running, out)),
    (Gauge, "workqueue_depth", "Keys that wait for their turn.", |s, _, out| gauge(s.queued, out)),
    (Counter, "workqueue_adds", "Times that a key was queued.", |_, m, out| count(m.adds, out)),
    (Counter, "workqueue_retries", "Times that a key was put back with a delay.", |s, m, out| count(s.failures - m.terminal_failures + m.requeues, out)),
    (Histogram, "workqueue_queue_duration_seconds", "The time that a key waits for its turn.", |_, m, out| m.queue_seconds.encode(out)),
    (Histogram, "workqueue_work_duration_seconds", "The time of a run.", |_, m, out| m.run_seconds.encode(out)),
    (Gauge, "workqueue_unfinished_work_seconds", "The ages of the runs in progress, in all.", |_, m, out| seconds(m.running_for.iter().sum(), out)),
    (Gauge, "workqueue_longest_running_processor_seconds", "The age of the oldest run in progress.", |_, m, out| seconds(m.running_for.iter().copied().max().unwrap_or_default(), out)),
];

impl Sources {
    pub(super) fn render(&self) -> Result<String, fmt::Error> {
        let read = |(name, queue): (&String, &Arc<Queue>)| {
            let (stats, metrics) = queue.read();
            (name.clone(), stats, metrics)
        };
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(Scrape {
            queues: self.queues.iter().map(read).collect(),
            elections: self
                .elections
                .iter()
                .map(|(name, own)| (name.clone(), own.is_leader()))
                .collect(),
            owned_members: self.ownership.as_ref().map(|own| own.owned().len()),
        }));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let mut family = out.encode_descriptor(
            "controller_runtime_reconcile",
            "Runs that have ended, by result.",
            None,
            Counter,
        )?;
        for (name, ReconcilerStats { runs, failures, .. }, Metrics { requeues, .. }) in &self.queues
        {
            for (result, runs) in [
                ("success", runs - failures - requeues),
                ("error", *failures),
                ("requeue_after", *requeues),
            ] {
                count(
                    runs,
                    family.encode_family(&[("controller", name.as_str()), ("result", result)])?,
                )?;
            }
        }
        for (kind, metric, help, encode) in OF_EACH_QUEUE {
            let mut family = out.encode_descriptor(metric, help, None, kind)?;
            for (name, stats, metrics) in &self.queues {
                let mut labels = vec![("controller", name.as_str())];
                labels.extend(metric.starts_with("workqueue").then_some(("name", name.as_str())));
                encode(stats, metrics, family.encode_family(&labels)?)?;
            }
        }
        let mut family = out.encode_descriptor(
            "leader_election_master_status",
            "1 while this replica leads.",
            None,
            Gauge,
        )?;
        for (name, is_leader) in &self.elections {
            gauge((*is_leader).into(), family.encode_family(&[("name", name.as_str())])?)?;
        }
        let Some(owned) = self.owned_members else { return Ok(()) };
        gauge(
            owned,
            out.encode_descriptor(
                "fleetwatch_owned_members",
                "Members that this replica owns.",
                None,
                Gauge,
            )?,
        )
    }
}

fn count(value: u64, mut out: MetricEncoder<'_>) -> fmt::Result {
    out.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn gauge(value: usize, mut out: MetricEncoder<'_>) -> fmt::Result {
    out.encode_gauge(&(value as u64))
}

fn seconds(time: Duration, mut out: MetricEncoder<'_>) -> fmt::Result {
    out.encode_gauge(&time.as_secs_f64())
}
