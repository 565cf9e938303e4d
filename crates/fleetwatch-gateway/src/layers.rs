//! What every request passes on its way to a handler. [`stack`] lists it from the outside in.

mod audit;
mod authenticate;
mod authorize;
mod connect;
mod limit;

use std::sync::Arc;

use tower::{ServiceBuilder, service_fn, util::BoxCloneSyncService};

pub use self::audit::AuditEvent;
pub(crate) use self::{
    audit::{Audit, AuditSink},
    authenticate::Authenticate,
    authorize::Authorize,
    connect::{Connect, StreamRecorder},
    limit::Limit,
};
use crate::{
    body::Reply,
    failure::Failure,
    handlers::Handlers,
    request::{Authenticated, Request},
};

/// The layers further in, and the handlers behind them.
pub(crate) type Next<R> = BoxCloneSyncService<R, Reply, Failure>;

pub(crate) fn stack(
    audit: Audit,
    authenticate: Authenticate,
    limit: Limit,
    authorize: Authorize,
    connect: Connect,
    handlers: Handlers,
) -> Next<Request> {
    let handlers = Arc::new(handlers);
    let dispatch = service_fn(move |request: Authenticated| {
        let handlers = Arc::clone(&handlers);
        async move { handlers.dispatch(request).await }
    });
    ServiceBuilder::new()
        .layer(Layer::new(audit))
        .layer(Layer::new(authenticate))
        .layer(Layer::new(limit))
        .layer(Layer::new(authorize))
        .layer(Layer::new(connect))
        .service(Next::new(dispatch))
}

/// One step on a request's way, written as an `async fn`.
trait Middleware: Send + Sync + 'static {
    type Request: Send + 'static;
    /// What it passes on.
    type Passed: Send + 'static;

    fn call(
        &self,
        request: Self::Request,
        next: Next<Self::Passed>,
    ) -> impl Future<Output = Result<Reply, Failure>> + Send;
}

/// Makes a tower layer of a [`Middleware`].
struct Layer<M>(Arc<M>);

impl<M> Layer<M> {
    fn new(middleware: M) -> Self {
        Self(Arc::new(middleware))
    }
}

impl<M: Middleware> tower::Layer<Next<M::Passed>> for Layer<M> {
    type Service = Next<M::Request>;

    fn layer(&self, next: Next<M::Passed>) -> Self::Service {
        let (middleware, next) = (Arc::clone(&self.0), Arc::new(next));
        Next::new(service_fn(move |request| {
            let (middleware, next) = (Arc::clone(&middleware), Next::clone(&next));
            async move { middleware.call(request, next).await }
        }))
    }
}
