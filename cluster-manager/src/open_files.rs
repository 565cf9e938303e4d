//! How the limit on open files is shared out, so that neither members nor clients can use it up.

use fleetwatch::ClusterRegistry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The least that is kept for the listening sockets, the runtime, files, plugins and the hub.
const MIN_RESERVE: usize = 24;

/// The least that each listener and the members get, however low the limit is.
const MIN_SHARE: usize = 4;

/// Each member and each client takes a socket, and shells often allow only 1,024.
pub(crate) fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// How many connections each user of sockets may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shares {
    pub(crate) admin: usize,
    pub(crate) members: usize,
    /// The gateway has this many whatever the members do, and more while they need fewer.
    pub(crate) gateway: usize,
}

impl Shares {
    /// Those of this process.
    pub(crate) fn get() -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        let limit: usize = limit.unwrap_or(usize::MAX);
        let (admin, gateway) = ((limit / 32).max(MIN_SHARE), (limit / 16).max(MIN_SHARE));
        let others = (limit / 32).max(MIN_RESERVE) + admin + gateway;
        Self { admin, gateway, members: limit.saturating_sub(others).max(MIN_SHARE) }
    }

    /// How many streams to pods there may be. Each takes one of the members' connections, and the
    /// members must be able to connect again however many are open.
    pub(crate) fn streams(self) -> usize {
        self.members / 4
    }

    /// What the gateway may have now. It leaves the members some room to grow into.
    pub(crate) fn gateway_beside(self, registry: &ClusterRegistry) -> usize {
        self.members.saturating_sub(registry.stats().connections).max(self.gateway)
    }
}
