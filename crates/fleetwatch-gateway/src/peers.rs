//! The service that the other replicas of a sharded gateway call.

use std::{
    convert::Infallible,
    fmt, io,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use tower::BoxError;

use crate::{
    Body,
    body::Content,
    failure::Failure,
    handlers::Parts,
    shards::{self, PREFIX},
};

/// A request names members, or up to a few hundred thousand objects.
const MAX_REQUEST_BYTES: usize = 64 << 20;

/// Answers the other replicas of a [sharded](crate::GatewayBuilder::sharded) gateway, at paths that
/// begin with `/peers/`. It comes from [`Gateway::peer_service`](crate::Gateway::peer_service).
///
/// **It checks no credentials, and gives out every object.** Serve it only to the other replicas, as
/// over TLS with client certificates. Use HTTP/2, since each read keeps some requests open.
#[derive(Clone)]
pub struct PeerService(pub(crate) Arc<Parts>);

impl<B> tower::Service<Request<B>> for PeerService
where
    B: http_body::Body<Data: Send> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (parts, (head, body)) = (Arc::clone(&self.0), request.into_parts());
        let answer = async move {
            let route =
                head.uri.path().strip_prefix(PREFIX).filter(|_| head.method == Method::POST);
            let route = route.ok_or_else(Failure::no_route)?;
            let body = Limited::new(body, MAX_REQUEST_BYTES)
                .collect()
                .await
                .map_err(Failure::bad_request)?;
            let (content, draining) =
                (parts.answer(route, body.to_bytes()).await?, parts.readiness.draining.clone());
            // Some answers never end by themselves, and would keep a server from shutting down.
            Ok(content.wrap_writer(|writer| async move {
                draining
                    .run_until_cancelled(writer)
                    .await
                    .unwrap_or_else(|| Err(io::Error::other("it is shutting down")))
            }))
        };
        let respond = |answer: Result<Content, Failure>| match answer {
            Ok(content) => Ok(Response::new(shards::frame(content.start()))),
            Err(failure) => Ok(failure.into_reply().map(Content::start)),
        };
        answer.map(respond).boxed()
    }
}

impl fmt::Debug for PeerService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerService").finish_non_exhaustive()
    }
}
