//! Persistent volumes and their claims.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Cell, Column, Printable, Row, object::Object};

const STORAGE_CLASS: &str =
    r"spec.storageClassName metadata.annotations.volume\.beta\.kubernetes\.io/storage-class";

const ACCESS_MODES: [(&str, &str); 4] = [
    ("ReadWriteOnce", "RWO"),
    ("ReadOnlyMany", "ROX"),
    ("ReadWriteMany", "RWX"),
    ("ReadWriteOncePod", "RWOP"),
];

#[derive(Deserialize)]
pub(super) struct Volume(Storage);

#[derive(Deserialize)]
pub(super) struct Claim(Storage);

/// The two kinds share most of their fields.
type Storage = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    capacity: Capacity,
    access_modes: Vec<String>,
    persistent_volume_reclaim_policy: String,
    claim_ref: Option<ClaimReference>,
    storage_class_name: String,
    volume_attributes_class_name: Option<String>,
    volume_mode: Option<String>,
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    capacity: Capacity,
    access_modes: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Capacity {
    storage: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimReference {
    namespace: String,
    name: String,
}

impl Printable for Volume {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Capacity", "The size of the volume.").of("spec.capacity"),
            Column::text("Access Modes", "The ways in which it can be mounted.")
                .of("spec.accessModes"),
            Column::text("Reclaim Policy", "What becomes of it when its claim is deleted.")
                .of("spec.persistentVolumeReclaimPolicy"),
            Column::text("Status", "Whether it is free, bound or released.")
                .of("metadata.deletionTimestamp status.phase"),
            Column::text("Claim", "The claim that it is bound to or reserved for.")
                .of("spec.claimRef"),
            Column::text("StorageClass", "Its storage class.").of(STORAGE_CLASS),
            Column::text("VolumeAttributesClass", "The class of its changeable attributes.")
                .of("spec.volumeAttributesClassName"),
            Column::text("Reason", "Why it failed, if it did.").of("status.reason"),
            Column::age(),
            Column::text("VolumeMode", "Whether it is a file system or a block device.")
                .of("spec.volumeMode")
                .wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = &self.0;
        let claim =
            spec.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name));
        Row::new([
            metadata.name(),
            spec.capacity.cell(),
            access_modes(&spec.access_modes),
            spec.persistent_volume_reclaim_policy.as_str().into(),
            self.0.phase(),
            claim.unwrap_or_default().into(),
            self.0.storage_class(),
            or_unset(spec.volume_attributes_class_name.as_deref()),
            status.reason.as_str().into(),
            metadata.age(now),
            or_unset(spec.volume_mode.as_deref()),
        ])
    }
}

impl Printable for Claim {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Status", "Whether the claim is waiting, bound or has lost its volume.")
                .of("metadata.deletionTimestamp status.phase"),
            Column::text("Volume", "The volume that it is bound to.").of("spec.volumeName"),
            Column::text("Capacity", "The size of that volume.")
                .of("spec.volumeName status.capacity"),
            Column::text("Access Modes", "The ways in which that volume can be mounted.")
                .of("spec.volumeName status.accessModes"),
            Column::text("StorageClass", "The storage class that it asks for.").of(STORAGE_CLASS),
            Column::text("VolumeAttributesClass", "The class of attributes that it asks for.")
                .of("spec.volumeAttributesClassName"),
            Column::age(),
            Column::text("VolumeMode", "Whether it asks for a file system or a block device.")
                .of("spec.volumeMode")
                .wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Object { metadata, spec, status } = &self.0;
        let once_bound = |cell| if spec.volume_name.is_empty() { "".into() } else { cell };
        Row::new([
            metadata.name(),
            self.0.phase(),
            spec.volume_name.as_str().into(),
            once_bound(status.capacity.cell()),
            once_bound(access_modes(&status.access_modes)),
            self.0.storage_class(),
            or_unset(spec.volume_attributes_class_name.as_deref()),
            metadata.age(now),
            or_unset(spec.volume_mode.as_deref()),
        ])
    }
}

impl Storage {
    fn phase(&self) -> Cell {
        if self.metadata.is_terminating() { "Terminating" } else { &self.status.phase }.into()
    }

    fn storage_class(&self) -> Cell {
        let annotated = self.metadata.annotations.storage_class.as_deref();
        annotated.unwrap_or(&self.spec.storage_class_name).into()
    }
}

impl Capacity {
    /// Servers send quantities in the canonical form that they also print.
    fn cell(&self) -> Cell {
        self.storage.as_deref().unwrap_or("0").into()
    }
}

fn access_modes(modes: &[String]) -> Cell {
    let present = ACCESS_MODES.iter().filter(|(name, _)| modes.iter().any(|mode| mode == name));
    present.map(|(_, short)| *short).collect::<Vec<_>>().join(",").into()
}

fn or_unset(text: Option<&str>) -> Cell {
    text.unwrap_or("<unset>").into()
}
