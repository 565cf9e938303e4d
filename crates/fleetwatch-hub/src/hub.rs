//! The cluster that lists the fleet, and how far it is trusted.

use fleetwatch::{
    ClusterRegistry, Connection, InformerManager, LabelSelector, Member, Options, Trust,
};

use crate::{
    AccessProviders, Feed, Inventory,
    source::{self, HubSettings},
};

/// A cluster that holds the list of a fleet's members, and their credentials.
///
/// ```
/// use fleetwatch::{ClusterRegistry, Connection, Options};
/// use fleetwatch_hub::{Hub, Inventory};
///
/// # fn example(connection: Connection, registry: ClusterRegistry) {
/// let hub = Hub::new(connection, Options::default()).source_namespaces(["argocd"]);
/// hub.feed(Inventory::MemberCluster, &registry);
/// hub.feed(Inventory::ArgoCd, &registry);
/// # }
/// ```
///
/// It is only ever read, and what it holds is untrusted. Secrets are read only in the
/// [hub namespace](Self::namespace) and the [source namespaces](Self::source_namespaces), but for
/// those of the [`ocm_account`](Self::ocm_account).
/// Credentials that name a local file, an auth provider or an exec plugin are refused, unless
/// [allowed](Self::trust).
///
/// # Ordering, cancellation and drop
///
/// A source keeps the settings that the hub had when it was [fed](Self::feed). It runs until its
/// registry stops, even if the hub is dropped. Clones and their sources share one connection and
/// one set of caches, which end with the last of them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Hub {
    manager: InformerManager,
    settings: HubSettings,
}

impl Hub {
    /// The hub namespace, unless another is set.
    pub const DEFAULT_NAMESPACE: &str = "fleetwatch-system";

    /// The hub at `connection`. It returns at once, and connects in the background.
    ///
    /// `options` are for reading the hub. The members follow those of their registry.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(connection: Connection, options: Options) -> Self {
        Self {
            manager: InformerManager::new(Member::new("hub", connection), options.role("hub")),
            settings: HubSettings::new(Self::DEFAULT_NAMESPACE),
        }
    }

    /// Sets the hub namespace, which holds the Secrets that `MemberCluster` objects name.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// Adds namespaces in which other tools' inventories and their Secrets are read.
    pub fn source_namespaces(
        mut self,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.settings.source_namespaces.extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// Sets what credentials from the hub may do, such as run the plugins of an exec policy.
    pub fn trust(mut self, trust: Trust) -> Self {
        self.settings.trust = trust;
        self
    }

    /// Sets the plugins that obtain credentials for [`Inventory::ClusterProfile`].
    pub fn access_providers(mut self, access_providers: AccessProviders) -> Self {
        self.settings.access_providers = access_providers;
        self
    }

    /// Sets which Secrets are the entries of [`Inventory::Secret`]. By default they are those with
    /// the label `sigs.k8s.io/multicluster-runtime-kubeconfig=true`.
    pub fn secret_selector(mut self, selector: LabelSelector) -> Self {
        self.settings.secret_selector = Some(selector);
        self
    }

    /// Adds keys under which the Secrets of [`Inventory::Secret`] keep their kubeconfig. The first
    /// that a Secret has is read. With none, the key is `kubeconfig`.
    pub fn secret_keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.secret_keys.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Sets the `ManagedServiceAccount` whose token [`Inventory::Ocm`] uses in each cluster. By
    /// default it is `fleetwatch`. The Secrets of that name are watched in every namespace.
    pub fn ocm_account(mut self, name: impl Into<String>) -> Self {
        self.settings.ocm_account = name.into();
        self
    }

    /// The manager through which the hub is read, for a program's own informers and clients.
    pub fn manager(&self) -> &InformerManager {
        &self.manager
    }

    /// Keeps the members that `inventory` lists in `registry`, until the registry stops. Of two
    /// inventories that list one name, the one fed first wins.
    ///
    /// - A member whose credentials are missing or refused stays in the registry, and its
    ///   [health](InformerManager::health) says why.
    /// - An entry that describes no member is among the registry's
    ///   [problems](ClusterRegistry::problems), and so is an inventory that cannot be read.
    /// - While the hub is unreachable the members stay as they were. If it has never been reached,
    ///   sync waits keep waiting, so that an unknown fleet is not taken for an empty one.
    /// - While the hub refuses to list the inventory, the registry has a
    ///   [`membership_error`](ClusterRegistry::membership_error). An inventory that the hub does
    ///   not serve is empty.
    ///
    /// # Panics
    ///
    /// As [`ClusterRegistry::feed`].
    pub fn feed(&self, inventory: Inventory, registry: &ClusterRegistry) -> Feed {
        source::start(self.manager.clone(), self.settings.clone(), inventory, registry)
    }
}
