//! The task that probes a member, and reads the discovery of whichever cluster it finds.

mod definitions;
mod discovery;
mod identity;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use self::identity::{Identity, identify};
use super::{Core, saved};
use crate::context::{Backoff, Patience, jitter};

/// Doubts that come this close together share a probe.
const PROBE_SPACING: Duration = Duration::from_millis(50);

/// Where HTTP/2 pings watch over the link, probes are this many ping intervals apart.
const QUIET_INTERVALS: u32 = 3;

pub(super) async fn run(core: Arc<Core>) {
    loop {
        core.link.until_suspended_is(false).await;
        tokio::select! {
            biased;
            () = core.link.until_suspended_is(true) => {}
            () = follow(&core) => {}
        }
    }
}

async fn follow(core: &Arc<Core>) {
    Box::pin(saved::restore(core)).await;
    loop {
        let epoch = core.link.epoch();
        tokio::select! {
            biased;
            () = probe_until_replaced(core) => {}
            () = discovery::refresh(core, epoch) => {}
            () = definitions::follow(core, epoch) => {}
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
