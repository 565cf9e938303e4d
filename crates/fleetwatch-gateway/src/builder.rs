//! The options of a gateway.

use std::{fmt, time::Duration};

use fleetwatch::{ClusterRegistry, Informer};
use futures::{FutureExt, future::BoxFuture};

use crate::{Gateway, access::Fingerprint};

/// Options for a [`Gateway`], from [`Gateway::builder`].
///
/// ```
/// # use fleetwatch::{ClusterRegistry, Informer, kube::Client};
/// # use fleetwatch_gateway::Gateway;
/// # fn example(registry: &ClusterRegistry, pods: Informer, hub: Client) {
/// let gateway = Gateway::builder(registry, pods).hub(hub).max_watches(500).start();
/// # }
/// ```
///
/// With neither a [`token`](Self::token) nor a [`hub`](Self::hub), the gateway lets no one in. An
/// option that is set twice keeps its last value, but for [`hold_until`](Self::hold_until). Nothing
/// runs before [`start`](Self::start).
#[must_use]
pub struct GatewayBuilder {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
    pub(crate) token: Option<Fingerprint>,
    pub(crate) hub: Option<kube::Client>,
    pub(crate) holds: Vec<BoxFuture<'static, ()>>,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) requests: usize,
    pub(crate) watches: usize,
    pub(crate) log_bytes: usize,
    pub(crate) snapshots: usize,
    pub(crate) snapshot_age: Duration,
    pub(crate) review_age: Duration,
}

impl GatewayBuilder {
    pub(crate) fn new(registry: ClusterRegistry, informer: Informer) -> Self {
        let limits = Limits {
            requests: 400,
            watches: 10_000,
            log_bytes: 64 << 20,
            snapshots: 64,
            snapshot_age: Duration::from_secs(300),
            review_age: Duration::from_secs(10),
        };
        Self { registry, informer, token: None, hub: None, holds: Vec::new(), limits }
    }

    /// Gives every right to this bearer token. Only a hash of it is kept. White space around it,
    /// such as the newline that ends a file, is no part of it.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        Self { token: Some(Fingerprint::of(token.as_ref().trim().as_bytes())), ..self }
    }

    /// Has other bearer tokens checked in this cluster, where the client must be allowed to create
    /// TokenReviews and SubjectAccessReviews. A user needs two rights:
    ///
    /// 1. `get` on `memberclusters/proxy` in `fleetwatch.dev`: unnamed for the whole fleet, or by
    ///    name for each member that the request names.
    /// 2. The request's own verb, resource, namespace and name, in the group `read.fleetwatch.dev`
    ///    for the core group and `GROUP.read.fleetwatch.dev` for any other.
    pub fn hub(self, client: kube::Client) -> Self {
        Self { hub: Some(client), ..self }
    }

    /// Answers 503 until `future` has completed, and the informer has settled after that.
    ///
    /// Use it where the watches are declared after the start, so that a set which is still empty
    /// does not pass for a synced one. After several calls it waits for them all.
    pub fn hold_until(mut self, future: impl Future<Output = ()> + Send + 'static) -> Self {
        self.holds.push(future.boxed());
        self
    }

    /// How many requests other than watches may be in flight; more get 429. The default is 400.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.limits.requests = requests;
        self
    }

    /// How many watches may be open; more get 429. The default is 10,000.
    pub fn max_watches(mut self, watches: usize) -> Self {
        self.limits.watches = watches;
        self
    }

    /// How much memory the log of changes may keep alive. A watch that falls off its end gets 410.
    /// The default is 64 MiB.
    ///
    /// A member's list, join or leave counts only once it is a minute old. Encoded events, which
    /// watches share, take up to 16 MiB besides.
    pub fn max_log_bytes(mut self, bytes: usize) -> Self {
        self.limits.log_bytes = bytes;
        self
    }

    /// How many paged lists can be continued. Past that, the one that has waited longest gets 410.
    /// The default is 64.
    pub fn max_snapshots(mut self, snapshots: usize) -> Self {
        self.limits.snapshots = snapshots;
        self
    }

    /// How long after its first page a list can be continued. The default is five minutes.
    pub fn max_snapshot_age(mut self, age: Duration) -> Self {
        self.limits.snapshot_age = age;
        self
    }

    /// How long an answer of the [`hub`](Self::hub) is reused. The default is ten seconds.
    pub fn max_review_age(mut self, age: Duration) -> Self {
        self.limits.review_age = age;
        self
    }

    /// Makes the gateway, which starts to follow the informer in the background.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start(self) -> Gateway {
        Gateway::start(self)
    }
}

impl fmt::Debug for GatewayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatewayBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
