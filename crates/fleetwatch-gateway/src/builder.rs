//! The options of a gateway, and how its parts are put together.

use std::{collections::BTreeSet, fmt, io, sync::Arc, time::Duration};

use fleetwatch::{ClusterRegistry, Informer, InformerManager, Ownership};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    AuditEvent, Gateway, GatewayStats, PassThrough, PeerService,
    access::{Authenticator, Authorizer, Fingerprint},
    backend::Local,
    failure::Failure,
    gateway::Running,
    handlers::{Handlers, MemberReads, Parts, Reads, Scans, Schemas, Snapshots},
    layers::{self, Audit, AuditSink, Authenticate, Authorize, Connect, Limit, StreamRecorder},
    quota::Quota,
    readiness::Readiness,
    roster::{self, Roster, Summary},
    shards::{self, LocalRoutes, Shards},
    stats::Counters,
    store::Startup,
};

/// Longer timeouts are cut to this, which an `Instant` can always hold.
const YEAR: Duration = Duration::from_hours(365 * 24);

/// How often what earlier requests have left behind is freed.
const SWEEP: Duration = Duration::from_secs(5);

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
/// option that is set twice keeps its last value, but for those that say otherwise.
/// Nothing runs before [`start`](Self::start).
#[must_use]
pub struct GatewayBuilder {
    registry: ClusterRegistry,
    informer: Informer,
    token: Option<Fingerprint>,
    hub: Option<kube::Client>,
    holds: Vec<BoxFuture<'static, ()>>,
    audit_sinks: Vec<AuditSink>,
    pass_through: BTreeSet<PassThrough>,
    stream_recorders: Vec<StreamRecorder>,
    sharding: Option<(Ownership, shards::Connect)>,
    limits: Limits,
}

#[derive(Clone, Copy, Debug)]
struct Limits {
    requests: usize,
    watches: usize,
    streams: usize,
    log_bytes: usize,
    snapshots: usize,
    snapshot_age: Duration,
    review_age: Duration,
    request_timeout: Duration,
    query_timeout: Duration,
    ready_timeout: Duration,
}

impl Gateway {
    /// Starts on a gateway that serves whatever `informer` caches, now and later.
    ///
    /// The informer must be one of `registry`. If it is not, the gateway logs an error, is never
    /// ready, and answers 503 with that cause.
    pub fn builder(registry: &ClusterRegistry, informer: Informer) -> GatewayBuilder {
        let limits = Limits {
            requests: 400,
            watches: 10_000,
            streams: 1000,
            log_bytes: 64 << 20,
            snapshots: 64,
            snapshot_age: Duration::from_mins(5),
            review_age: Duration::from_secs(10),
            request_timeout: Duration::from_mins(5),
            query_timeout: Duration::from_secs(30),
            ready_timeout: Duration::from_secs(30),
        };
        GatewayBuilder {
            registry: registry.clone(),
            informer,
            token: None,
            hub: None,
            holds: Vec::new(),
            audit_sinks: Vec::new(),
            pass_through: BTreeSet::new(),
            stream_recorders: Vec::new(),
            sharding: None,
            limits,
        }
    }
}

impl GatewayBuilder {
    /// Lets this bearer token read everything. Only a hash of it is kept. White space around it,
    /// such as the newline that ends a file, is no part of it.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        Self { token: Some(Fingerprint::of(token.as_ref().trim().as_bytes())), ..self }
    }

    /// Has other bearer tokens checked in this cluster, where the client must be allowed to create
    /// TokenReviews and SubjectAccessReviews. A reader needs one of two pairs of rights:
    ///
    /// | To open a member | To allow the read |
    /// |---|---|
    /// | `get` on `memberclusters/proxy` in `fleetwatch.dev` | Its verb, resource, namespace and name, in `read.fleetwatch.dev` |
    /// | `get` on `memberclusters` in `access.fleetwatch.dev` | Its verb, resource and namespace, in `access.fleetwatch.dev`, for that member |
    ///
    /// A resource outside the core group has its own group in front, as in
    /// `apps.read.fleetwatch.dev`. A rule picks members with `resourceNames`, each of which is a name
    /// or a label as `KEY=VALUE`. In `access.fleetwatch.dev` it can start with `NAMESPACE@`.
    pub fn hub(self, client: kube::Client) -> Self {
        Self { hub: Some(client), ..self }
    }

    /// Passes these streams on to the member that has the pod, with that member's own credentials.
    /// By default none is. The pod must be cached, and the server must allow upgrades.
    ///
    /// Without a [`hub`](Self::hub), the [`token`](Self::token) may open them. With one it may not:
    /// a user needs `get` on `pods/log`, or `create` on `pods/exec`, `pods/attach` or
    /// `pods/portforward`, in `access.fleetwatch.dev`, and each member has to
    /// [opt in](PassThrough::ANNOTATION). All that is checked again every ten minutes.
    pub fn pass_through(self, streams: impl IntoIterator<Item = PassThrough>) -> Self {
        Self { pass_through: streams.into_iter().collect(), ..self }
    }

    /// Awaits `record` for each stream that has been allowed, before the member hears of it. If that
    /// fails, the stream is refused with 503. After several calls each is awaited.
    pub fn before_stream<F>(
        mut self,
        record: impl Fn(&AuditEvent) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        self.stream_recorders.push(Box::new(move |event| record(event).boxed()));
        self
    }

    /// Serves the whole fleet, although `ownership` divides the registry's members among replicas.
    ///
    /// Each replica has to publish an [address](fleetwatch::Replica::address), and serve its
    /// [`Gateway::peer_service`] there. `connect` makes a client for such an address. A member that
    /// moves stays cached here until its new holders have its data.
    ///
    /// Readers see these differences. A watch gets 410 when one of its members comes to be read from
    /// another replica. An object in a get or a list has the `resourceVersion` of that answer, and not
    /// that of its last change. A continue token works only with the first page's selectors.
    pub fn sharded(
        self,
        ownership: &Ownership,
        connect: impl Fn(&str) -> Result<kube::Client, fleetwatch::Error> + Send + Sync + 'static,
    ) -> Self {
        Self { sharding: Some((ownership.clone(), Box::new(connect))), ..self }
    }

    /// Answers 503 until `future` has completed, and the informer has settled after that.
    ///
    /// Use it where the watches are declared after the start, so that a set which is still empty
    /// does not pass for a synced one. After several calls it waits for them all.
    pub fn hold_until(mut self, future: impl Future<Output = ()> + Send + 'static) -> Self {
        self.holds.push(future.boxed());
        self
    }

    /// The first sync counts as settled once no cache has finished its first list for this long.
    /// Those that are still listing are then members without data. The default is 30 seconds.
    ///
    /// The time starts when every [hold](Self::hold_until) has ended.
    pub fn ready_timeout(mut self, timeout: Duration) -> Self {
        self.limits.ready_timeout = timeout.min(YEAR);
        self
    }

    /// Calls `sink` once for each request, refusals included, when its answer has been written or
    /// broken off. A watch is therefore reported at its end. After several calls each sink is told.
    ///
    /// It runs on the request's own task, so it must neither block nor panic.
    pub fn audit(mut self, sink: impl Fn(&AuditEvent) + Send + Sync + 'static) -> Self {
        self.audit_sinks.push(Arc::new(sink));
        self
    }

    /// How long a request other than a watch or a stream may take, to the last byte of its answer. Past that it
    /// gets 504, or its answer is broken off. The default is five minutes.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.limits.request_timeout = timeout.min(YEAR);
        self
    }

    /// How long a field selector may take to find its objects, or a report to count or sort them.
    /// Past that the request gets 504. The default is 30 seconds.
    pub fn query_timeout(mut self, timeout: Duration) -> Self {
        self.limits.query_timeout = timeout.min(YEAR);
        self
    }

    /// How many requests other than watches may be in flight; more get 429. The default is 400.
    ///
    /// Users share them fairly. One who is alone may have 95%. When all are taken, a user who has
    /// at least two fewer than another gets the place of that other's newest request.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.limits.requests = requests;
        self
    }

    /// How many watches may be open; more get 429. The default is 10,000. Users share them as they
    /// share [requests](Self::max_requests).
    pub fn max_watches(mut self, watches: usize) -> Self {
        self.limits.watches = watches;
        self
    }

    /// How many [streams](Self::pass_through) may be open; more get 429. The default is 1,000. Each
    /// holds a connection to a member, and also counts as a [watch](Self::max_watches).
    pub fn max_streams(mut self, streams: usize) -> Self {
        self.limits.streams = streams;
        self
    }

    /// How much memory the log of changes may keep alive. A watch that falls off its end gets 410.
    /// The default is 64 MiB.
    ///
    /// The member whose changes take the most loses its oldest first. A member's list, join or leave
    /// counts only once it is a minute old. What watches share of the latest changes takes up to
    /// 20 MiB besides.
    pub fn max_log_bytes(mut self, bytes: usize) -> Self {
        self.limits.log_bytes = bytes;
        self
    }

    /// How many paged lists can be continued. Past that, the user who has the most gets 410 for the
    /// one that has waited longest. The default is 64.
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
        let Self { registry, informer, hub, limits, mut holds, .. } = self;
        let (readiness, counters) = (Readiness::default(), Arc::<Counters>::default());
        let (shards, connect) =
            self.sharding.map(|(ownership, connect)| (Shards::new(ownership), connect)).unzip();
        let local =
            Arc::new(Local::new(registry.clone(), informer, readiness.clone(), limits.log_bytes));
        let backend = shards
            .as_ref()
            .map_or_else(|| local.clone(), |own| local.showing(&own.mirror.catalog).into());
        let (roster, follow_members) = follow_members(&registry, shards.clone());
        let snapshots = Arc::new(Snapshots::new(limits.snapshots, limits.snapshot_age));
        let (draining, scans) = (readiness.draining.clone(), Scans::new(limits.query_timeout));
        let reads = Arc::new(Reads::new(
            backend.clone(),
            snapshots.clone(),
            scans,
            draining.clone(),
            counters.clone(),
            shards.clone(),
        ));
        let authorizer = Arc::new(Authorizer::new(hub.clone(), limits.review_age, backend.clone()));
        let authenticator = Arc::new(Authenticator::new(self.token, hub, limits.review_age));
        let schemas = Arc::new(Schemas::new());

        let mut tasks = JoinSet::new();
        tasks.spawn(follow_members);
        let peer_service = shards.clone().zip(connect).map(|(shards, connect)| {
            let parts = Arc::new(Parts::new(
                reads.clone(),
                local.clone(),
                shards.clone(),
                readiness.clone(),
            ));
            holds.push(shards.mirror.settled().boxed());
            tasks.spawn(shards.run(registry, local.clone(), local_routes(&parts), connect));
            PeerService(parts)
        });
        if let Some(writer) = local.writer(Startup { holds, timeout: limits.ready_timeout }) {
            tasks.spawn(writer);
        }
        tasks.spawn(sweep(reads.clone(), authorizer.clone(), schemas.clone()));

        let requests = Quota::new(limits.requests, "requests in flight");
        let watches = Quota::new(limits.watches, "open watches");
        let streams = Quota::new(limits.streams, "open streams to pods");
        let service = layers::stack(
            Audit { sinks: self.audit_sinks.into(), counters: counters.clone() },
            Authenticate(authenticator.clone()),
            Limit {
                requests: requests.clone(),
                watches: watches.clone(),
                streams: streams.clone(),
                timeout: limits.request_timeout,
            },
            Authorize {
                authorizer: authorizer.clone(),
                backend: backend.clone(),
                reads: reads.clone(),
            },
            Connect {
                enabled: self.pass_through.clone(),
                recorders: self.stream_recorders,
                authenticator,
                authorizer: authorizer.clone(),
                backend: backend.clone(),
                reads: reads.clone(),
                draining: draining.clone(),
            },
            Handlers {
                backend: backend.clone(),
                reads,
                members: MemberReads { roster, draining },
                schemas,
                authorizer,
                pass_through: self.pass_through,
            },
        );
        let stats = Box::new(move || {
            let mirror = shards.as_ref().map(|own| &own.mirror);
            let (peers, unreachable_peers) =
                mirror.map(|own| own.peer_counts()).unwrap_or_default();
            GatewayStats {
                requests_in_flight: requests.used(),
                open_watches: watches.used(),
                open_streams: streams.used(),
                objects: local.objects(),
                log_bytes: local.log_bytes(),
                snapshots: snapshots.len(),
                peers,
                unreachable_peers,
                unheld_members: mirror.map_or(0, |own| own.unheld_members()),
                ..counters.totals()
            }
        });
        Gateway::new(Running { service, readiness, stats, peer_service, _tasks: tasks })
    }
}

/// In a sharded gateway, a member fares as its best holder says.
fn follow_members(
    registry: &ClusterRegistry,
    shards: Option<Arc<Shards>>,
) -> (watch::Receiver<Roster>, impl Future<Output = ()> + use<>) {
    let mirrored = shards.as_ref().map(|own| own.mirror.changes());
    let changes = stream::select(registry.member_changes(), stream::iter(mirrored).flatten());
    let summarize = move |member: &InformerManager| match &shards {
        Some(shards) => shards.mirror.summary(member.name()),
        None => Summary::of(member),
    };
    roster::follow(registry.clone(), changes.boxed(), summarize)
}

/// The mirror keeps these, and the parts keep the mirror, so they are held weakly.
fn local_routes(parts: &Arc<Parts>) -> LocalRoutes {
    let parts = Arc::downgrade(parts);
    Arc::new(move |route, body| {
        let (parts, route) = (parts.upgrade(), route.to_owned());
        async move { parts.ok_or_else(Failure::shutting_down)?.answer(&route, body).await }.boxed()
    })
}

async fn sweep(reads: Arc<Reads>, authorizer: Arc<Authorizer>, schemas: Arc<Schemas>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        reads.sweep();
        authorizer.sweep();
        schemas.sweep();
    }
}

impl fmt::Debug for GatewayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatewayBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
