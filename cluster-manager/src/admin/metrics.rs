//! Prometheus metrics. Each scrape reads the fleet afresh, so no series outlives its member.

use std::{fmt, fs};

use anyhow::Result;
use fleetwatch::CacheState;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType::{self, Counter, Gauge},
    registry::Registry,
};

use super::{
    Monitored,
    status::{Resource, Status},
};
use crate::{line_queue::LineQueue, terminal::STDERR};

const STATES: [(CacheState, &str); 4] = [
    (CacheState::Syncing, "Syncing"),
    (CacheState::Synced, "Synced"),
    (CacheState::Stale, "Stale"),
    (CacheState::Unavailable, "Unavailable"),
];

/// A metric's type, name and help. The encoder adds `_total` to a counter's name.
type Family = (MetricType, &'static str, &'static str);
type Labels<'a> = Vec<(&'a str, &'a str)>;
type Reading = fn(&Resource) -> u64;

#[rustfmt::skip]
const OF_EACH_CACHE: [(Family, Reading); 7] = [
    ((Gauge, "fleetwatch_cache_objects", "Objects held."), |r| r.objects),
    ((Gauge, "fleetwatch_cache_packed_bytes", "Memory that the objects take."), |r| r.packed_bytes),
    ((Gauge, "fleetwatch_cache_skipped_objects", "Objects left out for being past a limit."), |r| r.skipped),
    ((Gauge, "fleetwatch_cache_stale_seconds", "Time since contact was lost, or 0."), stale_seconds),
    ((Counter, "fleetwatch_cache_events", "Adds, updates and deletes."), |r| r.events),
    ((Counter, "fleetwatch_cache_relists", "Lists after the first."), |r| r.relists),
    ((Counter, "fleetwatch_cache_errors", "Attempts that failed."), |r| r.errors),
];

#[derive(Debug)]
struct Scrape {
    status: Status,
    members: usize,
    delivery: fleetwatch::Stats,
    gateway: fleetwatch_gateway::GatewayStats,
    lost_audit_lines: u64,
}

pub(super) fn render(monitored: &Monitored) -> Result<String> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape {
        status: Status::of(monitored),
        members: monitored.registry.members().len(),
        delivery: monitored.registry.stats(),
        gateway: monitored.gateway.stats(),
        lost_audit_lines: monitored.audit_log.as_ref().map_or(0, LineQueue::lost),
    }));
    monitored.latency.register(&mut registry);
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.process(&mut encoder)?;
        self.members(&mut encoder)?;
        self.shards(&mut encoder)?;
        self.caches(&mut encoder)
    }
}

impl Scrape {
    fn process(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let Self { status, members, delivery, gateway, lost_audit_lines } = self;
        #[rustfmt::skip]
        let plain = [
            ((Gauge, "fleetwatch_ready", "1 once the first sync has settled, until a stop."), status.ready.into()),
            ((Gauge, "fleetwatch_members", "Members of the fleet."), *members as u64),
            ((Gauge, "fleetwatch_problems", "Faults in the list of members."), status.problems.len() as u64),
            ((Gauge, "fleetwatch_queued_events", "Events in subscribers' queues."), delivery.queued_events as u64),
            ((Counter, "fleetwatch_merged_events", "Events merged because a subscriber lagged."), delivery.merged_events),
            ((Counter, "fleetwatch_protobuf_fallbacks", "Times that a resource of a member fell back to JSON."), delivery.protobuf_fallbacks),
            ((Counter, "fleetwatch_log_lost_lines", "Lines that stderr did not take."), STDERR.lost()),
            ((Counter, "fleetwatch_audit_lost_lines", "Lines that the audit log did not take."), *lost_audit_lines),
            ((Counter, "fleetwatch_gateway_requests", "Requests, watches included."), gateway.requests),
            ((Gauge, "fleetwatch_gateway_requests_in_flight", "Requests being answered, but for watches."), gateway.requests_in_flight as u64),
            ((Gauge, "fleetwatch_gateway_open_watches", "Watches that are open."), gateway.open_watches as u64),
            ((Gauge, "fleetwatch_gateway_open_streams", "Logs, shells and forwarded ports that are open."), gateway.open_streams as u64),
            ((Counter, "fleetwatch_gateway_sent_events", "Changes sent to watches."), gateway.events_sent),
            ((Gauge, "fleetwatch_gateway_log_bytes", "Memory that the log of changes keeps alive."), gateway.log_bytes as u64),
            ((Gauge, "fleetwatch_gateway_snapshots", "Snapshots held for paging."), gateway.snapshots as u64),
        ];
        for (family, value) in plain {
            write(out, family, [(Vec::new(), value)])?;
        }
        let refusals = [
            ("denied", gateway.denied),
            ("expired", gateway.expired),
            ("throttled", gateway.throttled),
            ("unavailable", gateway.unavailable),
        ];
        let family = (Counter, "fleetwatch_gateway_refusals", "Requests refused, by reason.");
        write(out, family, refusals.map(|(reason, count)| (vec![("reason", reason)], count)))?;
        let family =
            (Gauge, "fleetwatch_hub_ready", "1 if the hub answers and accepts the credentials.");
        write(out, family, status.hub.as_ref().map(|hub| (Vec::new(), hub.ready.into())))?;
        let family = (Gauge, "fleetwatch_build_info", "Always 1.");
        write(out, family, [(vec![("version", status.version)], 1)])?;
        let family = (Gauge, "process_resident_memory_bytes", "Resident memory.");
        write(out, family, resident_bytes().map(|bytes| (Vec::new(), bytes)))
    }

    fn members(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let family =
            (Gauge, "fleetwatch_member_ready", "1 if it answers and accepts the credentials.");
        let members = self.status.members.iter();
        write(out, family, members.map(|m| (vec![("cluster", &*m.name)], m.ready.into())))
    }

    fn shards(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (replica, gateway) = (self.status.replica.as_ref(), &self.gateway);
        #[rustfmt::skip]
        let plain = [
            ((Gauge, "fleetwatch_peers", "Other replicas that have a Lease."), gateway.peers),
            ((Gauge, "fleetwatch_unreachable_peers", "Other replicas that do not answer."), gateway.unreachable_peers),
            ((Gauge, "fleetwatch_unheld_members", "Members that no answering replica holds."), gateway.unheld_members),
        ];
        for (family, value) in plain {
            write(out, family, replica.map(|_| (Vec::new(), value as u64)))?;
        }
        let held = replica.into_iter().flat_map(|replica| {
            self.status.members.iter().map(move |member| {
                let labels = vec![("cluster", &*member.name), ("replica", &**replica)];
                (labels, (member.owner.as_ref() == Some(replica)).into())
            })
        });
        let family =
            (Gauge, "fleetwatch_member_owned", "1 for a member that it owns, 0 for a copy.");
        write(out, family, held)
    }

    fn caches(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        for (family, read) in OF_EACH_CACHE {
            write(out, family, self.resources().map(|(labels, own)| (labels.into(), read(own))))?;
        }
        let states = self.resources().flat_map(|([cluster, resource], own)| {
            STATES.map(|(state, name)| {
                (vec![cluster, resource, ("state", name)], (own.state == state).into())
            })
        });
        write(out, (Gauge, "fleetwatch_cache_state", "1 for the state that it is in."), states)?;

        let reason =
            |(labels, own): (_, &Resource)| Some((labels, own.cause.as_ref()?.reason.to_string()));
        let reasons: Vec<([_; 2], _)> = self.resources().filter_map(reason).collect();
        let failures = reasons.iter().map(|([cluster, resource], reason)| {
            (vec![*cluster, *resource, ("reason", reason.as_str())], 1)
        });
        write(
            out,
            (Gauge, "fleetwatch_cache_failure", "1 while it fails for this reason."),
            failures,
        )
    }

    fn resources(&self) -> impl Iterator<Item = ([(&str, &str); 2], &Resource)> {
        self.status.members.iter().flat_map(|member| {
            let cluster = ("cluster", member.name.as_str());
            member.resources.iter().map(move |own| ([cluster, ("resource", &*own.resource)], own))
        })
    }
}

fn write<'a>(
    out: &mut DescriptorEncoder,
    (kind, name, help): Family,
    samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in samples {
        let mut sample = family.encode_family(&labels)?;
        match kind {
            Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
            _ => sample.encode_gauge(&value)?,
        }
    }
    Ok(())
}

fn stale_seconds(resource: &Resource) -> u64 {
    resource.stale_since.and_then(|since| since.elapsed().ok()).map_or(0, |time| time.as_secs())
}

/// Only Linux tells.
fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(size.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}
