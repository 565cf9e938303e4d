//! The way to one member: a transport that can be swapped, behind a check of who answers.
//!
//! Whoever sees a connection end raises a doubt. Nothing more is sent until a probe that began
//! after the doubt has found the same cluster there.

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
    context::{Beat, Observed},
    informer::Interruption,
};

#[derive(Debug)]
pub(super) struct Link {
    settings: Settings,
    contact: Observed<Contact>,
    /// `contact` changes too often for every watch to wake on it.
    interruptions: Arc<Observed<Interruptions>>,
    /// Whether another replica caches the member, so that this one sends it nothing.
    is_suspended: Observed<bool>,
    /// When a part of some response last arrived.
    heard: Arc<Mutex<Instant>>,
}

/// Each is kept with its number.
#[derive(Debug, Default)]
struct Interruptions {
    count: u64,
    latest: Option<(u64, Interruption)>,
    /// The latest end of an epoch or of the member, which no later interruption may hide.
    ending: Option<(u64, Interruption)>,
}

#[derive(Debug)]
struct Contact {
    connection: Connection,
    transport: Transport,
    /// The doubts that had been raised when the connection was swapped in, which identifies it.
    route: u64,
    /// Counts the changes of address.
    moves: u64,
    /// Counts the clusters that have answered under the member's name.
    epoch: Epoch,
    doubts: u64,
    /// The doubts that had been raised when the last finished probe began.
    probed: u64,
    probes: u64,
    failure: Option<Error>,
    stopped: bool,
}

/// One cluster's time under a member's name. Requests made for an earlier one fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// A probe that has begun.
pub(super) struct Probe {
    pub(super) transport: Transport,
    route: u64,
    doubts: u64,
}

impl Link {
    pub(super) fn new(connection: &Connection, settings: &Settings) -> Self {
        let contact = Contact {
            connection: connection.clone(),
            transport: Transport::new(connection, settings),
            route: 0,
            moves: 0,
            epoch: Epoch::default(),
            doubts: 1,
            probed: 0,
            probes: 0,
            failure: None,
            stopped: false,
        };
        Self {
            settings: settings.clone(),
            contact: Observed::new(contact),
            interruptions: Arc::new(Observed::new(Interruptions::default())),
            is_suspended: Observed::new(false),
            heard: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub(super) fn beat(&self) -> Beat {
        self.settings.beat
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.contact.borrow().epoch
    }

    /// Changes whenever the server may have restarted.
    pub(super) fn doubts(&self) -> u64 {
        self.contact.borrow().doubts
    }

    pub(super) fn moves(&self) -> u64 {
        self.contact.borrow().moves
    }

    /// Whether the server is known to be reached over HTTP/1.1. Of a caller's own client, nothing
    /// is known.
    pub(super) fn is_http1(&self) -> bool {
        let contact = self.contact.borrow();
        contact.connection.server().is_some() && !contact.transport.has_pings()
    }

    pub(super) fn last_heard(&self) -> Instant {
        *self.heard.lock()
    }

    /// Why the last probe failed, if it did.
    pub(super) fn failure(&self) -> Option<Error> {
        self.contact.borrow().failure.clone()
    }

    /// Any HTTP status is `Ok`. While the member is down this fails at once.
    pub(super) async fn send(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let doubts = self.doubts();
        let transport = self.contact.when(|contact| contact.admit(epoch, doubts)).await?;
        let response = transport.send(request).await.inspect_err(|_| self.doubt())?;
        let heard = Arc::clone(&self.heard);
        let note = move |frame| {
            *heard.lock() = Instant::now();
            frame
        };
        Ok(response.map(|body| body.map_frame(note).boxed_unsync()))
    }

    /// As [`send`](Self::send), for callers that follow no [`interruption`](Self::interruption).
    ///
    /// The request and its response fail when the epoch or the member ends, and when the member
    /// stops answering where no ping would tell.
    pub(super) async fn send_guarded(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let has_pings = self.contact.borrow().transport.has_pings();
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
        // A page that a pod serves through the API server can have any size.
        if body.size_hint().exact().is_some_and(|size| size <= MAX_STATUS_BYTES as u64) {
            let bytes = request::read(body, MAX_STATUS_BYTES).await?;
            let status = refusal::status(&head.headers, &bytes);
            let subject = status.as_deref().and_then(refusal::subject);
            names_it = uri.path().split('/').any(|segment| Some(segment) == subject);
            body = Full::new(bytes).map_err(|never| match never {}).boxed_unsync();
        }
        if !names_it {
            self.doubt();
            let doubts = self.doubts();
            self.contact.when(|contact| contact.admit(epoch, doubts)).await?;
        }
        Ok(Response::from_parts(head, body))
    }

    /// Waits until requests are let through, and tells of each failed probe meanwhile.
    pub(super) async fn ready(&self, epoch: Epoch, mut failed: impl FnMut(&Error)) {
        let (doubts, mut told) = (self.doubts(), None);
        loop {
            let next = self.contact.when(|contact| match contact.admit(epoch, doubts)? {
                Ok(_) => Some(None),
                // Whoever asks for an earlier epoch is about to be cancelled.
                Err(_) if contact.stopped || contact.epoch != epoch => None,
                Err(error) => {
                    (told != Some(contact.probes)).then_some(Some((error, contact.probes)))
                }
            });
            let Some((error, probes)) = next.await else { return };
            told = Some(probes);
            failed(&error);
        }
    }

    pub(super) fn doubt(&self) {
        self.contact.send_modify(|contact| contact.doubts += 1);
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

    pub(super) fn swap(&self, connection: &Connection) {
        let swapped = self.contact.send_if_modified(|contact| {
            if contact.stopped || contact.connection == *connection {
                return false;
            }
            let same_address =
                connection.server().is_some() && connection.server() == contact.connection.server();
            contact.moves += u64::from(!same_address);
            contact.connection = connection.clone();
            contact.transport = Transport::new(connection, &self.settings);
            contact.doubts += 1;
            contact.route = contact.doubts;
            contact.failure = self.is_suspended().then(not_owned);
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

    /// Closes the sockets and fails every request, or else lets the next probe open the way again.
    pub(super) fn set_suspended(&self, is_suspended: bool) {
        self.is_suspended.send_modify(|now| *now = is_suspended);
        self.contact.send_modify(|contact| {
            contact.transport = Transport::new(&contact.connection, &self.settings);
            contact.doubts += 1;
            contact.route = contact.doubts;
            contact.failure = is_suspended.then(not_owned);
        });
        if is_suspended {
            self.interrupt(Interruption::Lost(not_owned()));
        }
    }

    /// Fails every request from now on, and lets go of the sockets.
    pub(super) fn stop(&self) {
        self.contact.send_modify(|contact| {
            contact.stopped = true;
            contact.connection = Connection::unusable(stopped());
            contact.transport = Transport::new(&contact.connection, &self.settings);
        });
        self.interrupt(Interruption::Lost(stopped()));
    }

    pub(super) fn begin_probe(&self) -> Probe {
        let Contact { ref transport, route, doubts, .. } = *self.contact.borrow();
        Probe { transport: transport.clone(), route, doubts }
    }

    /// Returns once the connection is no longer the one that `probe` uses.
    pub(super) async fn swapped(&self, probe: &Probe) {
        self.contact.when(|contact| (contact.route != probe.route).then_some(())).await;
    }

    /// Returns once a doubt has been raised that `probe` does not settle.
    pub(super) async fn doubted(&self, probe: &Probe) {
        self.contact.when(|contact| (contact.doubts != probe.doubts).then_some(())).await;
    }

    /// Ends the epoch. Call it before concluding the probe that found another cluster.
    pub(super) fn next_epoch(&self) {
        self.contact.send_modify(|contact| contact.epoch.0 += 1);
        self.interrupt(Interruption::Lost(replaced()));
    }

    pub(super) fn conclude(&self, probe: &Probe, failure: Option<Error>) {
        let lost = failure.clone().filter(|error| error.reason() == Reason::Unreachable);
        let concluded = self.contact.send_if_modified(|contact| {
            if contact.stopped || contact.route != probe.route {
                return false;
            }
            if lost.is_some() {
                // Its idle sockets may all be dead, and would each take a timeout to show it.
                contact.transport.forget_connections();
            }
            (contact.probed, contact.failure) = (probe.doubts, failure);
            contact.probes += 1;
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

impl Contact {
    /// `None` while a doubt is open.
    fn admit(&self, epoch: Epoch, doubts: u64) -> Option<Result<Transport, Error>> {
        if self.stopped {
            Some(Err(stopped()))
        } else if self.epoch != epoch {
            Some(Err(replaced()))
        } else if let Some(error) = &self.failure {
            Some(Err(error.clone()))
        } else {
            // Later doubts do not count, or a stream of them would starve every request.
            (self.probed >= doubts.max(self.route)).then(|| Ok(self.transport.clone()))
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
