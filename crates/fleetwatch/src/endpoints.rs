//! A controller's probes and metrics over HTTP.

mod metrics;

use std::{
    convert::Infallible,
    fmt, io,
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::future::{Ready, ready};
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{task::JoinSet, time::timeout};

use self::metrics::Sources;
use crate::{Election, Informer, Ownership, Propagator, Reconciler};

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// `/metrics`, `/healthz` and `/readyz` for a controller's pod.
///
/// ```no_run
/// use std::net::TcpListener;
///
/// use fleetwatch::{Endpoints, Informer, Reconciler};
///
/// # async fn example(reconciler: Reconciler, deployments: Informer) -> std::io::Result<()> {
/// let endpoints = Endpoints::default().reconciler("scaler", &reconciler).ready_after(&deployments);
/// tokio::spawn(endpoints.serve(TcpListener::bind("0.0.0.0:8080")?));
/// # Ok(())
/// # }
/// ```
///
/// | Path | Answer |
/// |---|---|
/// | `/metrics` | controller-runtime's metrics of reconcilers, work queues and elections, under its names |
/// | `/healthz` | 503 if a reconciler has stopped. No outage of a cluster makes it fail |
/// | `/readyz` | 503 until the informers have first [settled](crate::Wait::settled) |
///
/// It is also a tower service, for a program that has a server of its own. It asks for no
/// credentials, and shows no object.
#[derive(Clone, Default)]
#[must_use]
pub struct Endpoints {
    sources: Sources,
    informers: Vec<Informer>,
    was_ready: Arc<AtomicBool>,
}

impl Endpoints {
    /// Reports on `reconciler`, with `name` as the label `controller`. This does not keep it running.
    pub fn reconciler(mut self, name: &str, reconciler: &Reconciler) -> Self {
        self.sources.queues.insert(name.to_owned(), Arc::clone(reconciler.queue()));
        self
    }

    /// Reports on the runs of the hub's objects as `name`, and on those of the pairs as `name-members`.
    pub fn propagator(self, name: &str, propagator: &Propagator) -> Self {
        self.reconciler(name, &propagator.gather)
            .reconciler(&format!("{name}-members"), &propagator.deliver)
    }

    /// Reports whether this replica leads.
    pub fn election(mut self, election: &Election) -> Self {
        self.sources.elections.insert(election.lease().to_owned(), election.clone());
        self
    }

    /// Reports how many members this replica owns.
    pub fn ownership(mut self, ownership: &Ownership) -> Self {
        self.sources.ownership = Some(ownership.clone());
        self
    }

    /// Holds `/readyz` back until the caches of `informer` have synced or failed. A member that joins
    /// later does not make the pod unready.
    pub fn ready_after(mut self, informer: &Informer) -> Self {
        self.informers.push(informer.clone());
        self
    }

    /// Answers HTTP/1.1 on `listener` until it is dropped. Past 64 connections, further ones wait.
    ///
    /// # Errors
    ///
    /// If the runtime cannot take the listener.
    pub async fn serve(self, listener: TcpListener) -> io::Result<Infallible> {
        listener.set_nonblocking(true)?;
        let (listener, mut connections) =
            (tokio::net::TcpListener::from_std(listener)?, JoinSet::new());
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => {
                        let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(self.clone()));
                        let connection = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
                        connections.spawn(timeout(CONNECTION_TIME, connection));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection for probes and metrics");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                },
            }
        }
    }

    fn answer(&self, path: &str) -> (StatusCode, String) {
        let probe = |failure: Option<String>| match failure {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, failure + "\n"),
        };
        match path {
            "/metrics" => match self.sources.render() {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            },
            "/healthz" => {
                let stopped = self.sources.queues.iter().find(|(_, queue)| queue.is_stopped());
                probe(stopped.map(|(name, _)| format!("the reconciler {name} has stopped")))
            }
            "/readyz" => {
                probe((!self.is_ready()).then(|| "the first sync has not settled".to_owned()))
            }
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
        }
    }

    fn is_ready(&self) -> bool {
        let is_ready = self.was_ready.load(Relaxed)
            || self.informers.iter().all(|own| own.report().is_settled());
        self.was_ready.fetch_or(is_ready, Relaxed);
        is_ready
    }
}

impl<B> tower::Service<Request<B>> for Endpoints {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (status, text) = self.answer(request.uri().path());
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let media_type = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, media_type);
        ready(Ok(response))
    }
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoints").finish_non_exhaustive()
    }
}
