//! The limits that a transport keeps, and what it shares with others.

use std::{sync::Arc, time::Duration};

use super::{credentials::Issuers, tls::SystemRoots};
use crate::{
    Options,
    context::{Beat, Tasks},
};

/// What the transports of one registry have in common. Clones share the issuers and the roots.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Covers the name lookup, the proxy, TLS and the HTTP/2 greeting together.
    pub(super) connect_timeout: Duration,
    pub(super) ping_interval: Duration,
    pub(super) ping_timeout: Duration,
    pub(crate) beat: Beat,
    /// How long an exec plugin, or an OIDC refresh, may take.
    pub(super) exec_timeout: Duration,
    /// Owns every task of a transport, and through them its sockets.
    pub(super) tasks: Tasks,
    pub(super) issuers: Arc<Issuers>,
    pub(super) system_roots: Arc<SystemRoots>,
}

impl Settings {
    /// `tasks` keeps the runs of plugins even if the rest is [handed on](Self::owned_by), since
    /// several members may wait for one run.
    pub(crate) fn new(options: &Options, tasks: &Tasks) -> Self {
        Self {
            connect_timeout: options.connect_timeout,
            ping_interval: options.ping_interval,
            ping_timeout: options.ping_timeout,
            beat: Beat::default(),
            exec_timeout: options.exec_timeout,
            tasks: tasks.clone(),
            issuers: Arc::new(Issuers::new(tasks)),
            system_roots: Arc::default(),
        }
    }

    /// The same, for transports that end when `tasks` is cancelled.
    pub(crate) fn owned_by(&self, tasks: &Tasks) -> Self {
        Self { tasks: tasks.clone(), ..self.clone() }
    }
}
