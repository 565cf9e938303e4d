//! Sends a member's requests, but only while the same cluster is known to answer.
//!
//! The next connection may reach another cluster, so whoever sees a connection end requests a
//! probe. Nothing more is sent until a probe that began after that request has found the same
//! cluster. The address and the credentials can be swapped at any time.

use std::{pin::Pin, sync::Arc, task::Poll};

use futures::{FutureExt, future::BoxFuture, stream};
use http::{Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Full, StreamBody};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) use crate::connect::stopped;
use crate::{
    Connection, Error, Reason,
    connect::{
        ResponseBody, Settings, Transport,
        refusal::{self, MAX_STATUS_BYTES},
        request,
    },
    context::{Observed, TimerAlignment},
    informer::Interruption,
};

#[derive(Debug)]
pub(super) struct MemberTransport {
    settings: Settings,
    state: Observed<TransportState>,
    /// Kept apart from `state`, which changes too often for every watch to be woken by it.
    interruptions: Arc<Observed<Interruptions>>,
    /// Whether another replica caches the member, so that this one sends it nothing.
    is_suspended: Observed<bool>,
    /// When a part of some response last arrived.
    last_received: Arc<Mutex<Instant>>,
}

/// The interruptions so far. Each has a number, so that a waiter can tell those that came after it
/// began to wait.
#[derive(Debug, Default)]
struct Interruptions {
    count: u64,
    latest: Option<(u64, Interruption)>,
    /// The latest interruption that ended an epoch or the member. It is kept by itself so that a
    /// waiter sees it even if another interruption follows at once.
    ending: Option<(u64, Interruption)>,
}

#[derive(Debug)]
struct TransportState {
    connection: Connection,
    transport: Transport,
    /// Identifies the present connection. It is the value of `probe_requests` when that was swapped
    /// in, so no request is sent on it before it has been probed.
    connection_id: u64,
    /// Counts the changes of address.
    address_changes: u64,
    /// Counts the clusters that have answered under the member's name.
    epoch: Epoch,
    /// How many probes have been requested.
    probe_requests: u64,
    /// The value of `probe_requests` when the last finished probe began.
    answered_requests: u64,
    probes: u64,
    failure: Option<Error>,
    stopped: bool,
}

/// Numbers the clusters that have answered under a member's name. A request that was made for an
/// earlier cluster fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// A probe that has begun.
pub(super) struct Probe {
    pub(super) transport: Transport,
    connection_id: u64,
    probe_requests: u64,
}

impl MemberTransport {
    pub(super) fn new(connection: &Connection, settings: &Settings) -> Self {
        let state = TransportState {
            connection: connection.clone(),
            transport: Transport::new(connection, settings),
            connection_id: 0,
            address_changes: 0,
            epoch: Epoch::default(),
            probe_requests: 1,
            answered_requests: 0,
            probes: 0,
            failure: None,
            stopped: false,
        };
        Self {
            settings: settings.clone(),
            state: Observed::new(state),
            interruptions: Arc::new(Observed::new(Interruptions::default())),
            is_suspended: Observed::new(false),
            last_received: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub(super) fn timer_alignment(&self) -> TimerAlignment {
        self.settings.timer_alignment
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.state.borrow().epoch
    }

    /// How many probes have been requested. It changes whenever the server may have restarted.
    pub(super) fn probe_requests(&self) -> u64 {
        self.state.borrow().probe_requests
    }

    pub(super) fn address_changes(&self) -> u64 {
        self.state.borrow().address_changes
    }

    /// Whether the server is known to be reached over HTTP/1.1. It is `false` for a client that the
    /// caller has supplied, whose protocol is not known.
    pub(super) fn is_http1(&self) -> bool {
        let state = self.state.borrow();
        state.connection.server().is_some() && !state.transport.has_pings()
    }

    pub(super) fn last_received(&self) -> Instant {
        *self.last_received.lock()
    }

    /// Why the last probe failed, if it did.
    pub(super) fn failure(&self) -> Option<Error> {
        self.state.borrow().failure.clone()
    }

    /// Sends a request once the pending probes have finished. Any HTTP status is `Ok`. While the
    /// member is down this fails at once.
    pub(super) async fn send(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let probe_requests = self.probe_requests();
        let transport = self.state.when(|state| state.admit(epoch, probe_requests)).await?;
        let response = transport.send(request).await.inspect_err(|_| self.request_probe())?;
        let last_received = Arc::clone(&self.last_received);
        let note = move |frame| {
            *last_received.lock() = Instant::now();
            frame
        };
        Ok(response.map(|body| body.map_frame(note).boxed_unsync()))
    }

    /// As [`send`](Self::send), for callers that follow no [`interruption`](Self::interruption).
    ///
    /// The request and its response fail when another cluster answers, or the member is stopped or
    /// suspended. On a connection without pings they also fail when the member stops answering,
    /// since nothing else would end them.
    pub(super) async fn send_guarded(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let has_pings = self.state.borrow().transport.has_pings();
        let mut cut = self
            .next_interruption(move |cause| match cause {
                Interruption::Lost(error)
                    if !has_pings
                        || matches!(error.reason(), Reason::Stopped | Reason::NotOwned) =>
                {
                    Some(error.clone())
                }
                _ => None,
            })
            .fuse();
        let response = tokio::select! {
            biased;
            error = &mut cut => return Err(error),
            response = self.send_confirming_404(epoch, request) => response?,
        };
        Ok(response.map(|mut body| {
            let frames = stream::poll_fn(move |cx| match Pin::new(&mut body).poll_frame(cx) {
                Poll::Pending => cut.poll_unpin(cx).map(|error| Some(Err(error))),
                frame => frame,
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }

    /// As [`send`](Self::send), for callers that take a 404 to mean that an object does not exist.
    /// A 404 that does not name the object is passed on only if a probe then finds the cluster.
    async fn send_confirming_404(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let uri = request.uri().clone();
        let response = self.send(epoch, request).await?;
        if response.status() != StatusCode::NOT_FOUND {
            return Ok(response);
        }
        let (head, mut body) = response.into_parts();
        let mut names_it = false;
        // The body is read only if it is small. A 404 may be a page that a pod serves through the
        // API server, and that can have any size.
        if body.size_hint().exact().is_some_and(|size| size <= MAX_STATUS_BYTES as u64) {
            let bytes = request::read(body, MAX_STATUS_BYTES).await?;
            let status = refusal::status(&head.headers, &bytes);
            let subject = status.as_deref().and_then(refusal::subject);
            names_it = uri.path().split('/').any(|segment| Some(segment) == subject);
            body = Full::new(bytes).map_err(|never| match never {}).boxed_unsync();
        }
        if !names_it {
            self.request_probe();
            let probe_requests = self.probe_requests();
            self.state.when(|state| state.admit(epoch, probe_requests)).await?;
        }
        Ok(Response::from_parts(head, body))
    }

    /// Waits until requests are let through. Calls `failed` for each probe that fails meanwhile.
    pub(super) async fn ready(&self, epoch: Epoch, mut failed: impl FnMut(&Error)) {
        let (probe_requests, mut told) = (self.probe_requests(), None);
        loop {
            let next = self.state.when(|state| match state.admit(epoch, probe_requests)? {
                Ok(_) => Some(None),
                // A task of a stopped member, or of an earlier epoch, is about to be cancelled, so
                // it just goes on waiting.
                Err(_) if state.stopped || state.epoch != epoch => None,
                Err(error) => (told != Some(state.probes)).then_some(Some((error, state.probes))),
            });
            let Some((error, probes)) = next.await else { return };
            told = Some(probes);
            failed(&error);
        }
    }

    /// Holds back new requests until a further probe has checked which cluster answers.
    pub(super) fn request_probe(&self) {
        self.state.send_modify(|state| state.probe_requests += 1);
    }

    pub(super) fn interruption(&self) -> BoxFuture<'static, Interruption> {
        self.next_interruption(|cause| Some(cause.clone()))
    }

    fn next_interruption<T: Send + 'static>(
        &self,
        pick: impl Fn(&Interruption) -> Option<T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let (interruptions, seen) =
            (Arc::clone(&self.interruptions), self.interruptions.borrow().count);
        let unseen = move |Interruptions { latest, ending, .. }: &Interruptions| {
            let mut unseen = ending.iter().chain(latest).filter(|(number, _)| *number > seen);
            unseen.find_map(|(_, cause)| pick(cause))
        };
        async move { interruptions.when(unseen).await }.boxed()
    }

    /// Changes to another address or other credentials. Open watches are told to start again.
    pub(super) fn swap(&self, connection: &Connection) {
        let swapped = self.state.send_if_modified(|state| {
            if state.stopped || state.connection == *connection {
                return false;
            }
            let same_address =
                connection.server().is_some() && connection.server() == state.connection.server();
            state.address_changes += u64::from(!same_address);
            state.connection = connection.clone();
            state.transport = Transport::new(connection, &self.settings);
            state.probe_requests += 1;
            state.connection_id = state.probe_requests;
            state.failure = self.is_suspended().then(not_owned);
            true
        });
        if swapped {
            self.interrupt(Interruption::Renew);
        }
    }

    pub(super) fn is_suspended(&self) -> bool {
        *self.is_suspended.borrow()
    }

    pub(super) async fn until_suspended_is(&self, wanted: bool) {
        self.is_suspended.when(|now| (*now == wanted).then_some(())).await;
    }

    /// Suspending closes the sockets and fails every request. After the suspension, requests are
    /// let through once the next probe has succeeded.
    pub(super) fn set_suspended(&self, is_suspended: bool) {
        self.is_suspended.send_modify(|now| *now = is_suspended);
        self.state.send_modify(|state| {
            state.transport = Transport::new(&state.connection, &self.settings);
            state.probe_requests += 1;
            state.connection_id = state.probe_requests;
            state.failure = is_suspended.then(not_owned);
        });
        if is_suspended {
            self.interrupt(Interruption::Lost(not_owned()));
        }
    }

    /// Fails every request from now on, and lets go of the sockets.
    pub(super) fn stop(&self) {
        self.state.send_modify(|state| {
            state.stopped = true;
            state.connection = Connection::unusable(stopped());
            state.transport = Transport::new(&state.connection, &self.settings);
        });
        self.interrupt(Interruption::Lost(stopped()));
    }

    pub(super) fn begin_probe(&self) -> Probe {
        let TransportState { ref transport, connection_id, probe_requests, .. } =
            *self.state.borrow();
        Probe { transport: transport.clone(), connection_id, probe_requests }
    }

    /// Returns once the connection is no longer the one that `probe` uses.
    pub(super) async fn swapped(&self, probe: &Probe) {
        self.state.when(|state| (state.connection_id != probe.connection_id).then_some(())).await;
    }

    /// Returns once a further probe has been requested since `probe` began.
    pub(super) async fn probe_requested(&self, probe: &Probe) {
        self.state.when(|state| (state.probe_requests != probe.probe_requests).then_some(())).await;
    }

    /// Ends the epoch. Call it before finishing the probe that found another cluster, or waiting
    /// requests would be sent to that cluster.
    pub(super) fn next_epoch(&self) {
        self.state.send_modify(|state| state.epoch.0 += 1);
        self.interrupt(Interruption::Lost(replaced()));
    }

    /// Lets the waiting requests through, or fails them. A probe of a connection that has since
    /// been swapped out is ignored.
    pub(super) fn finish_probe(&self, probe: &Probe, failure: Option<Error>) {
        let lost = failure.clone().filter(|error| error.reason() == Reason::Unreachable);
        let concluded = self.state.send_if_modified(|state| {
            if state.stopped || state.connection_id != probe.connection_id {
                return false;
            }
            if lost.is_some() {
                // Its idle sockets may all be dead, and would each take a timeout to show it.
                state.transport.forget_connections();
            }
            (state.answered_requests, state.failure) = (probe.probe_requests, failure);
            state.probes += 1;
            true
        });
        if let Some(error) = lost.filter(|_| concluded) {
            self.interrupt(Interruption::Lost(error));
        }
    }

    fn interrupt(&self, cause: Interruption) {
        self.interruptions.send_modify(|all| {
            all.count += 1;
            if matches!(&cause, Interruption::Lost(error) if error.reason() == Reason::Stopped) {
                all.ending = Some((all.count, cause.clone()));
            }
            all.latest = Some((all.count, cause));
        });
    }
}

impl TransportState {
    /// The transport for a request that began after `probe_requests` requests for a probe, or the
    /// reason why it fails. `None` means that it has to wait for a probe.
    fn admit(&self, epoch: Epoch, probe_requests: u64) -> Option<Result<Transport, Error>> {
        if self.stopped {
            Some(Err(stopped()))
        } else if self.epoch != epoch {
            Some(Err(replaced()))
        } else if let Some(error) = &self.failure {
            Some(Err(error.clone()))
        } else {
            // Probes that were requested after the request began do not count. Otherwise a steady
            // stream of them would hold it back for ever.
            (self.answered_requests >= probe_requests.max(self.connection_id))
                .then(|| Ok(self.transport.clone()))
        }
    }
}

fn replaced() -> Error {
    let message = "another cluster now answers under this name; ask for a new client";
    Error::new(Reason::Stopped, message)
}

pub(super) fn not_owned() -> Error {
    Error::new(Reason::NotOwned, "this replica does not own the member")
}
