//! Reading discovery: two requests where the server aggregates it, one for each version where not.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Catalog, Discovery, Server,
    documents::{AggregatedList, GroupList, Groups, ResourceList, is_word},
};
use crate::{
    Error, Reason,
    cluster::transport::{Epoch, MemberTransport},
    connect::{
        refusal,
        request::{self, JSON, within},
    },
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

const MAX_DOCUMENT_BYTES: usize = 32 << 20;
const MAX_SMALL_BYTES: usize = 64 << 10;
const MAX_LEGACY_VERSIONS: usize = 5000;
const CONCURRENT_LEGACY_REQUESTS: usize = 8;

/// The root documents can be large, so they get this many times the time of any other request.
const ROOT_TIMEOUT_FACTOR: u32 = 4;

/// A server that does not say whether it is starting is assumed to be starting, but only this many
/// times in a row. A proxy in front of it may never let that question through.
const MAX_UNANSWERED: u32 = 5;

/// Reads one cluster's discovery again and again. An unchanged document costs an empty answer.
pub(in crate::cluster) struct Reader<'a> {
    api: Api<'a>,
    roots: [Root; 2],
    server: Server,
    /// The transport's count of probe requests when `server` was read. If that count has changed,
    /// the server may have restarted.
    server_read_at: Option<u64>,
    /// How often in a row the server has not said whether it is starting.
    unanswered: u32,
    last: Option<Discovery>,
}

#[derive(Clone, Copy)]
struct Api<'a> {
    transport: &'a MemberTransport,
    epoch: Epoch,
    timeout: Duration,
}

struct Root {
    path: &'static str,
    etag: Option<HeaderValue>,
    groups: Groups,
}

impl<'a> Reader<'a> {
    pub(in crate::cluster) fn new(
        transport: &'a MemberTransport,
        epoch: Epoch,
        timeout: Duration,
    ) -> Self {
        let roots =
            ["/api", "/apis"].map(|path| Root { path, etag: None, groups: Groups::default() });
        Self {
            api: Api { transport, epoch, timeout },
            roots,
            server: Server::default(),
            server_read_at: None,
            unanswered: 0,
            last: None,
        }
    }

    pub(in crate::cluster) async fn read(&mut self) -> Result<Discovery, Error> {
        let mut unchecked = None;
        if !self.server.is_starting
            && self.server_read_at == Some(self.api.transport.probe_requests())
        {
            // If nothing was being watched, a restart goes unnoticed and no probe is requested. A
            // restarting server omits resources, though, so any loss has the server read again.
            unchecked = Some(self.read_roots().await?).filter(|now| !self.has_lost_any(now));
        }
        let discovery = match unchecked {
            Some(discovery) => discovery,
            None => {
                // The server is read before its discovery. If it had finished starting by then, the
                // discovery that follows is complete.
                self.read_server().await;
                self.read_roots().await?
            }
        };
        self.last = Some(discovery.clone());
        Ok(discovery)
    }

    fn has_lost_any(&self, now: &Discovery) -> bool {
        self.last.as_ref().filter(|last| *last != now).is_some_and(|last| {
            let now: HashSet<_> = now.0.resources.iter().collect();
            last.0.resources.iter().any(|resource| !now.contains(resource))
        })
    }

    async fn read_server(&mut self) {
        let (api, probe_requests) = (self.api, self.api.transport.probe_requests());
        let (version, is_starting) = tokio::join!(api.version(), api.is_starting());
        self.unanswered = if is_starting.is_none() { self.unanswered.saturating_add(1) } else { 0 };
        self.server = Server {
            version: version.or(self.server.version.take()),
            is_starting: is_starting.unwrap_or(self.unanswered <= MAX_UNANSWERED),
            is_saved: false,
        };
        self.server_read_at = Some(probe_requests);
    }

    async fn read_roots(&mut self) -> Result<Discovery, Error> {
        let api = self.api;
        let [core, named] = &mut self.roots;
        tokio::try_join!(core.read(api), named.read(api))
            .map_err(|error| match error.reason() {
                Reason::NotServed => Error::new(Reason::InvalidResponse, error.message()),
                _ => error,
            })
            .map_err(|error| error.during("cannot read discovery"))?;
        let groups = || self.roots.iter().map(|root| &root.groups);
        Ok(Discovery(Arc::new(Catalog {
            resources: groups().flat_map(|groups| groups.resources.iter().cloned()).collect(),
            failures: groups().flat_map(|groups| groups.failures.clone()).collect(),
            server: self.server.clone(),
        })))
    }
}

impl Root {
    async fn read(&mut self, api: Api<'_>) -> Result<(), Error> {
        let mut request = request::get(self.path.into(), AGGREGATED)?;
        request.headers_mut().extend(self.etag.clone().map(|etag| (header::IF_NONE_MATCH, etag)));
        let changed = within(api.timeout * ROOT_TIMEOUT_FACTOR, async {
            let response = api.transport.send(api.epoch, request).await?;
            if response.status() == StatusCode::NOT_MODIFIED && self.etag.is_some() {
                return Ok(None);
            }
            let (head, body) = refusal::success(response).await?.into_parts();
            Ok(Some((head.headers, request::read(body, MAX_DOCUMENT_BYTES).await?)))
        });
        let Some((headers, body)) = changed.await? else { return Ok(()) };
        let media = headers.get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok());
        let is_aggregated = media.is_some_and(|media| media.contains("as=APIGroupDiscoveryList"))
            // A proxy may have dropped the parameters of the content type.
            || parse::<GroupList>(self.path, &body)?.is_aggregated();
        if is_aggregated {
            self.groups = parse::<AggregatedList>(self.path, &body)?.into_groups();
            // The ETag is copied, because a header's value keeps alive the whole buffer that it
            // arrived in.
            let etag =
                headers.get(header::ETAG).map(|etag| HeaderValue::from_bytes(etag.as_bytes()));
            self.etag = etag.and_then(Result::ok);
        } else {
            let list = Some(parse(self.path, &body)?).filter(GroupList::is_genuine);
            let list = list.ok_or_else(|| not_discovery(self.path))?;
            (self.groups, self.etag) = (api.legacy(list).await?, None);
        }
        Ok(())
    }
}

impl Api<'_> {
    async fn legacy(self, list: GroupList) -> Result<Groups, Error> {
        let mut versions = list.into_versions();
        versions
            .retain(|(group, version)| (group.is_empty() || is_word(group)) && is_word(version));
        if versions.len() > MAX_LEGACY_VERSIONS {
            let message = format!("it lists more than {MAX_LEGACY_VERSIONS} API versions");
            return Err(Error::new(Reason::InvalidResponse, message));
        }
        let read = |(group, version): (String, String)| async move {
            let path = match group.as_str() {
                "" => format!("/api/{version}"),
                group => format!("/apis/{group}/{version}"),
            };
            let list = self.json::<ResourceList>(&path, MAX_DOCUMENT_BYTES).await;
            let genuine = |list| {
                Some(list).filter(ResourceList::is_genuine).ok_or_else(|| not_discovery(&path))
            };
            (list.and_then(genuine), group, version)
        };
        let mut lists = stream::iter(versions).map(read).buffered(CONCURRENT_LEGACY_REQUESTS);
        let mut groups = Groups::default();
        while let Some((list, group, version)) = lists.next().await {
            match list {
                Ok(list) => groups.add(&group, &version, list),
                Err(error) => groups.fail(&group, &version, error),
            }
        }
        Ok(groups)
    }

    async fn version(self) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        let version = self.json::<Version>("/version", MAX_SMALL_BYTES).await.ok()?;
        Some(version.git_version).filter(|version| is_word(version))
    }

    /// Asks the server whether it is still starting. `None` means that the request failed in a way
    /// that may be temporary. Other failed readiness checks are ignored, since they do not affect
    /// discovery.
    async fn is_starting(self) -> Option<bool> {
        let answer = within(self.timeout, async {
            let response =
                self.transport.send(self.epoch, request::get("/readyz".into(), "*/*")?).await?;
            Ok((response.status(), request::read(response.into_body(), MAX_SMALL_BYTES).await?))
        });
        let (status, checks) = answer.await.ok()?;
        let checks = String::from_utf8_lossy(&checks);
        let may_pass = matches!(status.as_u16(), 401 | 429 | 500..) && !checks.contains("[-]");
        (!may_pass).then(|| {
            checks.contains("[-]poststarthook/") || checks.contains("[-]autoregister-completion")
        })
    }

    async fn json<T: DeserializeOwned>(self, path: &str, limit: usize) -> Result<T, Error> {
        within(self.timeout, async {
            let response =
                self.transport.send(self.epoch, request::get(path.into(), JSON)?).await?;
            parse(path, &request::read(refusal::success(response).await?.into_body(), limit).await?)
        })
        .await
    }
}

fn not_discovery(path: &str) -> Error {
    let message = format!("the reply from {path} is no discovery document; check any proxy");
    Error::new(Reason::InvalidResponse, message)
}

fn parse<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        Error::new(Reason::InvalidResponse, format!("the reply from {path} is unusable: {error}"))
    })
}
