//! Every measurement, kept in a file so that scenarios can be run one at a time.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
use bench::protocol::Client;
use serde::{Deserialize, Serialize};

use crate::scenario::Scenario;

/// Values are bytes, seconds or plain ratios.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Metric {
    Memory,
    SyncPeak,
    RelistPeak,
    SyncCpu,
    SyncTime,
    ServerCpu,
    RelistCpu,
    UpdateCpu,
    MedianDelay,
    TailDelay,
    ReadCpu,
    ReadFieldsCpu,
    ChurnedMemory,
    ChangedRelistPeak,
    Resident,
    PeakResident,
    ClusterMemory,
    Connections,
    IdleCpu,
    ObjectsCpu,
    ObjectsMemory,
    ClustersCpu,
    ClustersMemory,
    HandlersCpu,
    ListCpu,
    SelectedListCpu,
    QuietMedian,
    QuietTail,
    TroubledMedian,
    TroubledTail,
    LabelWatchesCpu,
    FieldWatchesCpu,
    ParsedFieldCpu,
    UnpackedFieldCpu,
    ImageQueryCpu,
    NodeQueryCpu,
    StatusQueryCpu,
    CountCpu,
    QuestionTime,
    AnswerTime,
    SyncBytes,
    SavedBytes,
}

#[derive(Serialize, Deserialize)]
struct Sample {
    scenario: Scenario,
    client: Client,
    metric: Metric,
    value: f64,
}

pub(crate) struct Results {
    path: PathBuf,
    samples: Vec<Sample>,
}

/// The median of some runs, and their extremes.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Results {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let samples = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("cannot read {}; delete it", path.display()))?,
        };
        Ok(Self { path, samples })
    }

    pub(crate) fn save(&self) -> Result<()> {
        Ok(fs::write(&self.path, serde_json::to_vec(&self.samples)?)?)
    }

    /// Drops a scenario's results for `clients`, or for all if none is named.
    pub(crate) fn forget(&mut self, scenario: Scenario, clients: &[Client]) {
        let is_named = |client| clients.is_empty() || clients.contains(&client);
        self.samples.retain(|sample| sample.scenario != scenario || !is_named(sample.client));
    }

    /// A ratio to nothing, as in a run too small to measure, is left out.
    pub(crate) fn add(&mut self, scenario: Scenario, client: Client, values: &[(Metric, f64)]) {
        for &(metric, value) in values.iter().filter(|(_, value)| value.is_finite()) {
            eprintln!("{scenario}, {client}: {}: {}", metric.title(), metric.show(value));
            self.samples.push(Sample { scenario, client, metric, value });
        }
    }

    pub(crate) fn get(&self, scenario: Scenario, client: Client, metric: Metric) -> Option<Spread> {
        let found = self.of(scenario).filter(|s| s.client == client && s.metric == metric);
        let mut values: Vec<f64> = found.map(|sample| sample.value).collect();
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]);
        Some(Spread { median, min, max })
    }

    /// Who was measured in a scenario, and in what.
    pub(crate) fn keys(&self, scenario: Scenario) -> impl Iterator<Item = (Client, Metric)> {
        self.of(scenario).map(|sample| (sample.client, sample.metric))
    }

    fn of(&self, scenario: Scenario) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.scenario == scenario)
    }
}

impl Spread {
    /// The extremes are those of any run of one over any run of the other.
    pub(crate) fn over(self, other: Self) -> Self {
        let Self { median, min, max } = self;
        Self { median: median / other.median, min: min / other.max, max: max / other.min }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { median: self.median * factor, min: self.min * factor, max: self.max * factor }
    }
}
