//! Keeps the definitions of each member's cached custom resources at hand.
//!
//! Each is read in the background, and again when the member's manager says that it has changed. A
//! member that refuses them loses only its printer columns and selectable fields. Each is also noted
//! with the manager, so that a restored cache has its columns while its member is down.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use dashmap::DashMap;
use fleetwatch::{CacheStatus, ClusterRegistry, GroupResource, InformerManager};
use foldhash::HashMap;
use futures::StreamExt;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::{
    definition::Definition,
    resource::{may_be_custom, path_segment},
};

const PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_mins(5);
const MAX_BYTES: usize = 16 << 20;

type Resources = BTreeSet<GroupResource>;
/// `None` for a definition that was asked for in vain.
pub(crate) type ByResource = BTreeMap<GroupResource, Option<Arc<Definition>>>;

/// By member and resource.
#[derive(Clone, Debug, Default)]
pub(super) struct Definitions(pub(super) Arc<DashMap<Arc<str>, ByResource>>);

/// A task for each member that caches a resource which may be a custom one.
pub(super) struct Readers {
    registry: ClusterRegistry,
    definitions: Definitions,
    tasks: HashMap<Arc<str>, (watch::Sender<Resources>, AbortOnDropHandle<()>)>,
}

struct Reader {
    cluster: Arc<str>,
    wanted: watch::Receiver<Resources>,
    definitions: Definitions,
}

/// The last read of one definition.
struct Attempt {
    revision: u64,
    has_failed: bool,
}

impl Definitions {
    pub(super) fn get(&self, member: &str, resource: &GroupResource) -> Option<Arc<Definition>> {
        self.0.get(member)?.get(resource)?.clone()
    }

    pub(super) fn awaits(&self, member: &str, resource: &GroupResource) -> bool {
        self.0.get(member).is_some_and(|own| !own.contains_key(resource))
    }
}

impl Readers {
    pub(super) fn new(registry: ClusterRegistry, definitions: Definitions) -> Self {
        Self { registry, definitions, tasks: HashMap::default() }
    }

    /// Says which caches a member now has.
    pub(super) fn follow(&mut self, cluster: &Arc<str>, caches: &[CacheStatus]) {
        let resources = caches.iter().filter_map(CacheStatus::resource);
        let custom = resources.filter(|resource| may_be_custom(resource.group()));
        let wanted: Resources = custom.map(|info| info.group_resource().clone()).collect();
        if wanted.is_empty() {
            self.tasks.remove(cluster);
            self.definitions.0.remove(cluster);
            return;
        }
        self.definitions
            .0
            .entry(Arc::clone(cluster))
            .or_default()
            .retain(|r, _| wanted.contains(r));
        let (sender, _) = self.tasks.entry(Arc::clone(cluster)).or_insert_with(|| {
            let (sender, wanted) = watch::channel(Resources::new());
            let definitions = self.definitions.clone();
            let reader = Reader { cluster: Arc::clone(cluster), wanted, definitions };
            (sender, AbortOnDropHandle::new(tokio::spawn(reader.run(self.registry.clone()))))
        });
        sender.send_replace(wanted);
    }
}

impl Reader {
    /// A member that leaves and returns has a new manager, and new caches that announce it.
    async fn run(mut self, registry: ClusterRegistry) {
        while self.wanted.changed().await.is_ok() {
            while let Some(manager) = registry.get(&self.cluster) {
                self.follow(&manager).await;
            }
        }
    }

    /// Returns when the manager stops.
    async fn follow(&mut self, manager: &InformerManager) {
        let (mut changes, mut attempts) = (manager.changes(), BTreeMap::new());
        let (mut pause, mut retry_at) = (MIN_PAUSE, None);
        loop {
            self.read_changed(manager, &mut attempts).await;
            if attempts.values().any(|attempt| attempt.has_failed) {
                retry_at.get_or_insert(Instant::now() + pause);
            } else {
                (pause, retry_at) = (MIN_PAUSE, None);
            }
            tokio::select! {
                biased;
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {
                    attempts.retain(|_, attempt| !attempt.has_failed);
                    (pause, retry_at) = (MAX_PAUSE.min(2 * pause), None);
                }
                Ok(()) = self.wanted.changed() => {}
                change = changes.next() => if change.is_none() { return },
            }
        }
    }

    async fn read_changed(
        &mut self,
        manager: &InformerManager,
        attempts: &mut BTreeMap<GroupResource, Attempt>,
    ) {
        let wanted = self.wanted.borrow_and_update().clone();
        for (resource, _) in attempts.extract_if(.., |resource, _| !wanted.contains(resource)) {
            manager.set_note(&note_key(&resource), None);
        }
        self.restore(manager, &wanted);
        for resource in wanted {
            let revision = manager.definition_revision(&resource);
            if attempts.get(&resource).is_some_and(|attempt| attempt.revision == revision) {
                continue;
            }
            let outcome = timeout(READ_TIMEOUT, read(manager, &resource)).await;
            let outcome = outcome.unwrap_or_else(|elapsed| Err(elapsed.into()));
            attempts.insert(resource.clone(), Attempt { revision, has_failed: outcome.is_err() });
            let definition = outcome.unwrap_or_else(|error| {
                let cluster = &*self.cluster;
                tracing::debug!(cluster, %resource, %error, "cannot read a definition");
                None
            });
            if let Some(definition) = &definition {
                manager.set_note(&note_key(&resource), serde_json::to_string(definition).ok());
            }
            if let Some(mut own) = self.definitions.0.get_mut(&self.cluster) {
                let known = own.entry(resource).or_default();
                *known = definition.or(known.take());
            }
        }
    }

    fn restore(&self, manager: &InformerManager, wanted: &Resources) {
        for resource in wanted.iter().filter(|own| self.definitions.awaits(&self.cluster, own)) {
            let noted = manager.note(&note_key(resource));
            if let Some(definition) = noted.and_then(|json| serde_json::from_str(&json).ok())
                && let Some(mut own) = self.definitions.0.get_mut(&self.cluster)
            {
                own.insert(resource.clone(), Some(definition));
            }
        }
    }
}

fn note_key(resource: &GroupResource) -> String {
    format!("definition/{resource}")
}

/// `None` if there is no such definition, as for a resource of an aggregated server.
async fn read(
    manager: &InformerManager,
    resource: &GroupResource,
) -> Result<Option<Arc<Definition>>, BoxError> {
    let path = format!("{PATH}/{}", path_segment(&resource.to_string()));
    let request = Request::get(path).header(header::ACCEPT, "application/json");
    // A client fails for good once another cluster answers, so each read takes a new one.
    let answer = manager.client().send(request.body(Body::empty())?).await?;
    match answer.status() {
        StatusCode::OK => {
            let json = Limited::new(answer.into_body(), MAX_BYTES).collect().await?.to_bytes();
            Ok(Some(serde_json::from_slice(&json)?))
        }
        StatusCode::NOT_FOUND => Ok(None),
        status => Err(format!("the member answered {status}").into()),
    }
}
