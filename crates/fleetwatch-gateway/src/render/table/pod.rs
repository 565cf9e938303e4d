//! Pods.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Cell, Column, Printable, Row, age,
    column::CellType,
    object::{Conditions, Object},
};

pub(super) type Pod = Object<Spec, Status>;

/// What the columns that sum up the containers read. It has no times, in which replicas differ.
const PROGRESS: &str = "metadata.deletionTimestamp spec.containers. spec.initContainers.name \
    spec.initContainers.restartPolicy status.phase status.reason status.conditions.type \
    status.conditions.status status.conditions.reason status.initContainerStatuses.name \
    status.initContainerStatuses.ready status.initContainerStatuses.started \
    status.initContainerStatuses.restartCount status.initContainerStatuses.state.running. \
    status.initContainerStatuses.state.waiting.reason \
    status.initContainerStatuses.state.terminated.reason \
    status.initContainerStatuses.state.terminated.signal \
    status.initContainerStatuses.state.terminated.exitCode status.containerStatuses.ready \
    status.containerStatuses.restartCount status.containerStatuses.state.running. \
    status.containerStatuses.state.waiting.reason status.containerStatuses.state.terminated.reason \
    status.containerStatuses.state.terminated.signal \
    status.containerStatuses.state.terminated.exitCode";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    containers: Vec<IgnoredAny>,
    init_containers: Vec<InitContainer>,
    node_name: String,
    readiness_gates: Vec<ReadinessGate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InitContainer {
    name: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: String,
    reason: String,
    conditions: Conditions,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    nominated_node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    started: Option<bool>,
    restart_count: i32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    waiting: Option<Waiting>,
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    reason: String,
    signal: i32,
    exit_code: i32,
    finished_at: Option<Timestamp>,
}

/// What a pod's containers add up to.
struct Progress<'a> {
    ready: usize,
    /// Overrides the pod's own phase and reason.
    status: Option<String>,
    /// The containers whose restarts count.
    counted: Vec<&'a ContainerStatus>,
}

impl Printable for Pod {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Ready", "Ready containers, out of all that should keep running.")
                .of(PROGRESS),
            Column::text("Status", "The pod's phase, or what is holding it up.").of(PROGRESS),
            Column::text("Restarts", "How often its containers restarted, and when they last did.")
                .of(PROGRESS)
                .read_as(CellType::Number),
            Column::age(),
            Column::text("IP", "The pod's primary address.").of("status.podIP").wide(),
            Column::text("Node", "The node that it is bound to.").of("spec.nodeName").wide(),
            Column::text("Nominated Node", "The node on which room is being made for it.")
                .of("status.nominatedNodeName")
                .wide(),
            Column::text("Readiness Gates", "Gates that have passed, out of all.")
                .of("spec.readinessGates status.conditions.type status.conditions.status")
                .wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let progress = self.progress();
        let total = self.spec.containers.len() + self.spec.sidecars().count();
        let row = Row::new([
            self.metadata.name(),
            format!("{}/{total}", progress.ready).into(),
            self.summary(progress.status.as_deref()).into(),
            restarts(&progress.counted, now).into(),
            self.metadata.age(now),
            Cell::text_or_none(self.status.pod_ip.clone()),
            Cell::text_or_none(self.spec.node_name.clone()),
            Cell::text_or_none(self.status.nominated_node_name.clone()),
            self.readiness_gates(),
        ]);
        match self.status.phase.as_str() {
            "Succeeded" => row.completed("Succeeded", "The pod has completed successfully."),
            "Failed" => row.completed("Failed", "The pod failed."),
            _ => row,
        }
    }
}

impl Pod {
    fn progress(&self) -> Progress<'_> {
        let mut sidecars: Vec<_> = self.spec.sidecars().collect();
        sidecars.sort_unstable();
        let is_sidecar =
            |container: &ContainerStatus| sidecars.binary_search(&&*container.name).is_ok();

        let mut progress = Progress { ready: 0, status: None, counted: Vec::new() };
        for (index, container) in self.status.init_container_statuses.iter().enumerate() {
            progress.counted.push(container);
            let state = &container.state;
            if state.terminated.as_ref().is_some_and(|end| end.exit_code == 0) {
                continue;
            }
            if is_sidecar(container) && container.started == Some(true) {
                progress.ready += usize::from(container.ready);
                continue;
            }
            let cause = state.cause().filter(|cause| cause != "PodInitializing");
            let cause =
                cause.unwrap_or_else(|| format!("{index}/{}", self.spec.init_containers.len()));
            progress.status = Some(format!("Init:{cause}"));
            break;
        }
        if progress.status.is_some() && !self.status.conditions.is_true("Initialized") {
            return progress;
        }

        let containers = &self.status.container_statuses;
        let running = containers.iter().filter(|each| each.ready && each.state.running.is_some());
        let running = running.count();
        progress.ready += running;
        progress.counted.retain(|container| is_sidecar(container));
        progress.counted.extend(containers);
        progress.status = match containers.iter().find_map(|container| container.state.cause()) {
            // The first container has completed, which may not be the whole story.
            Some(cause) if cause == "Completed" => {
                let is_ready = running > 0 && self.status.conditions.is_true("Ready");
                let failure = containers.iter().find_map(|container| container.state.failure());
                let summary = is_ready.then(|| "Running".into()).or(failure);
                summary.or_else(|| (running > 0).then(|| "NotReady".into())).or(Some(cause))
            }
            cause => cause.or(progress.status),
        };
        progress
    }

    fn summary<'a>(&'a self, of_containers: Option<&'a str>) -> &'a str {
        let Status { phase, reason, conditions, .. } = &self.status;
        let terminating = self.metadata.is_terminating();
        if terminating && reason == "NodeLost" {
            "Unknown"
        } else if terminating && !matches!(phase.as_str(), "Succeeded" | "Failed") {
            "Terminating"
        } else if let Some(summary) = of_containers {
            summary
        } else if conditions.get("PodScheduled").is_some_and(|it| it.reason == "SchedulingGated") {
            "SchedulingGated"
        } else if reason.is_empty() {
            phase
        } else {
            reason
        }
    }

    fn readiness_gates(&self) -> Cell {
        let gates = &self.spec.readiness_gates;
        if gates.is_empty() {
            return "<none>".into();
        }
        let passed =
            gates.iter().filter(|gate| self.status.conditions.is_true(&gate.condition_type));
        format!("{}/{}", passed.count(), gates.len()).into()
    }
}

impl Spec {
    fn sidecars(&self) -> impl Iterator<Item = &str> {
        let sidecars = self.init_containers.iter().filter(|each| each.restart_policy == "Always");
        sidecars.map(|sidecar| sidecar.name.as_str())
    }
}

impl State {
    /// The cause, if it is that the container has ended in an error.
    fn failure(&self) -> Option<String> {
        let is_waiting = self.waiting.as_ref().is_some_and(|waiting| !waiting.reason.is_empty());
        let has_failed = self.terminated.as_ref().is_some_and(|end| end.exit_code != 0);
        self.cause().filter(|_| has_failed && !is_waiting)
    }

    /// Why the container is not running, if it says.
    fn cause(&self) -> Option<String> {
        match (&self.waiting, &self.terminated) {
            (Some(Waiting { reason }), _) | (_, Some(Terminated { reason, .. }))
                if !reason.is_empty() =>
            {
                Some(reason.clone())
            }
            (_, Some(Terminated { signal: 0, exit_code, .. })) => {
                Some(format!("ExitCode:{exit_code}"))
            }
            (_, Some(Terminated { signal, .. })) => Some(format!("Signal:{signal}")),
            (_, None) => None,
        }
    }
}

fn restarts(containers: &[&ContainerStatus], now: Timestamp) -> String {
    let count: i64 = containers.iter().map(|container| i64::from(container.restart_count)).sum();
    let ends =
        containers.iter().filter_map(|each| each.last_state.terminated.as_ref()?.finished_at);
    match ends.max() {
        last @ Some(_) if count != 0 => format!("{count} ({} ago)", age::since(last, now)),
        _ => count.to_string(),
    }
}
