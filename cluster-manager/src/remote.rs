//! Requests to the hub or to a member: each bounded in time, with errors that say where.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use fleetwatch::Connection;
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ObjectList, Request},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::{sleep, timeout};

use crate::terminal;

const FIELD_MANAGER: &str = "cluster-manager-setup";

/// It leaves room for a credential plugin.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);

/// How long to wait before each repeat of a step that has lost to another writer.
const RETRY_DELAYS_MS: [u64; 8] = [10, 50, 100, 200, 400, 800, 1600, 3200];

/// A typed Kubernetes object.
pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Kind for K {}

/// The server's own answer, which callers tell apart by its code.
#[derive(Debug, thiserror::Error)]
#[error("{message} (HTTP {code})")]
struct Refusal {
    code: u16,
    message: String,
}

/// Whether a server answered with this HTTP status.
pub(crate) fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

/// Makes `None` of an answer with this HTTP status.
pub(crate) fn unless<T>(code: u16, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if has_code(&error, code) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Repeats `step`, for a few seconds, while a server answers it with one of these HTTP statuses.
///
/// A step has to read again whatever it bases its writes on.
pub(crate) async fn retry_on<T, F: Future<Output = Result<T>>>(
    codes: &[u16],
    step: impl Fn() -> F,
) -> Result<T> {
    for delay in RETRY_DELAYS_MS.map(Duration::from_millis) {
        match step().await {
            Err(error) if codes.iter().any(|&code| has_code(&error, code)) => {
                tracing::debug!("trying again: {error:#}");
            }
            outcome => return outcome,
        }
        sleep(delay).await;
    }
    step().await
}

/// One cluster.
pub(crate) struct Remote {
    client: Client,
    /// "hub" or "member".
    part: &'static str,
    server: String,
}

impl Remote {
    pub(crate) fn new(part: &'static str, connection: &Connection) -> Self {
        let server = connection.server().unwrap_or_default().to_owned();
        Self { client: connection.client(), part, server }
    }

    pub(crate) async fn get<K: Kind>(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<K>> {
        let request = collection::<K>(namespace).get(name, &GetParams::default())?;
        unless(404, self.send("read", &title::<K>(namespace, name), request).await)
    }

    /// The object that is stored under the name of `object`.
    pub(crate) async fn find<K: Kind>(&self, object: &K) -> Result<Option<K>> {
        self.get(object.meta().namespace.as_deref(), &object.name_any()).await
    }

    /// From every namespace.
    pub(crate) async fn list<K: Kind>(&self, labels: &str) -> Result<Vec<K>> {
        let request = collection::<K>(None).list(&ListParams::default().labels(labels))?;
        let list: ObjectList<K> = self.send("list", &K::plural(&()), request).await?;
        Ok(list.items)
    }

    /// Sets the fields that `object` has, and removes those that an earlier call set.
    pub(crate) async fn apply<K: Kind>(&self, object: &K) -> Result<K> {
        let before = self.find(object).await?;
        let after = self.patch(object, PatchParams::apply(FIELD_MANAGER)).await?;
        let verb = match before {
            None => "created",
            Some(before) if before.resource_version() == after.resource_version() => "unchanged",
            Some(_) => "updated",
        };
        terminal::note(&format!("{}: {} {verb}", self.part, title_of(object)));
        Ok(after)
    }

    /// Answers as [`apply`](Self::apply) would, and changes nothing.
    pub(crate) async fn apply_dry_run<K: Kind>(&self, object: &K) -> Result<K> {
        self.patch(object, PatchParams::apply(FIELD_MANAGER).dry_run()).await
    }

    /// Fails if the object has changed since it was read.
    pub(crate) async fn replace<K: Kind>(&self, object: &K) -> Result<K> {
        let (name, body) = (object.name_any(), serde_json::to_vec(object)?);
        let request = collection_of(object).replace(&name, &PostParams::default(), body)?;
        self.send("write", &title_of(object), request).await
    }

    pub(crate) async fn create<K: Kind>(&self, object: &K) -> Result<K> {
        let request =
            collection_of(object).create(&PostParams::default(), serde_json::to_vec(object)?)?;
        self.send("create", &title_of(object), request).await
    }

    /// Posts `body` to a subresource of `object`.
    pub(crate) async fn post<K: Kind, B>(
        &self,
        object: &K,
        subresource: &str,
        body: &B,
    ) -> Result<B>
    where
        B: Serialize + DeserializeOwned,
    {
        let (name, body) = (object.name_any(), serde_json::to_vec(body)?);
        let request = collection_of(object).create_subresource(
            subresource,
            &name,
            &PostParams::default(),
            body,
        )?;
        self.send(&format!("request a {subresource} for"), &title_of(object), request).await
    }

    /// Deletes what is stored under the name of `object`, if that meets `condition`. Returns
    /// whether it did. An object that takes the name meanwhile has to meet the condition too.
    pub(crate) async fn delete_if<K: Kind>(
        &self,
        object: &K,
        condition: impl Fn(&K) -> bool,
    ) -> Result<bool> {
        let title = title_of(object);
        let attempt = || async {
            let Some(found) = self.find(object).await?.filter(&condition) else { return Ok(false) };
            let only = Preconditions { uid: found.uid(), resource_version: None };
            let parameters = DeleteParams::default().preconditions(only);
            let request = collection_of(object).delete(&object.name_any(), &parameters)?;
            unless(404, self.send::<IgnoredAny>("delete", &title, request).await)?;
            terminal::note(&format!("{}: {title} deleted", self.part));
            Ok(true)
        };
        retry_on(&[409], attempt).await
    }

    /// A forced apply has no conflict of its own, but admission can have one, as when two writers
    /// update a ResourceQuota at once.
    async fn patch<K: Kind>(&self, object: &K, parameters: PatchParams) -> Result<K> {
        let (name, patch) = (object.name_any(), Patch::Apply(object));
        let request = collection_of(object).patch(&name, &parameters.force(), &patch)?;
        let title = title_of(object);
        retry_on(&[409], || self.send("write", &title, request.clone())).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        verb: &str,
        what: &str,
        request: http::Request<Vec<u8>>,
    ) -> Result<T> {
        let answer = async {
            let text = match timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await {
                Ok(Ok(text)) => text,
                Ok(Err(kube::Error::Api(status))) => {
                    bail!(Refusal { code: status.code, message: status.message })
                }
                Ok(Err(kube::Error::Service(cause))) => bail!("{cause}"),
                Ok(Err(error)) => bail!(error),
                Err(_) => bail!("no answer within {REQUEST_TIMEOUT:?}"),
            };
            // The cause might quote a Secret.
            serde_json::from_str(&text).map_err(|_| anyhow!("the answer is not an API server's"))
        };
        let Self { part, server, .. } = self;
        answer.await.with_context(|| format!("cannot {verb} {what} in the {part} at {server}"))
    }
}

fn collection<K: Kind>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

fn collection_of<K: Kind>(object: &K) -> Request {
    collection::<K>(object.meta().namespace.as_deref())
}

fn title<K: Kind>(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{} {namespace}/{name}", K::kind(&())),
        None => format!("{} {name}", K::kind(&())),
    }
}

/// As in `Secret shop/settings`.
pub(crate) fn title_of<K: Kind>(object: &K) -> String {
    title::<K>(object.meta().namespace.as_deref(), &object.name_any())
}
