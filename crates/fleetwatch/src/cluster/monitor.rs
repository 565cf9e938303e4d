//! The task that probes a member, and reads the discovery of whichever cluster it finds.

mod definitions;
mod discovery;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Core,
    link::{Link, Probe},
};
use crate::{
    Error, Reason,
    context::{Backoff, Patience, jitter},
    informer::request::{self, JSON, Refusal},
};

const IDENTITY: &str = "/api/v1/namespaces/kube-system";
const MAX_IDENTITY_BYTES: usize = 1 << 20;

/// Doubts that come this close together share a probe.
const PROBE_SPACING: Duration = Duration::from_millis(50);

/// Where HTTP/2 pings watch over the link, probes are this many ping intervals apart.
const QUIET_INTERVALS: u32 = 3;

/// On a slow link a probe queues behind other responses. While those arrive, it gets up to this
/// many times its timeout.
const BUSY_TIMEOUTS: u32 = 8;

pub(super) async fn run(core: Arc<Core>) {
    loop {
        let epoch = core.link.epoch();
        tokio::select! {
            biased;
            () = probe_until_replaced(&core) => {}
            () = discovery::refresh(&core, epoch) => {}
            () = definitions::follow(&core, epoch) => {}
        }
    }
}

/// Returns when another cluster has taken the member's place.
async fn probe_until_replaced(core: &Arc<Core>) {
    let options = &core.host.context.options;
    let (mut backoff, mut patience) = (Backoff::default(), Patience::default());
    loop {
        let probe = core.link.begin_probe();
        let identity = tokio::select! {
            biased;
            () = core.link.swapped(&probe) => continue,
            identity = Box::pin(identify(&core.link, &probe, options.ping_timeout)) => identity,
        };
        if let Some(pause) = identity.as_ref().err().and_then(|error| patience.excuse(error)) {
            let _ = tokio::time::timeout(pause, core.link.swapped(&probe)).await;
            continue;
        }
        patience.end();
        let known = core.health();
        let replaced = known.cluster_id().is_some_and(|known| match &identity {
            Ok(Identity::Known(uid)) => **uid != *known,
            // No one can delete `kube-system`, so a cluster without it is a new one.
            Ok(Identity::Missing) => true,
            Ok(Identity::Hidden) | Err(_) => false,
        });
        if replaced {
            core.begin_epoch();
        }
        let outcome = identity.map(|identity| match identity {
            Identity::Known(uid) => Some(uid),
            Identity::Missing | Identity::Hidden => None,
        });
        core.record_health(&outcome);
        core.link.conclude(&probe, outcome.as_ref().err().cloned());
        if replaced {
            return;
        }
        if let Err(error) = outcome {
            tokio::select! {
                biased;
                () = core.link.swapped(&probe) => backoff.reset(),
                () = sleep(backoff.after(&error, options.retry_interval)) => {}
            }
            continue;
        }
        backoff.reset();
        let quiet = if probe.transport.has_pings() { QUIET_INTERVALS } else { 1 };
        let interval = options.ping_interval * quiet;
        let doubted = async {
            sleep(PROBE_SPACING).await;
            core.link.doubted(&probe).await;
        };
        let due = Instant::now() + interval - jitter(interval / 5);
        let _ = tokio::time::timeout_at(core.link.beat().align(due, interval), doubted).await;
    }
}

enum Identity {
    Known(Arc<str>),
    Missing,
    /// The server answers, but does not let these credentials read it.
    Hidden,
}

/// One request shows that the server is alive, that it takes the credentials, and who it is.
async fn identify(link: &Link, probe: &Probe, timeout: Duration) -> Result<Identity, Error> {
    #[derive(Deserialize)]
    struct Namespace {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        uid: Arc<str>,
    }

    // A credential plugin has its own, longer, limit.
    probe.transport.prepare().await?;
    let ask = async {
        let response = probe.transport.send(request::get(IDENTITY.into(), JSON)?).await?;
        if response.status().is_success() {
            let body = request::read(response.into_body(), MAX_IDENTITY_BYTES).await?;
            let namespace = serde_json::from_slice::<Namespace>(&body);
            return namespace
                .map(|n| Identity::Known(n.metadata.uid))
                .map_err(|_| not_kubernetes());
        }
        match Refusal::read(response).await {
            Refusal { code: 404, status: None, .. } => Err(not_kubernetes()),
            Refusal { code: 404, .. } => Ok(Identity::Missing),
            Refusal { code: 400 | 403 | 405, status: Some(_), .. } => Ok(Identity::Hidden),
            refusal => Err(refusal.into()),
        }
    };
    tokio::select! {
        biased;
        identity = ask => identity,
        () = silence(link, timeout) => {
            let message = format!("the server did not answer within {timeout:?}");
            Err(Error::new(Reason::Unreachable, message))
        }
    }
}

/// Returns once nothing has come over the link for `timeout`, or a probe has waited long enough.
async fn silence(link: &Link, timeout: Duration) {
    let began = Instant::now();
    let deadline = || (link.last_heard().max(began) + timeout).min(began + timeout * BUSY_TIMEOUTS);
    while Instant::now() < deadline() {
        sleep_until(deadline()).await;
    }
}

fn not_kubernetes() -> Error {
    let message =
        "the answer is not that of a Kubernetes API server; check the address and any proxy";
    Error::new(Reason::InvalidResponse, message)
}
