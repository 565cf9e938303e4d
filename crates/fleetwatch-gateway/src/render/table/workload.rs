//! Deployments, replica sets, stateful sets and daemon sets.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Cell, Column, Printable, Row,
    object::Object,
    template::{Selector, Template},
};

#[derive(Deserialize)]
pub(super) struct Deployment(Object<Spec, Status>);

#[derive(Deserialize)]
pub(super) struct ReplicaSet(Object<Spec, Status>);

#[derive(Deserialize)]
pub(super) struct StatefulSet(Object<Spec, Status>);

#[derive(Deserialize)]
pub(super) struct DaemonSet(Object<Spec, DaemonSetStatus>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: i32,
    selector: Selector,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: i32,
    ready_replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSetStatus {
    desired_number_scheduled: i32,
    current_number_scheduled: i32,
    number_ready: i32,
    updated_number_scheduled: i32,
    number_available: i32,
}

const READY_OF_DESIRED: &str = "Ready pods, out of the desired number.";
const UP_TO_DATE: &str = "Pods that run the current template.";
const AVAILABLE: &str = "Pods that have been ready for long enough.";

impl Printable for Deployment {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Ready", READY_OF_DESIRED).of("spec.replicas status.readyReplicas"),
            Column::text("Up-to-date", UP_TO_DATE).of("status.updatedReplicas"),
            Column::text("Available", AVAILABLE).of("status.availableReplicas"),
            Column::age(),
            Template::containers_column(),
            Template::images_column(),
            Selector::column(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = self.0;
        Row::new([
            metadata.name(),
            format!("{}/{}", status.ready_replicas, spec.replicas).into(),
            status.updated_replicas.into(),
            status.available_replicas.into(),
            metadata.age(now),
            spec.template.containers(),
            spec.template.images(),
            spec.selector.text().map_or("<invalid>".into(), Cell::Text),
        ])
    }
}

impl Printable for ReplicaSet {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::integer("Desired", "Pods that should exist.").of("spec.replicas"),
            Column::integer("Current", "Pods that exist.").of("status.replicas"),
            Column::integer("Ready", "Pods that are ready.").of("status.readyReplicas"),
            Column::age(),
            Template::containers_column(),
            Template::images_column(),
            Selector::column(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = self.0;
        Row::new([
            metadata.name(),
            spec.replicas.into(),
            status.replicas.into(),
            status.ready_replicas.into(),
            metadata.age(now),
            spec.template.containers(),
            spec.template.images(),
            spec.selector.cell(),
        ])
    }
}

impl Printable for StatefulSet {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Ready", READY_OF_DESIRED).of("spec.replicas status.readyReplicas"),
            Column::age(),
            Template::containers_column(),
            Template::images_column(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = self.0;
        Row::new([
            metadata.name(),
            format!("{}/{}", status.ready_replicas, spec.replicas).into(),
            metadata.age(now),
            spec.template.containers(),
            spec.template.images(),
        ])
    }
}

impl Printable for DaemonSet {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::integer("Desired", "Nodes that should run the pod.")
                .of("status.desiredNumberScheduled"),
            Column::integer("Current", "Nodes among them that do.")
                .of("status.currentNumberScheduled"),
            Column::integer("Ready", "Pods that are ready.").of("status.numberReady"),
            Column::integer("Up-to-date", UP_TO_DATE).of("status.updatedNumberScheduled"),
            Column::integer("Available", AVAILABLE).of("status.numberAvailable"),
            Column::text("Node Selector", "The labels that a node needs to run the pod.")
                .of("spec.template.spec.nodeSelector"),
            Column::age(),
            Template::containers_column(),
            Template::images_column(),
            Selector::column(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = self.0;
        Row::new([
            metadata.name(),
            status.desired_number_scheduled.into(),
            status.current_number_scheduled.into(),
            status.number_ready.into(),
            status.updated_number_scheduled.into(),
            status.number_available.into(),
            spec.template.node_selector(),
            metadata.age(now),
            spec.template.containers(),
            spec.template.images(),
            spec.selector.cell(),
        ])
    }
}
