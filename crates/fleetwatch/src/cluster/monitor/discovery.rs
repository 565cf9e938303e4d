//! When discovery is read: on demand, and now and then.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Error, Reason,
    cluster::{RunningMember, discovery::Reader, transport::Epoch},
    context::{Backoff, StartupRetries, jitter},
};

/// Requests that come this close together share a round.
const ROUND_SPACING: Duration = Duration::from_millis(100);

/// How many discovery intervals lie between two routine rounds: while CRDs are watched, and while
/// nobody waits for discovery to change.
const WATCHED_INTERVALS: u32 = 6;
pub(super) const IDLE_INTERVALS: u32 = 30;

/// Reads discovery whenever that is due. Never returns.
pub(super) async fn refresh(running: &Arc<RunningMember>, epoch: Epoch) {
    let (options, rounds) = (&running.host.context.options, &running.rounds);
    let mut reader = Reader::new(&running.transport, epoch, options.ping_timeout);
    let (mut backoff, mut startup_retries) = (Backoff::default(), StartupRetries::default());
    let conclude = |round, outcome| {
        running.record_discovery(round, outcome);
        rounds.answer(round);
    };
    loop {
        running.transport.ready(epoch, |error| conclude(rounds.asked(), Err(error.clone()))).await;
        let round = rounds.asked();
        let outcome = Box::pin(reader.read()).await;
        if let Some(pause) =
            outcome.as_ref().err().and_then(|error| startup_retries.delay_after(error))
        {
            sleep(pause).await;
            continue;
        }
        startup_retries.end();
        let retry = match &outcome {
            Ok(discovery) if discovery.is_server_starting() => {
                Some(Error::new(Reason::ServerError, "the server is starting"))
            }
            outcome => outcome.as_ref().err().cloned(),
        };
        let incomplete =
            outcome.as_ref().is_ok_and(|discovery| discovery.failures().next().is_some());
        conclude(round, outcome);
        if let Some(error) = retry {
            sleep(backoff.after(&error, options.retry_interval)).await;
            continue;
        }
        backoff.reset();
        let finished = Instant::now();
        sleep(ROUND_SPACING).await;
        let mut interest = rounds.interest.subscribe();
        loop {
            let intervals = match *interest.borrow_and_update() {
                false => IDLE_INTERVALS,
                // A failing API service recovers without any change to a CRD, so an incomplete
                // discovery is polled even while CRDs are watched.
                true if rounds.watches_definitions.load(Relaxed) && !incomplete => {
                    WATCHED_INTERVALS
                }
                true => 1,
            };
            let interval = options.discovery_interval * intervals;
            let due = running
                .transport
                .timer_alignment()
                .align(finished + interval - jitter(interval / 5), interval);
            tokio::select! {
                biased;
                () = rounds.asked_after(round) => break,
                _ = interest.changed() => {}
                () = sleep_until(due) => break,
            }
        }
    }
}
