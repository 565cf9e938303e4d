//! How much a connection is in use, which decides the one to close when there are too many.

use std::sync::Arc;

use axum::body::Body;
use futures::TryFutureExt;
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::ServiceExt;

use super::connection::Handler;

/// The requests of one connection. Clones share them.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Usage>>);

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// The requests whose answers have not ended.
    pub(super) requests: usize,
    /// When the connection was accepted, or a request last began or ended.
    pub(super) changed: Instant,
}

struct InFlight(Activity);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Usage { requests: 0, changed: Instant::now() })))
    }

    pub(super) fn usage(&self) -> Usage {
        *self.0.lock()
    }

    /// The same handler, with its requests counted here.
    pub(super) fn count<H: Handler>(self, handler: H) -> impl Handler {
        tower::service_fn(move |request| {
            self.add(1);
            let in_flight = InFlight(self.clone());
            handler.clone().oneshot(request).map_ok(|answer| {
                // The connection belongs to that one request from now on.
                if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
                    in_flight.0.add(1);
                }
                answer.map(|body| in_flight.until_end_of(body))
            })
        })
    }

    fn add(&self, requests: isize) {
        let mut usage = self.0.lock();
        usage.requests = usage.requests.saturating_add_signed(requests);
        usage.changed = Instant::now();
    }
}

impl InFlight {
    fn until_end_of(self, body: Body) -> Body {
        // The closure changes nothing. It owns `self`, and is dropped with the body.
        Body::new(body.map_err(move |error| {
            let _owned = &self;
            error
        }))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.add(-1);
    }
}
