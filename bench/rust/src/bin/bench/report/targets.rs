//! What Fleetwatch aims for, and whether it gets there.

use bench::protocol::Client::{
    self, ApiServer, Fleetwatch, GoDynamic, GoStreaming, GoTyped, KubeDynamic, KubeTyped, Sharded,
    Warm,
};

use super::units::Unit::{self, Times};
use crate::{
    results::{Metric, Results, Spread},
    scenario::Scenario::{
        self, Churn, Huge, Idle, Large, Peers, Query, Restart, Scale, Serve, Shards, Unique,
    },
    sizes::Sizes,
};

const PEERS: &[Client] = &[GoTyped, GoStreaming, KubeTyped, KubeDynamic, GoDynamic];
const MIB: f64 = (1 << 20) as f64;

struct Row {
    title: String,
    scenario: Scenario,
    unit: Unit,
    measured: Option<Spread>,
    bound: Bound,
}

enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub(super) fn table(results: &Results, sizes: &Sizes) -> String {
    let head = ["Measure", "Scenario", "Target", "Result", "Met"].map(String::from);
    super::table(head.into(), Targets(results).rows(sizes).into_iter().map(Row::cells))
}

struct Targets<'a>(&'a Results);

impl Targets<'_> {
    fn rows(&self, sizes: &Sizes) -> Vec<Row> {
        use Metric::*;
        let (best, dynamic) = (("the best peer", PEERS), ("client-go dynamic", &[GoDynamic][..]));
        let real = ("kube-apiserver", &[ApiServer][..]);
        let large = (sizes.large_clusters * sizes.pods) as f64;
        vec![
            self.lead(Scenario::ApiServer, SyncTime, best, 1.0 / 0.8),
            self.lead(Scenario::ApiServer, SyncCpu, best, 2.0),
            self.lead(Scenario::ApiServer, ServerCpu, best, 1.0 / 1.05),
            self.lead(Scenario::ApiServer, Memory, best, 22.0),
            self.lead(Peers, Memory, best, 22.0),
            self.lead(Unique, Memory, best, 12.0),
            self.lead(Large, Memory, best, 12.0),
            self.lead(Peers, Memory, dynamic, 50.0),
            self.peak(SyncPeak, large),
            self.peak(RelistPeak, large),
            self.lead(Peers, SyncCpu, best, 1.0 / 0.7),
            self.lead(Large, SyncCpu, best, 1.0 / 0.7),
            self.lead(Peers, SyncCpu, dynamic, 10.0),
            self.lead(Peers, UpdateCpu, best, 1.5),
            self.lead(Peers, TailDelay, best, 1.0),
            self.limit(Serve, PeakResident, 3.5 * 1024.0 * MIB),
            self.limit(Huge, PeakResident, 8.0 * 1024.0 * MIB),
            self.limit(Peers, ReadFieldsCpu, 2.8e-6),
            self.limit(Idle, ClusterMemory, 400.0 * 1024.0),
            self.limit(Idle, Connections, 1.0),
            self.limit(Idle, IdleCpu, 0.03),
            self.limit(Scale, ObjectsCpu, 11.0),
            self.limit(Scale, ObjectsMemory, 11.0),
            self.limit(Scale, ClustersCpu, 11.0),
            self.limit(Scale, ClustersMemory, 11.0),
            self.limit(Scale, HandlersCpu, 11.0),
            self.churn(),
            self.ratio(
                Restart,
                "Time to answer after a restart, over a cold start's",
                [(Warm, AnswerTime), (Fleetwatch, AnswerTime)],
                0.1,
            ),
            self.ratio(
                Restart,
                "Memory after a restart, over that after a list",
                [(Warm, Resident), (Fleetwatch, Resident)],
                1.1,
            ),
            self.ratio(
                Restart,
                "Size of the files, over the resident memory",
                [(Fleetwatch, SavedBytes), (Fleetwatch, Resident)],
                1.0,
            ),
            self.ratio(
                Shards,
                "Memory of the largest of four replicas, over that of a single one",
                [(Sharded, Resident), (Fleetwatch, Resident)],
                0.35,
            ),
            self.ratio(
                Shards,
                "CPU of four replicas for a full list, over that of a single one",
                [(Sharded, ListCpu), (Fleetwatch, ListCpu)],
                1.5,
            ),
            self.lead(Scenario::ApiServer, ListCpu, real, 5.0),
            self.lead(Scenario::ApiServer, SelectedListCpu, real, 5.0),
            self.query(ImageQueryCpu, 10.0),
            self.query(NodeQueryCpu, 10.0),
            self.query(StatusQueryCpu, 3.0),
        ]
    }

    /// How many times as much the best of `others` takes.
    fn lead(&self, scenario: Scenario, metric: Metric, others: (&str, &[Client]), by: f64) -> Row {
        let theirs = others.1.iter().filter_map(|&client| self.0.get(scenario, client, metric));
        let theirs = theirs.min_by(|a, b| a.median.total_cmp(&b.median));
        let measured = theirs.zip(self.own(scenario, metric)).map(|(theirs, own)| theirs.over(own));
        let title = format!("{}: lead over {}", metric.title(), others.0);
        Row { title, scenario, unit: Times, measured, bound: Bound::AtLeast(by) }
    }

    fn limit(&self, scenario: Scenario, metric: Metric, limit: f64) -> Row {
        let (title, measured) = (metric.title().into(), self.own(scenario, metric));
        Row { title, scenario, unit: metric.unit(), measured, bound: Bound::AtMost(limit) }
    }

    fn peak(&self, metric: Metric, pods: f64) -> Row {
        let steady = self.own(Large, Metric::Memory).map_or(0.0, |memory| memory.median);
        let mut row = self.limit(Large, metric, 1.3 * steady + 64.0 * MIB / pods);
        row.title += " (target: 1.3 × steady + 64 MiB in all)";
        row
    }

    fn churn(&self) -> Row {
        let both = self.own(Churn, Metric::ChurnedMemory).zip(self.own(Churn, Metric::Memory));
        let title = "Memory after ten updates of every pod, over that after first sync".into();
        let measured = both.map(|(churned, synced)| churned.over(synced));
        Row { title, scenario: Churn, unit: Times, measured, bound: Bound::AtMost(1.2) }
    }

    fn ratio(
        &self,
        scenario: Scenario,
        title: &str,
        sides: [(Client, Metric); 2],
        limit: f64,
    ) -> Row {
        let [own, other] = sides.map(|(client, metric)| self.0.get(scenario, client, metric));
        let measured = own.zip(other).map(|(own, other)| own.over(other));
        Row { title: title.into(), scenario, unit: Times, measured, bound: Bound::AtMost(limit) }
    }

    fn query(&self, metric: Metric, by: f64) -> Row {
        let both = self.own(Query, Metric::ParsedFieldCpu).zip(self.own(Query, metric));
        let title = format!("{}: lead over parsing each", metric.title());
        let measured = both.map(|(unpacked, own)| unpacked.over(own));
        Row { title, scenario: Query, unit: Times, measured, bound: Bound::AtLeast(by) }
    }

    fn own(&self, scenario: Scenario, metric: Metric) -> Option<Spread> {
        self.0.get(scenario, Fleetwatch, metric)
    }
}

impl Row {
    fn cells(self) -> Vec<String> {
        let (sign, limit, sense) = match self.bound {
            Bound::AtLeast(limit) => ('≥', limit, 1.0),
            Bound::AtMost(limit) => ('≤', limit, -1.0),
        };
        let (result, verdict) = self.measured.map_or(("not run".into(), ""), |spread| {
            let meets = |value: &&f64| (**value - limit) * sense >= 0.0;
            let verdict = match [spread.min, spread.median, spread.max].iter().filter(meets).count()
            {
                3 => "yes",
                2 => "yes, by the medians",
                _ => "**no**",
            };
            (self.unit.spread(spread), verdict)
        });
        let target = format!("{sign} {}", self.unit.show(limit));
        vec![self.title, format!("`{}`", self.scenario), target, result, verdict.into()]
    }
}
