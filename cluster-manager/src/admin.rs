//! The admin listener's routes: probes, metrics and the fleet's status. None shows an object.

mod latency;
mod metrics;
mod page;
mod status;

use std::sync::Arc;

use anyhow::Result;
use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use fleetwatch::{ClusterRegistry, Informer, InformerManager};
use fleetwatch_gateway::Gateway;
use http::{StatusCode, header};
use tokio::{sync::Semaphore, task::spawn_blocking};

pub(crate) use self::latency::Latency;
use self::status::Status;
use crate::{line_queue::LineQueue, peers::Peers};

/// Anyone may ask for a report, and that of a large fleet takes a thread for a while.
const CONCURRENT_REPORTS: usize = 2;

const HELD_MEMBERS: &str = "/members";

/// What is reported on.
#[derive(Clone, Debug)]
pub(crate) struct Monitored {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
    pub(crate) gateway: Gateway,
    pub(crate) latency: Latency,
    pub(crate) audit_log: Option<LineQueue>,
    pub(crate) hub: Option<InformerManager>,
    pub(crate) peers: Option<Peers>,
}

#[derive(Clone)]
struct Admin {
    monitored: Monitored,
    reports: Arc<Semaphore>,
    /// For those that first ask the other replicas. A replica that hangs then holds up no scrape.
    fleet_reports: Arc<Semaphore>,
}

pub(crate) fn router(monitored: Monitored) -> Router {
    Router::new()
        .route("/", get(page::serve))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .with_state(Admin::new(monitored))
}

/// What the other replicas need for their own status pages.
pub(crate) fn peer_router(monitored: Monitored) -> Router {
    let own = async |State(admin): State<Admin>| {
        let render =
            |monitored: &Monitored| Ok(serde_json::to_string(&Status::of(monitored).members)?);
        admin.report("application/json", render).await
    };
    Router::new().route(HELD_MEMBERS, get(own)).with_state(Admin::new(monitored))
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match admin.monitored.gateway.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "the first sync has not settled, or it is stopping\n")
        }
    }
}

async fn status(State(admin): State<Admin>) -> Response {
    let Some(peers) = admin.monitored.peers.clone() else {
        return admin
            .report("application/json", |monitored| {
                Ok(serde_json::to_string(&Status::of(monitored))?)
            })
            .await;
    };
    let fleet_reports = Arc::clone(&admin.fleet_reports);
    let _turn = fleet_reports.acquire().await;
    let others = peers.ask_all(HELD_MEMBERS).await;
    let render = |monitored: &Monitored| {
        Ok(serde_json::to_string(&Status::of(monitored).with_others(monitored, others))?)
    };
    admin.report("application/json", render).await
}

async fn metrics(State(admin): State<Admin>) -> Response {
    admin.report("text/plain; version=0.0.4; charset=utf-8", metrics::render).await
}

impl Admin {
    fn new(monitored: Monitored) -> Self {
        let [reports, fleet_reports] =
            [(); 2].map(|()| Arc::new(Semaphore::new(CONCURRENT_REPORTS)));
        Self { monitored, reports, fleet_reports }
    }

    async fn report(
        self,
        media: &'static str,
        render: impl FnOnce(&Monitored) -> Result<String> + Send + 'static,
    ) -> Response {
        let rendered = async {
            let turn = self.reports.acquire_owned().await?;
            spawn_blocking(move || (render(&self.monitored), turn).0).await?
        };
        let headers = [
            (header::CONTENT_TYPE, media),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        match rendered.await {
            Ok(body) => (headers, body).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
            }
        }
    }
}
