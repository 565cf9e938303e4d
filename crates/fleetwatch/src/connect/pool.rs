//! The connections to one server.
//!
//! hyper-util's pool does not fit. It dials once for each request that arrives before the first
//! handshake has shown the protocol, and it queues requests past the server's stream limit, which
//! is 100 in kube-apiserver, behind watches that never end.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;

use super::{
    dial::{Alpn, Route},
    failure,
    http2::{self, Http2Connection, StreamPermit},
    single_flight::{Outcome, SingleFlight},
    stopped,
    tls::Tls,
};
use crate::{Error, Reason};

/// How often a request that the server has not looked at is offered to another connection.
const MAX_RESENDS: usize = 8;
const MAX_IDLE_HTTP1: usize = 4;

pub(crate) type ResponseBody = UnsyncBoxBody<Bytes, Error>;

pub(super) struct Pool {
    route: Arc<Route>,
    state: Arc<Mutex<Connections>>,
    dialling: SingleFlight<()>,
}

#[derive(Default)]
struct Connections {
    /// The protocol that the server chose for the last connection.
    protocol: Option<Protocol>,
    /// Each connection comes with the generation of the TLS configuration that made it.
    http2: Vec<(u64, Arc<Http2Connection>)>,
    idle: Vec<(u64, http1::SendRequest<Body>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http1,
    Http2,
}

enum Dialled {
    Http1(http1::SendRequest<Body>),
    Http2(Arc<Http2Connection>),
}

/// What one request travels on.
enum Channel {
    Http1 { sender: http1::SendRequest<Body>, generation: u64, was_idle: bool },
    Http2(StreamPermit),
}

impl Pool {
    pub(super) fn new(route: Route) -> Self {
        Self { route: Arc::new(route), state: Arc::default(), dialling: SingleFlight::default() }
    }

    pub(super) fn is_http2(&self) -> bool {
        self.state.lock().protocol == Some(Protocol::Http2)
    }

    /// Makes later requests open new connections. Running requests keep theirs.
    pub(super) fn forget_connections(&self) {
        let mut state = self.state.lock();
        state.http2.clear();
        state.idle.clear();
    }

    /// Sends a request whose URI is a path and a query below the server's address.
    pub(super) async fn send(
        &self,
        request: &Request<Bytes>,
        tls: Option<&Tls>,
    ) -> Result<Response<ResponseBody>, Error> {
        let mut resends = 0;
        loop {
            let mut channel = self.channel(request, tls).await?;
            let addressed = self.address(request, &channel)?;
            let sent = match &mut channel {
                Channel::Http1 { sender, .. } => {
                    // An idle connection may still be finishing its last response. If it has closed
                    // instead, the send says so.
                    let _ = sender.ready().await;
                    sender.try_send_request(addressed).await
                }
                Channel::Http2(permit) => permit.sender().try_send_request(addressed).await,
            };
            let mut failed = match sent {
                Ok(response) => {
                    let (route, pool) = (self.route.clone(), Arc::downgrade(&self.state));
                    return Ok(response.map(|body| {
                        PooledBody { body, channel: Some(channel), route, pool }.boxed_unsync()
                    }));
                }
                Err(failed) => failed,
            };
            let never_left = failed.take_message().is_some();
            let error = failed.into_error();
            let can_resend = match &channel {
                // A server may close an idle connection just as it is taken.
                Channel::Http1 { was_idle, .. } => {
                    *was_idle && (never_left || request.method().is_safe())
                }
                Channel::Http2(permit) if never_left || was_not_processed(&error) => {
                    permit.retire();
                    true
                }
                Channel::Http2(_) => false,
            };
            resends += 1;
            if !can_resend || resends > MAX_RESENDS {
                return Err(failure::describe(
                    &format!("no answer from {}", self.route.address),
                    &error,
                ));
            }
        }
    }

    async fn channel(&self, request: &Request<Bytes>, tls: Option<&Tls>) -> Result<Channel, Error> {
        let generation = tls.map_or(0, |tls| tls.generation);
        if needs_own_connection(request)
            && let Dialled::Http1(sender) = dial(&self.route, tls, Alpn::Http1).await?
        {
            return Ok(Channel::Http1 { sender, generation, was_idle: false });
        }
        let mut unusable_dials = 0;
        while unusable_dials <= MAX_RESENDS {
            let protocol = {
                let mut state = self.state.lock();
                if let Some(channel) = state.take(generation, is_watch(request)) {
                    return Ok(channel);
                }
                unusable_dials +=
                    usize::from(state.http2.iter().all(|(_, connection)| !connection.is_busy()));
                state.protocol
            };
            if protocol == Some(Protocol::Http1) {
                match dial(&self.route, tls, Alpn::Any).await? {
                    Dialled::Http1(sender) => {
                        return Ok(Channel::Http1 { sender, generation, was_idle: false });
                    }
                    shared => self.state.lock().add(generation, shared),
                }
                continue;
            }
            let start = |_| {
                let (route, state, tls) = (self.route.clone(), self.state.clone(), tls.cloned());
                async move {
                    let dialled = dial(&route, tls.as_ref(), Alpn::Any).await?;
                    state.lock().add(generation, dialled);
                    Ok(())
                }
            };
            // A dial may have ended since the pool was searched.
            let serves =
                |last: &Outcome<()>| last.result.is_ok() && self.state.lock().has_room(generation);
            self.dialling.get(&self.route.settings.tasks, serves, start).await?;
        }
        Err(http2::closed(&self.route))
    }

    fn address(&self, request: &Request<Bytes>, channel: &Channel) -> Result<Request<Body>, Error> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::try_from(format!("{}{path}", self.route.address)).map_err(|error| {
            Error::invalid_input(format!("the request's URL is not valid: {error}"))
        })?;
        let mut addressed = request.clone().map(Body::from);
        *addressed.uri_mut() = uri.clone();
        if let Channel::Http1 { .. } = channel {
            if let Some(host) =
                uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok())
            {
                addressed.headers_mut().insert(header::HOST, host);
            }
            match self.route.forwarding_proxy() {
                Some(proxy) => {
                    let login = proxy
                        .password
                        .as_ref()
                        .map(|login| (header::PROXY_AUTHORIZATION, login.header()));
                    addressed.headers_mut().extend(login);
                }
                None => {
                    *addressed.uri_mut() =
                        uri.path_and_query().cloned().map(Uri::from).unwrap_or_default()
                }
            }
        }
        Ok(addressed)
    }
}

impl Connections {
    fn add(&mut self, generation: u64, dialled: Dialled) {
        match dialled {
            Dialled::Http1(sender) => {
                self.protocol = Some(Protocol::Http1);
                self.idle.push((generation, sender));
            }
            Dialled::Http2(connection) => {
                self.protocol = Some(Protocol::Http2);
                self.http2.push((generation, connection));
            }
        }
    }

    /// Lets go of what is closed, or was made with older certificates. Responses that are still
    /// being read keep their connections.
    fn prune(&mut self, generation: u64) {
        self.http2.retain(|(made, connection)| *made >= generation && connection.is_open());
        self.idle.retain(|(made, sender)| *made >= generation && !sender.is_closed());
    }

    fn has_room(&mut self, generation: u64) -> bool {
        self.prune(generation);
        self.protocol == Some(Protocol::Http1)
            || self.http2.iter().any(|(_, connection)| connection.reserve_stream().is_some())
    }

    fn take(&mut self, generation: u64, is_watch: bool) -> Option<Channel> {
        self.prune(generation);
        if let Some(permit) =
            self.http2.iter().find_map(|(_, connection)| connection.reserve_stream())
        {
            return Some(Channel::Http2(permit));
        }
        // A watch never takes the last idle connection, which is left for the probes. HTTP/1.1 has
        // no pings, so if a middlebox silently drops all connections, only a probe that hangs on an
        // old one shows that the watches are dead too.
        if is_watch && self.idle.len() == 1 {
            return None;
        }
        let (generation, sender) = self.idle.pop()?;
        Some(Channel::Http1 { sender, generation, was_idle: true })
    }
}

async fn dial(route: &Route, tls: Option<&Tls>, alpn: Alpn) -> Result<Dialled, Error> {
    let dial = async {
        let (stream, is_http2) = route.open(tls.map(|tls| &*tls.config), alpn).await?;
        if is_http2 {
            return Ok(Dialled::Http2(Arc::new(Http2Connection::handshake(stream, route).await?)));
        }
        // A watch keeps its read buffer for life, and by default a list would grow that to 400 KiB.
        let handshake =
            http1::Builder::new().max_buf_size(64 << 10).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(|error| route.failed(&error))?;
        // The task ends when the sender, the request's future or the response's body is dropped.
        route.settings.tasks.spawn(connection.with_upgrades().map(drop));
        Ok(Dialled::Http1(sender))
    };
    let limit = route.settings.connect_timeout;
    // Boxed, so that the handshakes' state is not part of every request's future.
    tokio::time::timeout(limit, Box::pin(dial)).await.unwrap_or_else(|_| {
        Err(Error::new(
            Reason::Unreachable,
            format!("{}: timed out after {limit:?}", route.cannot_connect()),
        ))
    })
}

/// HTTP/2 cannot switch protocols, as `exec` and `port-forward` need to. A caller asks to close the
/// connection in order to keep a long answer, such as a log, apart from the watches.
fn needs_own_connection(request: &Request<Bytes>) -> bool {
    let headers = request.headers();
    headers.contains_key(header::UPGRADE)
        || headers.get(header::CONNECTION).is_some_and(|value| value == "close")
}

fn is_watch(request: &Request<Bytes>) -> bool {
    let query = request.uri().query().unwrap_or_default();
    query.split('&').any(|pair| matches!(pair, "watch=1" | "watch=true"))
}

/// Whether the server said that it has not looked at the request. kube-apiserver turns requests
/// away like this when it shuts down, when it sheds load, and after each 401.
fn was_not_processed(error: &hyper::Error) -> bool {
    failure::causes(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| {
        let is_graceful = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        is_graceful || error.reason() == Some(h2::Reason::REFUSED_STREAM)
    })
}

/// A response's body. It keeps its stream or its connection until it has been read.
struct PooledBody {
    body: Incoming,
    channel: Option<Channel>,
    route: Arc<Route>,
    pool: Weak<Mutex<Connections>>,
}

impl PooledBody {
    fn release(&mut self) {
        if let Some(Channel::Http1 { sender, generation, .. }) = self.channel.take()
            && let Some(pool) = self.pool.upgrade()
        {
            let mut pool = pool.lock();
            if pool.idle.len() < MAX_IDLE_HTTP1 {
                pool.idle.push((generation, sender));
            }
        }
    }
}

impl http_body::Body for PooledBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() {
            self.release();
        }
        let broke = |error| {
            if self.route.settings.tasks.is_cancelled() {
                return stopped();
            }
            failure::describe(&format!("the connection to {} broke", self.route.address), &error)
        };
        Poll::Ready(frame.map(|frame| frame.map_err(broke)))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
