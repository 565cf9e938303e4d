//! The resources that a fake cluster serves.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
use kube::core::{ApiResource, TypeMeta};

use super::failure::{Failure, not_modelled};
use crate::{GroupResource, ResourceInfo, resource::Served};

const NAMESPACED: u8 = 1;
const STATUS: u8 = 2;
const GENERATION: u8 = 4;
const NEEDS_VERSION: u8 = 8;
const WORKLOAD: u8 = NAMESPACED | STATUS | GENERATION;

/// Group, kind, plural, short name and traits. Each is served at `v1`.
const BUILT_IN: [(&str, &str, &str, &str, u8); 20] = [
    ("", "ConfigMap", "configmaps", "cm", NAMESPACED),
    ("", "Event", "events", "ev", NAMESPACED),
    ("", "Namespace", "namespaces", "ns", STATUS),
    ("", "Node", "nodes", "no", STATUS),
    ("", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc", NAMESPACED | STATUS),
    ("", "PersistentVolume", "persistentvolumes", "pv", STATUS),
    ("", "Pod", "pods", "po", WORKLOAD),
    ("", "Secret", "secrets", "", NAMESPACED),
    ("", "ServiceAccount", "serviceaccounts", "sa", NAMESPACED),
    ("", "Service", "services", "svc", NAMESPACED | STATUS),
    ("apps", "DaemonSet", "daemonsets", "ds", WORKLOAD),
    ("apps", "Deployment", "deployments", "deploy", WORKLOAD),
    ("apps", "ReplicaSet", "replicasets", "rs", WORKLOAD),
    ("apps", "StatefulSet", "statefulsets", "sts", WORKLOAD),
    ("batch", "CronJob", "cronjobs", "cj", WORKLOAD),
    ("batch", "Job", "jobs", "", WORKLOAD),
    ("networking.k8s.io", "Ingress", "ingresses", "ing", WORKLOAD),
    ("events.k8s.io", "Event", "events", "ev", NAMESPACED),
    ("coordination.k8s.io", "Lease", "leases", "", NAMESPACED | NEEDS_VERSION),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        "crd",
        STATUS | GENERATION | NEEDS_VERSION,
    ),
];

#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub(super) info: ResourceInfo,
    pub(super) is_built_in: bool,
    pub(super) has_status: bool,
    pub(super) has_generation: bool,
    /// Whether a replacement must name the version that it replaces.
    pub(super) needs_version: bool,
}

impl Definition {
    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(group, kind, plural, short_name, traits)| Self {
            info: ResourceInfo::from(Served {
                resource: GroupResource::new(group, plural),
                version: "v1".into(),
                kind: kind.into(),
                singular: kind.to_lowercase().into(),
                short_names: short_name.split_whitespace().map(str::to_owned).collect(),
                categories: Vec::new(),
                namespaced: traits & NAMESPACED != 0,
                watchable: true,
            }),
            is_built_in: true,
            has_status: traits & STATUS != 0,
            has_generation: traits & GENERATION != 0,
            needs_version: traits & NEEDS_VERSION != 0,
        })
    }

    pub(super) fn of_type(resource: &ApiResource, namespaced: bool) -> Self {
        Self::custom(ResourceInfo::plain(resource, namespaced), true)
    }

    pub(super) fn of_crd(spec: CustomResourceDefinitionSpec) -> Result<Self, Failure> {
        let mut served = spec.versions.into_iter().filter(|version| version.served);
        let (Some(version), None) = (served.next(), served.next()) else {
            return Err(not_modelled("a CustomResourceDefinition without just one served version"));
        };
        let names = spec.names;
        let info = ResourceInfo::from(Served {
            resource: GroupResource::new(&spec.group, &names.plural),
            version: version.name.into(),
            singular: names.singular.unwrap_or_else(|| names.kind.to_lowercase()).into(),
            kind: names.kind.into(),
            short_names: names.short_names.unwrap_or_default(),
            categories: names.categories.unwrap_or_default(),
            namespaced: spec.scope == "Namespaced",
            watchable: true,
        });
        Ok(Self::custom(info, version.subresources.is_some_and(|own| own.status.is_some())))
    }

    fn custom(info: ResourceInfo, has_status: bool) -> Self {
        Self { info, is_built_in: false, has_status, has_generation: true, needs_version: true }
    }

    pub(super) fn resource(&self) -> &GroupResource {
        self.info.group_resource()
    }

    pub(super) fn types(&self) -> TypeMeta {
        TypeMeta { api_version: self.info.api_version(), kind: self.info.kind().to_owned() }
    }

    pub(super) fn is_namespaces(&self) -> bool {
        (self.info.group(), self.info.plural()) == ("", "namespaces")
    }

    pub(super) fn is_crds(&self) -> bool {
        (self.info.group(), self.info.plural())
            == ("apiextensions.k8s.io", "customresourcedefinitions")
    }

    pub(super) fn is_secrets(&self) -> bool {
        (self.info.group(), self.info.plural()) == ("", "secrets")
    }

    /// Whether a delete that is complete is answered with the object, and not with a `Status`.
    pub(super) fn returns_deleted_object(&self) -> bool {
        let core =
            ["persistentvolumeclaims", "persistentvolumes", "pods", "serviceaccounts", "services"];
        self.is_crds() || (self.info.group().is_empty() && core.contains(&self.info.plural()))
    }

    pub(super) fn offers_field(&self, field: &str) -> bool {
        matches!(
            (self.info.group(), self.info.plural(), field),
            (_, _, "metadata.name" | "metadata.namespace")
                | ("", "pods", "spec.nodeName" | "status.phase")
                | ("", "secrets", "type")
        )
    }
}
