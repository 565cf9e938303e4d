//! The names of the inventories.

use std::str::FromStr;

use fleetwatch::{Error, Reason};

/// A way in which a hub lists clusters. It is parsed from its [name](Self::name).
///
/// ```
/// use fleetwatch_hub::Inventory;
///
/// assert_eq!("argocd".parse(), Ok(Inventory::ArgoCd));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Inventory {
    /// `member-cluster`: Fleetwatch's own [`MemberCluster`](crate::MemberCluster) objects.
    MemberCluster,
    /// `secret`: Secrets with a kubeconfig, labelled for multicluster-runtime or
    /// [as you say](crate::Hub::secret_selector).
    Secret,
    /// `cluster-api`: Cluster API's `Cluster` objects, with their administrators' kubeconfigs.
    ClusterApi,
    /// `karmada`: Karmada's `Cluster` objects.
    Karmada,
    /// `argocd`: Argo CD's cluster Secrets.
    ArgoCd,
    /// `cluster-profile`: `ClusterProfile` objects, with [access providers](crate::AccessProviders)
    /// or labelled Secrets.
    ClusterProfile,
    /// `ocm`: Open Cluster Management's `ManagedCluster` objects, each with the token of a
    /// [`ManagedServiceAccount`](crate::Hub::ocm_account).
    Ocm,
}

impl Inventory {
    /// Every inventory.
    pub const ALL: &[Self] = &[
        Self::MemberCluster,
        Self::Secret,
        Self::ClusterApi,
        Self::Karmada,
        Self::ArgoCd,
        Self::ClusterProfile,
        Self::Ocm,
    ];

    /// Its name, as `cluster-manager run --source` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemberCluster => "member-cluster",
            Self::Secret => "secret",
            Self::ClusterApi => "cluster-api",
            Self::Karmada => "karmada",
            Self::ArgoCd => "argocd",
            Self::ClusterProfile => "cluster-profile",
            Self::Ocm => "ocm",
        }
    }
}

impl FromStr for Inventory {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|own| own.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|own| own.name()).collect();
            let message = format!("{name:?} is not a source; choose from {}", known.join(", "));
            Error::new(Reason::InvalidInput, message)
        })
    }
}
