//! The probe: whether a member's server answers, and which cluster it is.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use crate::{
    Error, Reason,
    cluster::transport::{MemberTransport, Probe},
    connect::{
        Refusal, refusal,
        request::{self, JSON},
    },
};

/// The namespace whose UID identifies a cluster.
const NAMESPACE: &str = "kube-system";
const MAX_IDENTITY_BYTES: usize = 1 << 20;

/// On a slow connection a probe queues behind other responses. As long as those keep arriving, it
/// gets up to this many times its timeout.
const BUSY_TIMEOUTS: u32 = 8;

pub(super) enum Identity {
    Known(Arc<str>),
    Missing,
    /// The server answers, but does not let these credentials read it.
    Hidden,
}

/// One request shows that the server is alive, that it takes the credentials, and who it is.
pub(super) async fn identify(
    transport: &MemberTransport,
    probe: &Probe,
    timeout: Duration,
) -> Result<Identity, Error> {
    // The credentials are obtained outside the timeout, because a plugin has a longer limit of its
    // own.
    probe.transport.prepare().await?;
    tokio::select! {
        biased;
        identity = ask(probe) => identity,
        () = silence(transport, timeout) => {
            let message = format!("the server did not answer within {timeout:?}");
            Err(Error::new(Reason::Unreachable, message))
        }
    }
}

async fn ask(probe: &Probe) -> Result<Identity, Error> {
    #[derive(Deserialize)]
    struct Namespace {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: Option<String>,
        uid: Arc<str>,
    }

    let get = async |path| probe.transport.send(request::get(path, JSON)?).await;
    let response = get(format!("/api/v1/namespaces/{NAMESPACE}")).await?;
    if response.status().is_success() {
        let body = request::read(response.into_body(), MAX_IDENTITY_BYTES).await?;
        let Metadata { name, uid } =
            serde_json::from_slice::<Namespace>(&body).map_err(|_| not_kubernetes())?.metadata;
        let is_it = name.is_none_or(|name| name == NAMESPACE) && !uid.is_empty();
        return is_it.then_some(Identity::Known(uid)).ok_or_else(not_kubernetes);
    }
    let refusal = Refusal::read(response).await;
    match (refusal.code, refusal.subject() == Some(NAMESPACE)) {
        (404, true) => Ok(Identity::Missing),
        (403, true) => Ok(Identity::Hidden),
        (404, false) if refusal.status.is_none() => Err(not_kubernetes()),
        // A proxy that lets only some requests through answers like this, and so does one that has
        // lost its cluster. Only the first kind serves discovery.
        (400 | 403..=405, _) if refusal.status.is_some() => {
            match refusal::success(get("/api".into()).await?).await {
                Ok(_) => Ok(Identity::Hidden),
                Err(error) if error.reason() == Reason::NotServed => Err(lost_by_proxy(&error)),
                Err(error) => Err(error),
            }
        }
        _ => Err(refusal.into()),
    }
}

/// Returns once nothing has arrived from the server for `timeout`, or the probe has reached its
/// longest wait.
async fn silence(transport: &MemberTransport, timeout: Duration) {
    let began = Instant::now();
    let deadline =
        || (transport.last_received().max(began) + timeout).min(began + timeout * BUSY_TIMEOUTS);
    while Instant::now() < deadline() {
        sleep_until(deadline()).await;
    }
}

fn not_kubernetes() -> Error {
    let message =
        "the answer is not that of a Kubernetes API server; check the address and any proxy";
    Error::new(Reason::InvalidResponse, message)
}

fn lost_by_proxy(answer: &Error) -> Error {
    let message = format!(
        "no cluster answers at this address, as when a proxy has lost its way to it: {answer}"
    );
    Error::new(Reason::Unreachable, message)
}
