//! The member's one watch of CustomResourceDefinitions.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::discovery::IDLE_INTERVALS;
use crate::{
    Error, GroupResource, Reason, ResourceInfo, Watch,
    cluster::{RunningMember, transport::Epoch},
    connect::{Refusal, refusal, request::within},
    context::Backoff,
    informer::{Collection, wire::Frame},
    resource::Served,
};

/// A server updates its discovery a moment after a CRD changes. So discovery is read after each of
/// these pauses in turn.
const AFTER_A_CHANGE: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];

/// How long the server is asked to keep one watch open.
const WATCH_TIME: Duration = Duration::from_mins(10);

/// While anyone waits for discovery to change, watches the CRDs and asks for a round after each
/// change. Never returns.
pub(super) async fn follow(running: &RunningMember, epoch: Epoch) {
    let rounds = &running.rounds;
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
                () = keep_watching(running, epoch, &changes) => {}
            }
        }
    };
    tokio::join!(while_interested, ask);
}

async fn keep_watching(running: &RunningMember, epoch: Epoch, changes: &watch::Sender<()>) {
    let (options, rounds) = (&running.host.context.options, &running.rounds);
    let (mut backoff, mut last_news) = (Backoff::default(), Instant::now());
    let poll_interval = options.discovery_interval * IDLE_INTERVALS;
    loop {
        running.transport.ready(epoch, |_| {}).await;
        let began = Instant::now();
        let outcome = tokio::select! {
            biased;
            _ = running.transport.interruption() => Ok(()),
            outcome = Box::pin(watch_definitions(running, epoch, changes)) => outcome,
        };
        if rounds.watches_definitions.swap(false, Relaxed) {
            // Wakes the task that reads discovery, which has to poll more often without this watch.
            rounds.interest.send_modify(|_| {});
            last_news = Instant::now();
        } else if last_news.elapsed() >= poll_interval {
            // Without a watch, those who read definitions have to poll them.
            running.record_definition_change(None);
            last_news = Instant::now();
        }
        if began.elapsed() > options.retry_interval {
            backoff.reset();
        }
        let error = outcome.err().unwrap_or_else(|| Error::new(Reason::Expired, "the watch ended"));
        sleep(match error.reason() {
            Reason::Forbidden | Reason::NotServed => poll_interval,
            _ => backoff.after(&error, options.discovery_interval),
        })
        .await;
    }
}

/// Watches from the present, and resumes each watch that the server ends in the ordinary way.
async fn watch_definitions(
    running: &RunningMember,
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
    let watch = Watch::new(&resource).metadata_only();
    let definitions = Collection { resource, watch, protobuf: None };
    let send = |request| async move {
        refusal::success(running.transport.send(epoch, request).await?).await
    };

    // One item is enough to learn the version to watch from.
    let open = async {
        let mut page = definitions.list_frames(send(definitions.list(Some(1), None)?).await?);
        while page.receive().await?.is_some() {
            while page.next()?.is_some() {}
        }
        let version = page.finish_list()?.resource_version;
        Ok((send(definitions.follow(Some(&version), WATCH_TIME)?).await?, version))
    };
    let (mut response, mut version) = within(WATCH_TIME / 10, open).await?;
    running.rounds.watches_definitions.store(true, Relaxed);
    let announce = |name: Option<&str>| {
        running.record_definition_change(name);
        changes.send_replace(());
    };
    // This covers whatever changed while there was no watch.
    announce(None);
    loop {
        let (mut frames, began) = (definitions.watch_frames(response), Instant::now());
        let follow = async {
            while frames.receive().await?.is_some() {
                while let Some(frame) = frames.next()? {
                    match frame {
                        Frame::Error(status) => return Err(Refusal::from_event(status).into()),
                        Frame::Bookmark { resource_version, .. } => version = resource_version,
                        Frame::Object(_, definition) => {
                            version = definition.resource_version().to_owned();
                            announce(Some(definition.name()));
                        }
                        Frame::Skipped { .. } => announce(None),
                    }
                }
            }
            Ok::<_, Error>(())
        };
        let Ok(outcome) = timeout(WATCH_TIME + WATCH_TIME / 20, follow).await else {
            return Ok(());
        };
        outcome?;
        if began.elapsed() < running.host.context.options.retry_interval {
            return Ok(());
        }
        let resume = send(definitions.follow(Some(&version), WATCH_TIME)?);
        response = within(WATCH_TIME / 10, resume).await?;
    }
}
