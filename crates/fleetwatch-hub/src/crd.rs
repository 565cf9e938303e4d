//! The resources of `fleetwatch.dev/v1alpha1`. Their doc comments are what `kubectl explain` shows.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

#[allow(unreachable_pub, reason = "KubeSchema makes a private copy of the spec")]
mod member_cluster;
mod watch_target;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use self::{
    member_cluster::{
        MemberCluster, MemberClusterSpec, MemberClusterStatus, ResourceStatus, SecretKeyRef,
    },
    watch_target::{ReplicaStatus, ResourceRule, WatchTarget, WatchTargetSpec, WatchTargetStatus},
};

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The definitions of [`MemberCluster`] and [`WatchTarget`], to install in a hub.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![MemberCluster::crd(), WatchTarget::crd()]
}
