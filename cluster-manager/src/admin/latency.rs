//! How long the gateway's requests take.

use fleetwatch_gateway::AuditEvent;
use prometheus_client::{
    metrics::{family::Family, histogram::Histogram},
    registry::{Registry, Unit},
};

/// In seconds. A read from the cache takes less than the first, and a large list may take the last.
const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

/// A client can choose among a few values of each, and never invent one.
type Labels = [(&'static str, &'static str); 2];

/// Clones share the histograms.
#[derive(Clone, Debug)]
pub(crate) struct Latency(Family<Labels, Histogram>);

impl Latency {
    pub(crate) fn new() -> Self {
        let family = Family::<_, _>::new_with_constructor(|| Histogram::new(BUCKETS));
        // A series that begins at zero lets `rate` see its first requests.
        for verb in ["get", "list"] {
            drop(family.get_or_create(&[("verb", verb), ("view", "fleet")]));
        }
        Self(family)
    }

    pub(crate) fn observe(&self, event: &AuditEvent) {
        // A watch or a stream lasts as long as its client likes.
        if event.verb != "watch" && event.stream.is_none() {
            let labels = [("verb", event.verb), ("view", event.view)];
            self.0.get_or_create(&labels).observe(event.duration.as_secs_f64());
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let help = "Time to the end of an answer, for requests other than watches";
        let name = "fleetwatch_gateway_request_duration";
        registry.register_with_unit(name, help, Unit::Seconds, self.0.clone());
    }
}
