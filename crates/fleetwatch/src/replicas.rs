//! Several replicas of one program, which agree through Leases in a hub.
//!
//! No clock is ever compared with another's. A replica acts for three quarters of the Lease's
//! duration after it *sent* its last successful renewal. Another takes over only once it has itself
//! seen the Lease unchanged for the whole duration, and then by compare-and-swap. The Lease crates
//! that work with this kube compare `renewTime` with the local clock instead.

mod election;
mod leases;
mod ownership;

use std::{env, time::Duration};

use self::leases::{LeaseClient, Timing};
pub use self::{election::Election, ownership::Ownership};
use crate::{ClusterRegistry, Error, InformerManager};

/// One replica of a program, before it joins the others in an [`Election`] or an [`Ownership`].
///
/// ```
/// use fleetwatch::{ClusterRegistry, InformerManager, Replica};
///
/// # fn example(hub: InformerManager, registry: ClusterRegistry) -> Result<(), fleetwatch::Error> {
/// let replica = Replica::new(&hub, "placement-system", "placement");
/// let election = replica.clone().elect()?;
/// let ownership = replica.divide(&registry)?;
/// # Ok(())
/// # }
/// ```
///
/// A replica renews its Lease every 2 s, and the others wait 12 s for one that has fallen silent.
/// The replicas' clocks may show any time, and their rates may differ by up to a quarter.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replica {
    leases: LeaseClient,
    group: String,
    name: Option<String>,
    address: Option<String>,
    copies: usize,
    timing: Timing,
}

impl Replica {
    /// A replica whose Leases are in `namespace` of `hub`. All replicas of the program give the
    /// same `group`, with which the Leases' names begin.
    pub fn new(hub: &InformerManager, namespace: &str, group: &str) -> Self {
        Self {
            leases: LeaseClient::new(hub, namespace),
            group: group.to_owned(),
            name: None,
            address: None,
            copies: 1,
            timing: Timing::default(),
        }
    }

    /// Gives it a name that lasts through restarts, such as that of a StatefulSet's pod. It then gets
    /// the same members again. Replicas that run at the same time need different names.
    ///
    /// By default each process has a new name, which begins with `$HOSTNAME`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Publishes where the others can reach it, for their [`Ownership::addresses`].
    pub fn address(self, address: impl Into<String>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// How many replicas cache each member: its owner, and the next in line. Default: one.
    /// All replicas should give the same number.
    pub fn copies(self, copies: usize) -> Self {
        Self { copies: copies.max(1), ..self }
    }

    /// How long its runs may go on when it gives up a member or resigns, before they are cancelled.
    /// Default: 5 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.timing.drain = timeout;
        self
    }

    /// How long it waits for a member's caches to sync before it takes the member over anyway. It
    /// waits as long for its own successors when it [leaves](Ownership::leave). Default: 20 s.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.timing.sync = timeout;
        self
    }

    /// Starts to compete for the Lease that has the group's name.
    ///
    /// # Errors
    ///
    /// If the group or the namespace is not a DNS label.
    pub fn elect(self) -> Result<Election, Error> {
        self.check_names()?;
        let identity = leases::new_identity(&self.name.clone().unwrap_or_else(|| self.host_name()));
        Ok(Election::start(self.leases, self.group, identity, self.timing))
    }

    /// Starts to divide the members of `registry` with the other replicas. Call it before you make
    /// informers, or they begin by listing every member.
    ///
    /// # Errors
    ///
    /// If the group or the namespace is not a DNS label, if the registry is divided already, or if
    /// the hub's manager is one of that registry's members.
    pub fn divide(self, registry: &ClusterRegistry) -> Result<Ownership, Error> {
        self.check_names()?;
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| format!("{}-{:08x}", self.host_name(), fastrand::u32(..)));
        let settings = ownership::Settings {
            client: self.leases,
            group: self.group,
            name,
            address: self.address,
            copies: self.copies,
            timing: self.timing,
        };
        Ownership::start(registry, settings)
    }

    fn host_name(&self) -> String {
        env::var("HOSTNAME").unwrap_or_else(|_| self.group.clone())
    }

    fn check_names(&self) -> Result<(), Error> {
        check_dns_label("the group", &self.group)?;
        check_dns_label("the namespace", self.leases.namespace())
    }
}

fn check_dns_label(what: &str, text: &str) -> Result<(), Error> {
    crate::resource::is_dns_label(text).then_some(()).ok_or_else(|| {
        Error::invalid_input(format!(
            "{what} is {text:?}, but must have 1 to 63 lower-case letters, digits and dashes, and no dash at either end"
        ))
    })
}
