//! The service, and the way of a request through it.

mod quota;

use std::{
    convert::Infallible,
    fmt, io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use fleetwatch::{ClusterRegistry, Informer};
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use parking_lot::RwLock;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

pub(crate) use self::quota::Quota;
use crate::{
    Body, GatewayBuilder, GatewayStats,
    access::Access,
    definition::Definitions,
    discovery,
    encode::Encoded,
    failure::Failure,
    index::{Fold, Index},
    read::{self, Snapshots},
    review,
    route::{self, Route, View},
    selection::Members,
    stats::Counters,
};

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// Answers Kubernetes clients from an informer's caches. See the [crate] for its views.
///
/// ```
/// use fleetwatch_gateway::Gateway;
/// use hyper_util::{
///     rt::{TokioExecutor, TokioIo},
///     server::conn::auto,
///     service::TowerToHyperService,
/// };
/// use tokio::io::{AsyncRead, AsyncWrite};
///
/// /// Answers one connection. kubectl sends its token only over TLS.
/// async fn serve(
///     gateway: Gateway,
///     stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
/// ) -> Result<(), tower::BoxError> {
///     let server = auto::Builder::new(TokioExecutor::new());
///     server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(gateway)).await
/// }
/// ```
///
/// The service is always ready to be called, and never fails: a refusal is a response with a
/// Kubernetes `Status`, such as 429 past a limit. Its futures need a tokio runtime.
///
/// # Absence is true
///
/// Everything is 503 until the first sync has settled. A get that finds nothing is 503 too while a
/// member that could hold the object has no data. An outage never shows as a delete. Nor does a
/// cache that is replaced, which expires the watches that it concerns.
///
/// # Ordering
///
/// The gateway puts the changes of all members in one order, and numbers them with its own
/// `resourceVersion`. A list and all its pages show one moment of that order. A watch from the
/// list's version gets every later change once, in order, or ends with 410. The gateway follows the
/// informer in the background, so it may be a moment behind that.
///
/// # Cancellation and drop
///
/// To drop a response's future or its [`Body`] cancels that request alone.
///
/// Clones are cheap, and are the same gateway. When the last is dropped the open watches end
/// cleanly, as they do when the registry stops. The informer is let go with the last [`Body`].
/// To shut down gracefully, call [`drain`](Self::drain), stop the server, and then the registry.
#[derive(Clone)]
pub struct Gateway {
    shared: Arc<Shared>,
    _fold: Arc<AbortOnDropHandle<()>>,
}

/// What requests and the background tasks share.
pub(crate) struct Shared {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
    pub(crate) index: RwLock<Index>,
    pub(crate) definitions: Definitions,
    pub(crate) snapshots: Snapshots,
    pub(crate) encoded: Encoded,
    pub(crate) access: Access,
    pub(crate) requests: Quota,
    pub(crate) watches: Quota,
    pub(crate) counters: Counters,
    /// Cancelled once the index holds the first sync.
    pub(crate) started: CancellationToken,
    pub(crate) draining: CancellationToken,
    /// Cancelled once the index no longer follows the informer.
    pub(crate) stopped: CancellationToken,
}

impl Gateway {
    /// Starts on a gateway that serves whatever `informer` caches, now and later. The informer must
    /// be one of `registry`.
    pub fn builder(registry: &ClusterRegistry, informer: Informer) -> GatewayBuilder {
        GatewayBuilder::new(registry.clone(), informer)
    }

    pub(crate) fn start(builder: GatewayBuilder) -> Self {
        let GatewayBuilder { registry, informer, token, hub, holds, limits } = builder;
        let shared = Arc::new(Shared {
            registry,
            informer,
            index: RwLock::new(Index::new(limits.log_bytes)),
            definitions: Definitions::default(),
            snapshots: Snapshots::new(limits.snapshots, limits.snapshot_age),
            encoded: Encoded::default(),
            access: Access::new(token, hub, limits.review_age),
            requests: Quota::new(limits.requests, "requests in flight"),
            watches: Quota::new(limits.watches, "open watches"),
            counters: Counters::default(),
            started: CancellationToken::new(),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let fold = tokio::spawn(Fold::new(Arc::clone(&shared)).run(holds));
        Self { shared, _fold: Arc::new(AbortOnDropHandle::new(fold)) }
    }

    /// Whether the first sync has settled, and it is neither draining nor cut off from its informer.
    /// A member that is down does not matter.
    pub fn is_ready(&self) -> bool {
        self.shared.started.is_cancelled() && !self.shared.draining.is_cancelled()
    }

    /// Waits until it [is ready](Self::is_ready), and returns `false` if it never will be again.
    /// Cancelling the wait changes nothing.
    pub async fn wait_ready(&self) -> bool {
        self.shared.draining.run_until_cancelled(self.shared.started.cancelled()).await;
        self.is_ready()
    }

    /// Its counters now.
    pub fn stats(&self) -> GatewayStats {
        let Shared { index, snapshots, requests, watches, counters, .. } = &*self.shared;
        let index = index.read();
        GatewayStats {
            requests: counters.requests.get(),
            denied: counters.denied.get(),
            throttled: counters.throttled.get(),
            unavailable: counters.unavailable.get(),
            expired: counters.expired.get(),
            requests_in_flight: requests.used(),
            open_watches: watches.used(),
            objects: index.objects(),
            log_bytes: index.log.bytes(),
            snapshots: snapshots.len(),
            objects_unpacked: counters.objects_unpacked.get(),
            events_sent: counters.events_sent.get(),
        }
    }

    /// Ends the open watches cleanly and refuses new ones, for good, so that a server can shut down
    /// gracefully. Gets and lists are still answered.
    pub fn drain(&self) {
        self.shared.draining.cancel();
    }

    async fn answer(&self, request: Request<RequestBody>) -> Result<Response<Body>, Failure> {
        let (shared, (parts, body)) = (&self.shared, request.into_parts());
        let identity = shared.access.authenticate(&parts.headers).await?;
        let (view, route) = route::parse(parts.uri.path())?;
        check_method(&parts.method, &route)?;
        shared.check_running()?;
        if let Route::Objects(target) = route {
            let (shared, query) = (Arc::clone(shared), parts.uri.query().unwrap_or(""));
            return read::answer(shared, &identity, (view, target), query, &parts.headers).await;
        }
        let _permit = shared.requests.admit()?;
        if let Route::Review(review) = route {
            return review::answer(shared, &identity, (view, review), &parts.headers, body).await;
        }
        // Anyone known may see what the fleet caches, but not which members it has.
        if view.member().is_some() {
            shared.access.authorize_members(&identity, &Members::of(&view)).await?;
            shared.check_member(&view)?;
        }
        match route {
            Route::Discovery(document) => {
                discovery::answer(shared, &view, &document, &parts.headers)
            }
            _ => Ok(healthy()),
        }
    }
}

impl Shared {
    fn check_running(&self) -> Result<(), Failure> {
        match (self.started.is_cancelled(), self.stopped.is_cancelled()) {
            (_, true) => Err(Failure::unavailable("the gateway's caches have been stopped")),
            (false, _) => Err(Failure::unavailable("the first sync has not settled yet")),
            (true, false) => Ok(()),
        }
    }

    pub(crate) fn check_member(&self, view: &View) -> Result<(), Failure> {
        let Some(name) = view.member() else { return Ok(()) };
        let is_indexed = self.index.read().members.contains_key(name);
        if is_indexed || self.registry.get(name).is_some() {
            return Ok(());
        }
        Err(Failure::not_found(format!("there is no member {name:?}")))
    }
}

fn check_method(method: &Method, route: &Route) -> Result<(), Failure> {
    let message = match (route, method) {
        (Route::Review(_), &Method::POST) => return Ok(()),
        (Route::Review(_), _) => "a review can only be created".to_owned(),
        (Route::Subresource(name), _) => {
            format!("the gateway serves no subresources, so ask the member itself for {name}")
        }
        (_, &Method::GET) => return Ok(()),
        _ => "the gateway is read-only, so write to the member itself".to_owned(),
    };
    Err(Failure::not_allowed(message))
}

fn healthy() -> Response<Body> {
    let mut response = Body::whole("ok").into_response(Vec::new());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

impl<B> tower::Service<Request<B>> for Gateway
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let request = request.map(|body| {
            let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
            body.map_frame(move |frame| frame.map_data(to_bytes))
                .map_err(io::Error::other)
                .boxed_unsync()
        });
        let gateway = self.clone();
        async move {
            let counters = &gateway.shared.counters;
            counters.requests.increment();
            Ok(gateway.answer(request).await.unwrap_or_else(|failure| {
                counters.count_failure(failure.code());
                failure.into_response()
            }))
        }
        .boxed()
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("is_ready", &self.is_ready()).finish_non_exhaustive()
    }
}
