//! Keeps the definitions of each member's cached custom resources at hand.
//!
//! They are read in the background, through a plain client. So they are not among the cached
//! resources, and a member that refuses them loses only its printer columns and selectable fields.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use fleetwatch::{GroupResource, ResourceInfo};
use foldhash::HashMap;
use futures::{AsyncBufReadExt, AsyncReadExt, TryStreamExt};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body};
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::Definition;
use crate::{gateway::Shared, index::Snapshot};

const PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const WATCH_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5 * 60);
const MAX_BYTES: usize = 16 << 20;

/// Kubernetes' own groups that end in `.k8s.io`. One that is missing here costs a 404.
const BUILT_IN: [&str; 14] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

type ByResource = BTreeMap<GroupResource, Arc<Definition>>;

/// By member and resource.
#[derive(Debug, Default)]
pub(crate) struct Definitions(RwLock<HashMap<Arc<str>, ByResource>>);

/// A task for each member that caches a resource which may be a custom one.
#[derive(Default)]
pub(crate) struct Followers(HashMap<Arc<str>, (BTreeSet<GroupResource>, AbortOnDropHandle<()>)>);

struct Follower {
    shared: Arc<Shared>,
    cluster: Arc<str>,
    /// By the name of the definition, with the `resourceVersion` at which that was last read.
    wanted: BTreeMap<String, (GroupResource, String)>,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct WatchEvent {
    object: Versioned,
}

impl Definitions {
    /// That of the first member in the snapshot which has one with the snapshot's version.
    pub(crate) fn for_snapshot(&self, snapshot: &Snapshot) -> Option<Arc<Definition>> {
        let (members, resource) = (self.0.read(), &snapshot.resource);
        let holders = snapshot.holdings.iter().filter_map(|holding| members.get(&holding.cluster));
        let mut known = holders.filter_map(|own| own.get(resource.group_resource()));
        known.find(|definition| definition.version(resource.version()).is_some()).cloned()
    }
}

impl Followers {
    /// Says which resources a member now caches.
    pub(crate) fn follow<'a>(
        &mut self,
        shared: &Arc<Shared>,
        cluster: &Arc<str>,
        resources: impl Iterator<Item = &'a ResourceInfo>,
    ) {
        let custom = resources.filter(|resource| may_be_custom(resource.group()));
        let wanted: BTreeSet<_> = custom.map(|info| info.group_resource().clone()).collect();
        if self.0.get(cluster).map_or(wanted.is_empty(), |(known, _)| *known == wanted) {
            return;
        }
        let mut definitions = shared.definitions.0.write();
        if wanted.is_empty() {
            self.0.remove(cluster);
            definitions.remove(cluster);
            return;
        }
        definitions.entry(Arc::clone(cluster)).or_default().retain(|r, _| wanted.contains(r));
        let named = wanted.iter().map(|own| (own.to_string(), (own.clone(), String::new())));
        let follower =
            Follower { shared: shared.clone(), cluster: cluster.clone(), wanted: named.collect() };
        let task = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        self.0.insert(Arc::clone(cluster), (wanted, task));
    }
}

impl Follower {
    async fn run(mut self) {
        let mut pause = MIN_PAUSE;
        while !self.wanted.is_empty() {
            let began = Instant::now();
            // A client fails for good once another cluster answers, so each round takes a new one.
            if let Some(client) = self.shared.registry.get(&self.cluster).map(|m| m.client())
                && let Err(error) = self.round(&client).await
            {
                tracing::debug!(cluster = &*self.cluster, %error, "cannot follow definitions");
            }
            pause = if began.elapsed() > MAX_PAUSE { MIN_PAUSE } else { MAX_PAUSE.min(2 * pause) };
            sleep(pause).await;
        }
    }

    /// Reads every definition, and then again each that changes, until the watch ends. Where the
    /// watch is forbidden, the rounds amount to polling.
    async fn round(&mut self, client: &Client) -> Result<(), BoxError> {
        let mut outcome = Ok(());
        for name in self.wanted.keys().cloned().collect::<Vec<_>>() {
            // Rights may be given for single definitions.
            outcome = outcome.and(self.read(client, &name).await);
        }
        outcome?;
        if self.wanted.is_empty() {
            return Ok(());
        }
        let body = get(client, format!("{PATH}?watch=true&resourceVersion=0"), METADATA).await?;
        let body = successful(body)?.into_data_stream().map_err(io::Error::other);
        let (mut body, mut line) = (body.into_async_read(), Vec::new());
        let deadline = Instant::now() + WATCH_TIMEOUT;
        loop {
            line.clear();
            let mut next = (&mut body).take(MAX_BYTES as u64);
            if timeout_at(deadline, next.read_until(b'\n', &mut line)).await.unwrap_or(Ok(0))? == 0
            {
                return Ok(());
            }
            let Metadata { name, resource_version } =
                serde_json::from_slice::<WatchEvent>(&line)?.object.metadata;
            if self.wanted.get(&name).is_some_and(|(_, known)| *known != resource_version) {
                self.read(client, &name).await?;
            }
        }
    }

    async fn read(&mut self, client: &Client, name: &str) -> Result<(), BoxError> {
        let Some((resource, version)) = self.wanted.get_mut(name) else { return Ok(()) };
        let path = format!("{PATH}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        let answer = get(client, path, "application/json").await?;
        if answer.status() == StatusCode::NOT_FOUND {
            // A resource that never had a definition is built in, or aggregated.
            if version.is_empty() {
                self.wanted.remove(name);
            }
            return Ok(());
        }
        let body = Limited::new(successful(answer)?, MAX_BYTES).collect();
        let json = timeout(READ_TIMEOUT, body).await??.to_bytes();
        let definition = Arc::new(serde_json::from_slice(&json)?);
        *version = serde_json::from_slice::<Versioned>(&json)?.metadata.resource_version;
        if let Some(own) = self.shared.definitions.0.write().get_mut(&self.cluster) {
            own.insert(resource.clone(), definition);
        }
        Ok(())
    }
}

fn may_be_custom(group: &str) -> bool {
    group.contains('.') && group.strip_suffix(".k8s.io").is_none_or(|own| !BUILT_IN.contains(&own))
}

async fn get(client: &Client, path: String, accept: &str) -> Result<Response<Body>, BoxError> {
    let request = Request::get(path).header(header::ACCEPT, accept).body(Body::empty())?;
    Ok(timeout(READ_TIMEOUT, client.send(request)).await??)
}

fn successful(answer: Response<Body>) -> Result<Body, BoxError> {
    match answer.status() {
        StatusCode::OK => Ok(answer.into_body()),
        status => Err(format!("the member answered {status}").into()),
    }
}
