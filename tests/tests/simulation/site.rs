//! One member's address: a model server behind a network that fails.

use std::{
    future::pending,
    io::{self, ErrorKind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use fleetwatch::{CacheStatus, Connection, Reason};
use futures::{StreamExt, stream};
use http::{Request, Response, header};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    etcd::{Etcd, Resource},
    server::{Answer, Cursor, JSON, Server, Streaming},
};

pub(crate) struct Site {
    pub(crate) name: &'static str,
    state: Mutex<State>,
    changed: Notify,
}

pub(crate) struct State {
    pub(crate) server: Server,
    pub(crate) faults: Faults,
    /// The longest delay of a request or a chunk, in milliseconds.
    pub(crate) latency: u64,
    /// Whether anything has happened that can take a cache from the member's readers.
    pub(crate) may_unwatch: bool,
    /// Whether the member has had any fault. If not, nothing excuses an error or a delay.
    pub(crate) is_sick: bool,
    pub(crate) last_change: Instant,
    /// The revision at which the run began, and which no cache can be older than.
    pub(crate) first_revision: usize,
    /// The revision at the last restart of the program. Only a restored cache can be older.
    pub(crate) restart_revision: usize,
    pub(crate) rng: Rng,
    open_watches: usize,
}

/// Each count ends the exchanges that began before it rose.
pub(crate) struct Faults {
    pub(crate) resets: u64,
    /// Ends watches cleanly.
    pub(crate) closes: u64,
    /// Leaves exchanges hanging for ever.
    pub(crate) losses: u64,
    pub(crate) refusing_until: Instant,
    pub(crate) silent_until: Instant,
    pub(crate) starting_until: Instant,
    /// Until then, what a list or a watch starts with comes a byte at a time.
    pub(crate) trickling_until: Instant,
    /// Until then, `failure.1` in four requests get the status `failure.0`.
    pub(crate) failing_until: Instant,
    pub(crate) failure: (u16, u8),
    /// Since when the site has been refusing or silent, if it is.
    pub(crate) dark_since: Instant,
}

impl Faults {
    pub(crate) fn dark_until(&self) -> Instant {
        self.refusing_until.max(self.silent_until)
    }

    pub(crate) fn end(&self) -> Instant {
        self.dark_until().max(self.starting_until).max(self.failing_until).max(self.trickling_until)
    }
}

impl State {
    /// Whether a cache has any cause to show `status`.
    pub(crate) fn explains(&self, status: &CacheStatus) -> bool {
        if !status.is_not_served() {
            return status.error().is_none_or(|error| error.reason() == Reason::Restored)
                || self.is_sick;
        }
        let (name, served) =
            (status.watch().to_string(), self.server.etcd.served(Resource::Widgets));
        let is_served = served.contains(&"v1") || (!served.is_empty() && !name.contains(".v1."));
        name.starts_with("widgets") && (!is_served || self.may_unwatch)
    }
}

impl Site {
    pub(crate) fn new(name: &'static str, rng: Rng) -> Arc<Self> {
        let now = Instant::now();
        let faults = Faults {
            resets: 0,
            closes: 0,
            losses: 0,
            refusing_until: now,
            silent_until: now,
            starting_until: now,
            trickling_until: now,
            failing_until: now,
            failure: (500, 0),
            dark_since: now,
        };
        let server = Server {
            etcd: Etcd::new(),
            streaming: Streaming::Serves,
            shows_definitions: true,
            answers_readiness: true,
        };
        let state = State {
            server,
            faults,
            latency: 0,
            may_unwatch: false,
            is_sick: false,
            last_change: now,
            first_revision: 1,
            restart_revision: 1,
            rng,
            open_watches: 0,
        };
        Arc::new(Self { name, state: Mutex::new(state), changed: Notify::new() })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the site, and lets its open watches see that.
    pub(crate) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.state().last_change = Instant::now();
        self.changed.notify_waiters();
    }

    /// Not counting watches of definitions.
    pub(crate) fn open_watches(&self) -> usize {
        self.state().open_watches
    }

    /// Each is unequal to every other, as one with new credentials is.
    pub(crate) fn connection(self: &Arc<Self>) -> Connection {
        let site = Arc::clone(self);
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let exchange = Exchange::begin(&site);
            async move {
                let (response, exchange) = exchange.answer(request.map(drop)).await?;
                let chunks = stream::unfold(Some(exchange), |exchange| async {
                    let mut exchange = exchange?;
                    let chunk = exchange.next_chunk().await.transpose()?;
                    let exchange = chunk.is_ok().then_some(exchange);
                    Some((chunk.map(Frame::data), exchange))
                });
                io::Result::Ok(response.map(|()| StreamBody::new(chunks.fuse())))
            }
        });
        Connection::from_client(kube::Client::new(service, "default"))
    }
}

/// One request and its response.
struct Exchange {
    site: Arc<Site>,
    resets: u64,
    closes: u64,
    losses: u64,
    unsent: Bytes,
    /// Whether `unsent` is part of a list.
    is_listing: bool,
    cursor: Option<Cursor>,
}

impl Exchange {
    fn begin(site: &Arc<Site>) -> Self {
        let Faults { resets, closes, losses, .. } = site.state().faults;
        Self {
            site: Arc::clone(site),
            resets,
            closes,
            losses,
            unsent: Bytes::new(),
            is_listing: false,
            cursor: None,
        }
    }

    async fn answer(mut self, request: Request<()>) -> io::Result<(Response<()>, Self)> {
        self.travel().await?;
        let (site, now) = (Arc::clone(&self.site), Instant::now());
        let State { server, faults, rng, open_watches, .. } = &mut *site.state();
        if now < faults.refusing_until {
            note!("  {} refuses {}", site.name, request.uri());
            return Err(ErrorKind::ConnectionRefused.into());
        }
        // Only rights to collections are revoked. If `kube-system` cannot be read, another cluster
        // is not told from a restore, which is a documented limit.
        let is_exempt = faults.failure.0 == 403 && request.uri().query().is_none();
        let fails = now < faults.failing_until && rng.u8(..4) < faults.failure.1;
        let answer = match fails && !is_exempt {
            true => Answer::failure(faults.failure.0),
            false => server.answer(&request, now < faults.starting_until, rng),
        };
        let (code, media, body) = match answer {
            Answer::Whole { code, media, body } => (code, media, body),
            Answer::Watch { initial, cursor } => {
                *open_watches += usize::from(cursor.selection.resource != Resource::Definitions);
                (self.cursor, self.closes) = (Some(cursor), faults.closes);
                (200, JSON, initial)
            }
        };
        note!("  {} answers {code} to {}", site.name, request.uri());
        self.unsent = body.into();
        self.is_listing = code == 200 && request.uri().query().is_some();
        let response = Response::builder().status(code).header(header::CONTENT_TYPE, media);
        Ok((response.body(()).unwrap(), self))
    }

    async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        let site = Arc::clone(&self.site);
        while self.unsent.is_empty() {
            if self.cursor.is_none() {
                return Ok(None);
            }
            let changed = pin!(site.changed.notified());
            self.pass().await?;
            match self.next_events() {
                None => return Ok(None),
                Some(events) if events.is_empty() => changed.await,
                Some(events) => (self.unsent, self.is_listing) = (events.into(), false),
            }
        }
        self.travel().await?;
        if self.is_listing && Instant::now() < site.state().faults.trickling_until {
            sleep(Duration::from_millis(500)).await;
            self.pass().await?;
            return Ok(Some(self.unsent.split_to(1)));
        }
        let rng = &mut site.state().rng;
        let whole = self.unsent.len();
        let length = if rng.u8(..6) == 0 { rng.usize(1..=whole) } else { whole };
        Ok(Some(self.unsent.split_to(length)))
    }

    fn next_events(&mut self) -> Option<String> {
        let State { server, faults, rng, .. } = &mut *self.site.state();
        self.cursor.as_mut().filter(|_| faults.closes == self.closes)?.advance(&server.etcd, rng)
    }

    async fn travel(&self) -> io::Result<()> {
        let delay = {
            let State { latency, rng, .. } = &mut *self.site.state();
            if rng.bool() { rng.u64(..=*latency) } else { 0 }
        };
        if delay > 0 {
            sleep(Duration::from_millis(delay)).await;
        }
        self.pass().await
    }

    /// Waits until packets get through. Even a reset has to.
    async fn pass(&self) -> io::Result<()> {
        loop {
            let Faults { resets, losses, silent_until, .. } = self.site.state().faults;
            if losses != self.losses {
                return pending().await;
            } else if Instant::now() < silent_until {
                sleep_until(silent_until).await;
            } else if resets != self.resets {
                return Err(ErrorKind::ConnectionReset.into());
            } else {
                return Ok(());
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.cursor.as_ref().is_some_and(|c| c.selection.resource != Resource::Definitions) {
            self.site.state().open_watches -= 1;
        }
    }
}
