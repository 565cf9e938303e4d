//! The task that probes a member, and reads the discovery of whichever cluster it finds.

mod definitions;
mod discovery;
mod identity;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use self::identity::{Identity, identify};
use super::{RunningMember, saved};
use crate::context::{Backoff, StartupRetries, jitter};

/// Requests for a probe that come this close together share one.
const PROBE_SPACING: Duration = Duration::from_millis(50);

/// Where HTTP/2 pings already show that the connection is alive, probes are this many ping
/// intervals apart.
const QUIET_INTERVALS: u32 = 3;

pub(super) async fn run(running: Arc<RunningMember>) {
    loop {
        running.transport.until_suspended_is(false).await;
        tokio::select! {
            biased;
            () = running.transport.until_suspended_is(true) => {}
            () = follow(&running) => {}
        }
    }
}

async fn follow(running: &Arc<RunningMember>) {
    Box::pin(saved::restore(running)).await;
    loop {
        let epoch = running.transport.epoch();
        tokio::select! {
            biased;
            () = probe_until_replaced(running) => {}
            () = discovery::refresh(running, epoch) => {}
            () = definitions::follow(running, epoch) => {}
        }
    }
}

/// Returns when another cluster has taken the member's place.
async fn probe_until_replaced(running: &Arc<RunningMember>) {
    let options = &running.host.context.options;
    let (mut backoff, mut startup_retries) = (Backoff::default(), StartupRetries::default());
    loop {
        let probe = running.transport.begin_probe();
        let identity = tokio::select! {
            biased;
            () = running.transport.swapped(&probe) => continue,
            identity = Box::pin(identify(&running.transport, &probe, options.ping_timeout)) => identity,
        };
        if let Some(pause) =
            identity.as_ref().err().and_then(|error| startup_retries.delay_after(error))
        {
            let _ = tokio::time::timeout(pause, running.transport.swapped(&probe)).await;
            continue;
        }
        startup_retries.end();
        let known = running.health();
        let replaced = known.cluster_id().is_some_and(|known| match &identity {
            Ok(Identity::Known(uid)) => **uid != *known,
            // No one can delete `kube-system`, so a cluster without it is a new one.
            Ok(Identity::Missing) => true,
            Ok(Identity::Hidden) | Err(_) => false,
        });
        if replaced {
            running.begin_epoch();
        }
        let outcome = identity.map(|identity| match identity {
            Identity::Known(uid) => Some(uid),
            Identity::Missing | Identity::Hidden => None,
        });
        running.record_health(&outcome);
        running.transport.finish_probe(&probe, outcome.as_ref().err().cloned());
        if replaced {
            return;
        }
        if let Err(error) = outcome {
            tokio::select! {
                biased;
                () = running.transport.swapped(&probe) => backoff.reset(),
                () = sleep(backoff.after(&error, options.retry_interval)) => {}
            }
            continue;
        }
        backoff.reset();
        let quiet = if probe.transport.has_pings() { QUIET_INTERVALS } else { 1 };
        let interval = options.ping_interval * quiet;
        let probe_requested = async {
            sleep(PROBE_SPACING).await;
            running.transport.probe_requested(&probe).await;
        };
        let due = Instant::now() + interval - jitter(interval / 5);
        let _ = tokio::time::timeout_at(
            running.transport.timer_alignment().align(due, interval),
            probe_requested,
        )
        .await;
    }
}
