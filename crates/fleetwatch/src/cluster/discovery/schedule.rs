//! When discovery is read: on demand, after a change to a CRD, and now and then.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::fetch::Reader;
use crate::{
    Error, GroupResource, Reason, ResourceInfo, Watch,
    cluster::{Core, link::Epoch},
    context::{Backoff, Observed, Patience, jitter},
    informer::{
        request::{self, Collection, Refusal, within},
        wire::Frame,
    },
    resource::Served,
};

/// Requests that come this close together share a round.
const ROUND_SPACING: Duration = Duration::from_millis(100);

/// Discovery trails the change to a CRD, so it is read this long after one, and again after this.
const AFTER_A_CHANGE: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];

/// In discovery intervals: how often it is read while CRDs are watched, and while no change matters.
const WATCHED_INTERVALS: u32 = 6;
const IDLE_INTERVALS: u32 = 30;

const WATCH_TIME: Duration = Duration::from_mins(10);

/// The requests for discovery. A round answers those that were made before it began.
#[derive(Debug, Default)]
pub(in crate::cluster) struct Rounds {
    counts: Observed<Counts>,
    /// Whether some watch or caller is waiting for discovery to change.
    interest: watch::Sender<bool>,
    watches_definitions: AtomicBool,
}

#[derive(Debug, Default)]
struct Counts {
    asked: u64,
    answered: u64,
}

impl Rounds {
    /// Asks for a round, and returns the number that will answer.
    pub(in crate::cluster) fn ask(&self) -> u64 {
        let mut round = 0;
        self.counts.send_modify(|counts| {
            counts.asked += 1;
            round = counts.asked;
        });
        round
    }

    pub(in crate::cluster) async fn answered(&self, round: u64) {
        self.counts.when(|counts| (counts.answered >= round).then_some(())).await;
    }

    pub(in crate::cluster) fn set_interest(&self, interest: bool) {
        self.interest.send_if_modified(|old| std::mem::replace(old, interest) != interest);
    }

    fn asked(&self) -> u64 {
        self.counts.borrow().asked
    }

    async fn interest_is(&self, wanted: bool) {
        let _ = self.interest.subscribe().wait_for(|interest| *interest == wanted).await;
    }
}

/// Reads discovery whenever that is due. Never returns.
pub(in crate::cluster) async fn refresh(core: &Arc<Core>, epoch: Epoch) {
    let (options, rounds) = (&core.host.context.options, &core.rounds);
    let mut reader = Reader::new(&core.link, epoch, options.ping_timeout);
    let (mut backoff, mut patience) = (Backoff::default(), Patience::default());
    let conclude = |round, outcome| {
        core.record_discovery(round, outcome);
        rounds.counts.send_modify(|counts| counts.answered = round);
    };
    loop {
        core.link.ready(epoch, |error| conclude(rounds.asked(), Err(error.clone()))).await;
        let round = rounds.asked();
        let outcome = Box::pin(reader.read()).await;
        if let Some(pause) = outcome.as_ref().err().and_then(|error| patience.excuse(error)) {
            sleep(pause).await;
            continue;
        }
        patience.end();
        let retry = match &outcome {
            Ok(discovery) if discovery.0.server.is_starting => {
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
                // No CRD changes when a failing API service recovers.
                true if rounds.watches_definitions.load(Relaxed) && !incomplete => {
                    WATCHED_INTERVALS
                }
                true => 1,
            };
            let interval = options.discovery_interval * intervals;
            let due = core.link.beat().align(finished + interval - jitter(interval / 5), interval);
            tokio::select! {
                biased;
                () = rounds.counts.when(|counts| (counts.asked > round).then_some(())) => break,
                _ = interest.changed() => {}
                () = sleep_until(due) => break,
            }
        }
    }
}

/// While changes matter, watches the CRDs and asks for a round after each. Never returns.
pub(in crate::cluster) async fn follow_definitions(core: &Core, epoch: Epoch) {
    let rounds = &core.rounds;
    let changes = watch::Sender::new(());
    let ask = async {
        let mut changes = changes.subscribe();
        while changes.changed().await.is_ok() {
            for pause in AFTER_A_CHANGE {
                if changes.has_changed().unwrap_or(false) {
                    break;
                }
                sleep(pause).await;
                rounds.ask();
            }
        }
    };
    let while_interested = async {
        loop {
            rounds.watches_definitions.store(false, Relaxed);
            rounds.interest_is(true).await;
            tokio::select! {
                biased;
                () = rounds.interest_is(false) => {}
                () = keep_watching(core, epoch, &changes) => {}
            }
        }
    };
    tokio::join!(while_interested, ask);
}

async fn keep_watching(core: &Core, epoch: Epoch, changes: &watch::Sender<()>) {
    let (options, rounds) = (&core.host.context.options, &core.rounds);
    let mut backoff = Backoff::default();
    loop {
        core.link.ready(epoch, |_| {}).await;
        let began = Instant::now();
        let outcome = tokio::select! {
            biased;
            _ = core.link.interruption() => Ok(()),
            outcome = Box::pin(watch_definitions(core, epoch, changes)) => outcome,
        };
        if rounds.watches_definitions.swap(false, Relaxed) {
            // The schedule has to learn that it is on its own again.
            rounds.interest.send_modify(|_| {});
        }
        if began.elapsed() > options.retry_interval {
            backoff.reset();
        }
        let error = outcome.err().unwrap_or_else(|| Error::new(Reason::Expired, "the watch ended"));
        sleep(match error.reason() {
            Reason::Forbidden | Reason::NotServed => options.discovery_interval * IDLE_INTERVALS,
            _ => backoff.after(&error, options.discovery_interval),
        })
        .await;
    }
}

async fn watch_definitions(
    core: &Core,
    epoch: Epoch,
    changes: &watch::Sender<()>,
) -> Result<(), Error> {
    let resource = ResourceInfo::from(Served {
        resource: GroupResource::new("apiextensions.k8s.io", "customresourcedefinitions"),
        version: "v1".into(),
        kind: "CustomResourceDefinition".into(),
        singular: "customresourcedefinition".into(),
        short_names: Vec::new(),
        categories: Vec::new(),
        namespaced: false,
        watchable: true,
    });
    let definitions = Collection { watch: Watch::new(&resource).metadata_only(), resource };
    let send =
        |request| async move { request::success(core.link.send(epoch, request).await?).await };

    // One item is enough to learn the version to watch from.
    let open = async {
        let mut page = definitions.list_frames(send(definitions.list(Some(1), None)?).await?);
        while page.receive().await?.is_some() {
            while page.next()?.is_some() {}
        }
        let version = page.finish_list()?.resource_version;
        send(definitions.follow(Some(&version), WATCH_TIME)?).await
    };
    let mut frames = definitions.watch_frames(within(WATCH_TIME / 10, open).await?);
    core.rounds.watches_definitions.store(true, Relaxed);
    // This covers whatever changed while there was no watch.
    changes.send_replace(());
    let follow = async {
        while frames.receive().await?.is_some() {
            while let Some(frame) = frames.next()? {
                match frame {
                    Frame::Error(status) => return Err(Refusal::from_event(status).into()),
                    Frame::Bookmark { .. } => {}
                    Frame::Object(..) | Frame::Skipped { .. } => changes.send_replace(()),
                }
            }
        }
        Ok(())
    };
    timeout(WATCH_TIME, follow).await.unwrap_or(Ok(()))
}
