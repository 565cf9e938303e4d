//! Writes status and Events to the hub.

use std::{collections::HashMap, fmt::Debug, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use fleetwatch::{Error, InformerManager};
use fleetwatch_hub::{MemberCluster, MemberClusterStatus, WatchTarget, WatchTargetStatus};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta},
};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    outage::Outage,
    status::{self, READY},
};

const COMPONENT: &str = "cluster-manager";

/// The one namespace in which kubectl looks for Events about a cluster-scoped object.
const EVENT_NAMESPACE: &str = "default";

/// This many writes go together. The updates are read anew between such rounds.
const ROUND: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// The objects whose status in the hub is not what it should be.
pub(super) type Updates = Arc<[Arc<Update>]>;

/// An object with a new status. It has the version that this was worked out from, so the hub
/// refuses it if the object has changed since.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Update {
    Member {
        object: Box<MemberCluster>,
        /// The `Ready` condition, if its status or its reason is new.
        readiness: Option<Condition>,
    },
    Target(Box<WatchTarget>),
}

impl Update {
    /// `None` if the object has this status already.
    pub(super) fn member(mut object: MemberCluster, status: MemberClusterStatus) -> Option<Self> {
        let old = object.status.take().unwrap_or_default();
        let ready = |status: &MemberClusterStatus| {
            status.conditions.iter().find(|condition| condition.type_ == READY).cloned()
        };
        let readiness =
            ready(&status).filter(|new| ready(&old).is_none_or(|old| old.reason != new.reason));
        object.status = Some(Some(status).filter(|status| *status != old)?);
        Some(Self::Member { object: Box::new(object), readiness })
    }

    /// `None` if the object has this status already.
    pub(super) fn target(object: &WatchTarget, status: WatchTargetStatus) -> Option<Self> {
        let status = Some(status).filter(|status| object.status.as_ref() != Some(status))?;
        let mut object = Box::new(object.clone());
        object.status = Some(status);
        Some(Self::Target(object))
    }

    /// The name of the member, if it is about one.
    pub(super) fn member_name(&self) -> Option<&str> {
        match self {
            Self::Member { object, .. } => object.metadata.name.as_deref(),
            Self::Target(_) => None,
        }
    }

    fn uid(&self) -> &str {
        let metadata = match self {
            Self::Member { object, .. } => &object.metadata,
            Self::Target(object) => &object.metadata,
        };
        metadata.uid.as_deref().unwrap_or_default()
    }
}

pub(super) struct Writer {
    hub: InformerManager,
    identity: String,
    updates: watch::Receiver<Updates>,
}

/// An update stays on offer until the hub's cache shows it, and must not be sent again meanwhile.
struct Attempt {
    update: Arc<Update>,
    /// When to try again, if it failed.
    retry_at: Option<Instant>,
}

impl Writer {
    pub(super) fn new(
        hub: &InformerManager,
        identity: &str,
        updates: watch::Receiver<Updates>,
    ) -> Self {
        Self { hub: hub.clone(), identity: identity.to_owned(), updates }
    }

    /// Writes the updates that are this replica's, until it is dropped or the updates end.
    pub(super) async fn run(&self, is_own: impl Fn(&Update) -> bool) {
        let (mut updates, mut attempts) = (self.updates.clone(), HashMap::<_, Attempt>::new());
        let (statuses, events) = (Outage::default(), Outage::default());
        loop {
            let offered = Arc::clone(&updates.borrow_and_update());
            let by_uid: HashMap<_, _> = offered.iter().map(|u| (u.uid(), u)).collect();
            attempts.retain(|uid: &String, _| by_uid.contains_key(uid.as_str()));
            let is_due = |update: &&Arc<Update>| match attempts.get(update.uid()) {
                None => true,
                Some(Attempt { retry_at: Some(at), .. }) => *at <= Instant::now(),
                Some(Attempt { update: sent, .. }) => !Arc::ptr_eq(sent, update) && sent != *update,
            };
            let due: Vec<_> =
                offered.iter().filter(|update| is_own(update)).filter(is_due).take(ROUND).collect();
            if due.is_empty() {
                let has_failures = attempts.values().any(|attempt| attempt.retry_at.is_some());
                tokio::select! {
                    changed = updates.changed() => if changed.is_err() { return },
                    () = sleep(RETRY), if has_failures => {}
                }
                continue;
            }
            let client = self.hub.client();
            let writes = due.iter().map(|update| self.write(&client, update, &events));
            for (update, outcome) in due.iter().zip(join_all(writes).await) {
                let retry_at = statuses.note(outcome).is_none().then(|| Instant::now() + RETRY);
                let attempt = Attempt { update: Arc::clone(update), retry_at };
                attempts.insert(update.uid().to_owned(), attempt);
            }
        }
    }

    async fn write(&self, client: &Client, update: &Update, events: &Outage) -> Result<()> {
        match update {
            Update::Target(object) => drop(replace_status(client, &**object).await?),
            Update::Member { object, readiness } => {
                // Only the write that made the change tells of it, so no replica repeats an Event.
                if replace_status(client, &**object).await?
                    && let Some(ready) = readiness
                {
                    let outcome = create(client, &self.event(object, ready)).await;
                    events.note(outcome.context("cannot record an Event in the namespace default"));
                }
            }
        }
        Ok(())
    }

    fn event(&self, member: &MemberCluster, ready: &Condition) -> Event {
        let name = format!("{}.{:x}", member.name_any(), Timestamp::now().as_nanosecond());
        Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: member.object_ref(&()),
            type_: Some(if ready.reason == READY { "Normal" } else { "Warning" }.to_owned()),
            reason: Some(ready.reason.clone()),
            message: Some(ready.message.clone()),
            count: Some(1),
            first_timestamp: Some(status::now()),
            last_timestamp: Some(status::now()),
            source: Some(EventSource { component: Some(COMPONENT.to_owned()), host: None }),
            reporting_component: Some(COMPONENT.to_owned()),
            reporting_instance: Some(self.identity.clone()),
            ..Event::default()
        }
    }
}

fn parameters() -> PostParams {
    PostParams { field_manager: Some(COMPONENT.to_owned()), ..PostParams::default() }
}

/// Gives `false` if the object has changed or gone, which the hub's cache is about to show.
async fn replace_status<K>(client: &Client, object: &K) -> Result<bool>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let api = Api::<K>::all(client.clone());
    let (name, parameters) = (object.name_any(), parameters());
    let outcome =
        match timeout(REQUEST_TIMEOUT, api.replace_status(&name, &parameters, object)).await {
            Ok(Ok(_)) => Ok(true),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(false),
            Ok(Err(error)) => Err(anyhow::Error::from(Error::from(error))),
            Err(late) => Err(late.into()),
        };
    outcome.with_context(|| format!("cannot write the status of {} {name}", K::kind(&())))
}

async fn create(client: &Client, event: &Event) -> Result<()> {
    let api = Api::namespaced(client.clone(), EVENT_NAMESPACE);
    let outcome = timeout(REQUEST_TIMEOUT, api.create(&parameters(), event)).await?;
    Ok(outcome.map(drop).map_err(Error::from)?)
}
