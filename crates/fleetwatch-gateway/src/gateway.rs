//! The service.

use std::{
    convert::Infallible,
    fmt, io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Buf;
use futures::{FutureExt, future::BoxFuture};
use http::Response;
use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tower::{BoxError, ServiceExt};

use crate::{
    Body, GatewayStats, PeerService,
    body::Content,
    failure::Failure,
    layers::Next,
    readiness::Readiness,
    request::{Request, RequestInfo, Upgrade},
};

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
///     stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
/// ) -> Result<(), tower::BoxError> {
///     let server = auto::Builder::new(TokioExecutor::new());
///     let service = TowerToHyperService::new(gateway);
///     // Shells, and watches over WebSocket, take over their connection.
///     server.serve_connection_with_upgrades(TokioIo::new(stream), service).await
/// }
/// ```
///
/// The service is always ready to be called, and never fails: a refusal is a response with a
/// Kubernetes `Status`, such as 429 past a limit. Its futures need a tokio runtime.
///
/// # Absence is true
///
/// The fleet's views are 503 until the first sync has settled, and a member's view until that member
/// has synced. A get that finds nothing is 503 too while a member that could hold the object has no
/// data. An outage never shows as a delete. Nor does a cache that is replaced, which expires the
/// watches that it concerns.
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
pub struct Gateway(Arc<Running>);

pub(crate) struct Running {
    pub(crate) service: Next<Request>,
    pub(crate) readiness: Readiness,
    pub(crate) stats: Box<dyn Fn() -> GatewayStats + Send + Sync>,
    pub(crate) peer_service: Option<PeerService>,
    pub(crate) _tasks: JoinSet<()>,
}

impl Gateway {
    pub(crate) fn new(running: Running) -> Self {
        Self(Arc::new(running))
    }

    /// Whether the first sync has settled, and it is neither draining nor cut off from its informer.
    /// A member that is down does not matter, nor one that is still syncing after the
    /// [`ready_timeout`](crate::GatewayBuilder::ready_timeout).
    pub fn is_ready(&self) -> bool {
        self.0.readiness.is_ready()
    }

    /// Waits until it [is ready](Self::is_ready), and returns `false` if it never will be again.
    /// Cancelling the wait changes nothing.
    pub async fn wait_ready(&self) -> bool {
        self.0.readiness.wait_ready().await
    }

    /// What the other replicas have to reach, if it is [sharded](crate::GatewayBuilder::sharded).
    pub fn peer_service(&self) -> Option<PeerService> {
        self.0.peer_service.clone()
    }

    /// Its counters now.
    pub fn stats(&self) -> GatewayStats {
        (self.0.stats)()
    }

    /// Ends the open watches cleanly, breaks off the streams to pods, and refuses new ones of both,
    /// for good, so that a server can shut down gracefully. Gets and lists are still answered.
    pub fn drain(&self) {
        self.0.readiness.draining.cancel();
    }
}

impl<B> tower::Service<http::Request<B>> for Gateway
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

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        let body = body.map_frame(move |frame| frame.map_data(to_bytes));
        let body = body.map_err(io::Error::other).boxed_unsync();
        let running = Arc::clone(&self.0);
        async move {
            let request = Request {
                info: RequestInfo::parse(&parts),
                upgrade: Upgrade::take(&mut parts),
                headers: parts.headers,
                body,
                audit_details: Arc::default(),
            };
            let reply = running.service.clone().oneshot(request).await;
            Ok(reply.unwrap_or_else(Failure::into_reply).map(Content::start))
        }
        .boxed()
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("is_ready", &self.is_ready()).finish_non_exhaustive()
    }
}
