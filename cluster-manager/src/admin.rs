//! The admin listener's routes: probes, metrics and the fleet's status. None shows an object.

use axum::{Router, extract::State, routing::get};
use fleetwatch_gateway::Gateway;
use http::StatusCode;

/// What is reported on.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(crate) gateway: Gateway,
}

pub(crate) fn router(subject: Subject) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(subject)
}

async fn readiness(State(subject): State<Subject>) -> (StatusCode, &'static str) {
    match subject.gateway.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "the first sync has not settled, or it is stopping\n")
        }
    }
}
