//! What each metric is called, and how its values are written.

use crate::results::{Metric, Spread};

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Bytes,
    Seconds,
    Percent,
    Times,
    Count,
}

impl Metric {
    pub(crate) fn title(self) -> &'static str {
        self.describe().0
    }

    pub(crate) fn unit(self) -> Unit {
        self.describe().1
    }

    pub(crate) fn show(self, value: f64) -> String {
        self.unit().show(value)
    }

    fn describe(self) -> (&'static str, Unit) {
        use Unit::{Bytes, Count, Percent, Seconds, Times};
        match self {
            Self::Memory => ("Memory per object", Bytes),
            Self::SyncPeak => ("Peak per object, first sync", Bytes),
            Self::RelistPeak => ("Peak per pod, relist", Bytes),
            Self::SyncCpu => ("CPU per object synced", Seconds),
            Self::SyncTime => ("Time to sync", Seconds),
            Self::ServerCpu => ("The server's CPU per object synced", Seconds),
            Self::RelistCpu => ("CPU per pod relisted", Seconds),
            Self::UpdateCpu => ("CPU per update", Seconds),
            Self::MedianDelay => ("Delay to the handler, median", Seconds),
            Self::TailDelay => ("Delay to the handler, p99", Seconds),
            Self::ReadCpu => ("CPU to read a whole typed pod", Seconds),
            Self::ReadFieldsCpu => ("CPU to read one field", Seconds),
            Self::ChurnedMemory => ("Memory per pod, after ten updates of each", Bytes),
            Self::ChangedRelistPeak => ("Peak per pod, relist with every pod changed", Bytes),
            Self::Resident => ("Resident memory", Bytes),
            Self::PeakResident => ("Peak resident memory", Bytes),
            Self::ClusterMemory => ("Resident memory per cluster", Bytes),
            Self::Connections => ("Most connections to one cluster", Count),
            Self::IdleCpu => ("Share of one core", Percent),
            Self::ObjectsCpu => ("CPU for ten times the objects", Times),
            Self::ObjectsMemory => ("Memory for ten times the objects", Times),
            Self::ClustersCpu => ("CPU for ten times the clusters", Times),
            Self::ClustersMemory => ("Memory for ten times the clusters", Times),
            Self::HandlersCpu => ("CPU per update for 100 handlers, over 10", Times),
            Self::ListCpu => ("CPU to serve a full list", Seconds),
            Self::SelectedListCpu => ("CPU to serve a label-selected list", Seconds),
            Self::QuietMedian => ("Time to answer when quiet, median", Seconds),
            Self::QuietTail => ("Time to answer when quiet, p99", Seconds),
            Self::TroubledMedian => ("Time to answer in trouble, median", Seconds),
            Self::TroubledTail => ("Time to answer in trouble, p99", Seconds),
            Self::LabelWatchesCpu => ("CPU per change, 200 watches by label", Seconds),
            Self::FieldWatchesCpu => ("CPU per change, 200 watches by `spec.nodeName`", Seconds),
            Self::ParsedFieldCpu => {
                ("CPU per pod, `spec.nodeName` by unpacking and parsing", Seconds)
            }
            Self::UnpackedFieldCpu => ("CPU per pod, `spec.nodeName` by `Object::field`", Seconds),
            Self::ImageQueryCpu => ("CPU per pod, query on `spec.containers[*].image`", Seconds),
            Self::NodeQueryCpu => ("CPU per pod, query on `spec.nodeName`", Seconds),
            Self::StatusQueryCpu => ("CPU per pod, query on `STATUS`", Seconds),
            Self::CountCpu => ("CPU per pod, count by member and image", Seconds),
            Self::AnswerTime => ("Time until the fleet view has every pod", Seconds),
            Self::SyncBytes => ("Bytes from the members until synced", Bytes),
            Self::SavedBytes => ("Size of the files", Bytes),
            Self::QuestionTime => ("Time for kubectl to name the pods of one image", Seconds),
        }
    }
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        self.spread(Spread { median: value, min: value, max: value })
    }

    pub(crate) fn spread(self, spread: Spread) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Bytes => {
                &[(1073741824.0, " GiB"), (1048576.0, " MiB"), (1024.0, " KiB"), (1.0, " B")]
            }
            Self::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")],
            Self::Percent => &[(0.01, "%")],
            Self::Times => &[(1.0, "×")],
            Self::Count => return format!("{:.0}", spread.max),
        };
        let fitting = scales.iter().find(|(scale, _)| spread.median >= *scale);
        let (scale, suffix) = fitting.unwrap_or(&scales[scales.len() - 1]);
        let Spread { median, min, max } = spread.times(1.0 / scale);
        let decimals = usize::from(median < 100.0) + usize::from(median < 10.0);
        let [median, min, max] = [median, min, max].map(|value| format!("{value:.decimals$}"));
        match min == max {
            true => format!("{median}{suffix}"),
            false => format!("{median}{suffix} ({min}–{max})"),
        }
    }
}
