//! One client of the gateway, which checks each list and event that it gets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use fleetwatch_gateway::{Body, Gateway};
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::{
    consumer::Pace,
    etcd::{NAMESPACES, Record, Resource, Slot, TIERS},
    reader::revision_of,
    site::Site,
    wish::{Selection, Wish},
    world::World,
};

pub(super) const TOKEN: &str = "token";

/// What a client asks for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    view: View,
    pub(super) selection: Selection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum View {
    Fleet,
    Qualified,
    Member(&'static str),
}

#[derive(Default)]
pub(super) struct Picture {
    pub(super) standing: Standing,
    /// Whether the last answer came with a warning.
    pub(super) is_warned: bool,
    /// By member and name.
    pub(super) objects: BTreeMap<(&'static str, Slot), Record>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Standing {
    #[default]
    Listing,
    Watching,
    Refused(u16),
}

pub(super) struct Client {
    pub(super) number: usize,
    pub(super) gateway: Gateway,
    pub(super) target: Target,
    /// Whether the gateway's caches are those of one watch, and so never overlap.
    pub(super) has_one_watch: bool,
    pub(super) sites: Vec<Arc<Site>>,
    pub(super) picture: Arc<Mutex<Picture>>,
    pub(super) pace: Pace,
    pub(super) rng: Rng,
}

/// A list, an object, a bookmark or a status.
#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    items: Vec<Document>,
    code: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    r#continue: String,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "fleetwatch.dev/cluster")]
    cluster: Option<String>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "fleetwatch.dev/resource-version")]
    revision: Option<String>,
    #[serde(rename = "fleetwatch.dev/delete-cause")]
    cause: Option<String>,
}

#[derive(Deserialize)]
struct WatchEvent {
    r#type: String,
    object: Document,
}

impl Target {
    /// Mostly within what `wish` or a declaration caches, so that the strict views have something
    /// to say.
    pub(super) fn one_for_each_view(world: &mut World, wish: Option<Wish>) -> [Self; 3] {
        let wish = wish.or(world.declared.values().next().map(|(wishes, _)| wishes[0]));
        let member = View::Member(world.rng.choice(&world.seats).unwrap().site.name);
        [View::Fleet, View::Qualified, member].map(|view| Self::random(view, wish, &mut world.rng))
    }

    fn random(view: View, wish: Option<Wish>, rng: &mut Rng) -> Self {
        let wish = wish.unwrap_or_else(|| Wish::random(rng));
        let namespace = rng.choice(NAMESPACES).filter(|_| rng.u8(..3) > 0);
        let mut selection = wish.within(wish.namespaces.first().copied().or(namespace));
        selection.tier = selection.tier.or(rng.choice(TIERS).filter(|_| rng.u8(..4) == 0));
        let is_second = selection.resource == Resource::Widgets && rng.u8(..3) == 0;
        selection.version = if is_second { "v2" } else { "v1" };
        Self { view, selection }
    }

    pub(super) fn includes(self, member: &str) -> bool {
        !matches!(self.view, View::Member(own) if own != member)
    }

    pub(super) fn is_strict(self) -> bool {
        self.view != View::Fleet
    }

    fn uri(self, query: &str) -> String {
        let Selection { resource, version, namespace, tier, .. } = self.selection;
        let prefix = match self.view {
            View::Fleet => String::new(),
            View::Qualified => "/qualified".into(),
            View::Member(name) => format!("/clusters/{name}"),
        };
        let (group, plural) = match resource {
            Resource::Widgets => ("apis/example.com", "widgets"),
            _ => ("api", "configmaps"),
        };
        let namespace = namespace.map(|own| format!("namespaces/{own}/")).unwrap_or_default();
        let labels = tier.map(|tier| format!("&labelSelector=tier%3D{tier}")).unwrap_or_default();
        format!("{prefix}/{group}/{version}/{namespace}{plural}?{query}{labels}")
    }
}

impl Client {
    pub(super) async fn run(mut self) {
        loop {
            let Err(code) = self.list_and_watch().await;
            note!("      client {} gets {code}", self.number);
            assert!([400, 404, 410, 503].contains(&code), "the gateway answers {code}");
            self.picture.lock().standing = Standing::Refused(code);
            sleep(Duration::from_millis(self.rng.u64(100..3000))).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, u16> {
        let mut version = self.list().await?;
        loop {
            let time = self.rng.choice([2, 600]).unwrap();
            let query = "watch=true&allowWatchBookmarks=true";
            let query = format!("{query}&resourceVersion={version}&timeoutSeconds={time}");
            let (mut body, mut unread) = (self.get(&query).await?, Vec::new());
            self.picture.lock().standing = Standing::Watching;
            'connected: while let Some(frame) = body.frame().await {
                unread.extend_from_slice(&frame.unwrap().into_data().unwrap());
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    version =
                        self.hear(serde_json::from_slice(&unread[..end]).unwrap(), version)?;
                    unread.drain(..=end);
                    self.pace.dawdle().await;
                    if self.rng.u8(..16) == 0 {
                        break 'connected;
                    }
                }
            }
        }
    }

    async fn list(&mut self) -> Result<u64, u16> {
        let limit = self.rng.choice([2, 500]).unwrap();
        let (mut objects, mut token) = (BTreeMap::new(), String::new());
        let version = loop {
            let body = self.get(&format!("limit={limit}&continue={token}")).await?;
            let page = body.collect().await.unwrap().to_bytes();
            let Document { metadata, items, .. } = serde_json::from_slice(&page).unwrap();
            for item in items {
                let (site, record) = self.identify(&item.metadata);
                let twice = objects.insert((site.name, record.slot), record);
                assert_eq!(twice, None, "listed twice");
            }
            if metadata.r#continue.is_empty() {
                break metadata.resource_version.parse().unwrap();
            }
            token = metadata.r#continue;
            self.pace.dawdle().await;
        };
        note!("      client {} lists {objects:?}", self.number);
        self.check_absences(&objects);
        self.picture.lock().objects = objects;
        Ok(version)
    }

    /// A member's own view may lag, but must show what the member once had.
    fn check_absences(&self, listed: &BTreeMap<(&'static str, Slot), Record>) {
        let Target { view: View::Member(member), selection } = self.target else { return };
        let state = self.site(member).state();
        let etcd = &state.server.etcd;
        if !self.has_one_watch || etcd.history > 0 {
            return;
        }
        let is_namespaced = etcd.form_of(selection.resource).is_namespaced;
        for namespace in NAMESPACES.map(|own| is_namespaced.then_some(own)) {
            if selection.namespace.is_none() || selection.namespace == namespace {
                let selection = Selection { namespace, ..selection };
                let own: Vec<_> =
                    listed.values().copied().filter(|r| selection.admits(r)).collect();
                // A member counts as empty where it does not serve the watch's version.
                let may_be_unserved = selection.resource == Resource::Widgets && own.is_empty();
                let revision = revision_of(&own, selection, etcd, state.first_revision);
                assert!(revision.is_some() || may_be_unserved, "{member} never had just {own:?}");
            }
        }
    }

    /// Returns the version to resume from.
    fn hear(&self, WatchEvent { r#type, object }: WatchEvent, last: u64) -> Result<u64, u16> {
        if r#type == "ERROR" {
            return Err(object.code.unwrap());
        }
        let version = object.metadata.resource_version.parse().unwrap();
        if r#type == "BOOKMARK" {
            assert!(version >= last, "a bookmark goes back");
            return Ok(version);
        }
        assert!(version > last, "the gateway's version does not rise");
        let objects = &mut self.picture.lock().objects;
        if r#type == "DELETED" {
            let (site, uid) =
                (self.site_of(&object.metadata), object.metadata.uid.parse().unwrap());
            let cause = object.metadata.annotations.cause.unwrap();
            note!("      client {} hears {cause} of UID {uid} in {}", self.number, site.name);
            let known = objects.extract_if(.., |key, own| (key.0, own.uid) == (site.name, uid));
            assert_eq!(known.count(), 1, "deleted but not added");
            let state = site.state();
            let fate = state.server.etcd.fate(uid);
            let is_true = match cause.as_str() {
                "Deleted" => fate.deleted,
                "Missing" => fate.deleted || fate.undone,
                "Unmatched" => fate.deleted || fate.undone || fate.relabelled,
                "Unwatched" => state.may_unwatch,
                _ => false,
            };
            // Where caches overlap, one that lags can show an object that is long gone.
            assert!(is_true || !self.has_one_watch, "UID {uid} is not {cause}: {fate:?}");
        } else {
            let (site, record) = self.identify(&object.metadata);
            note!("      client {} hears {} {record:?} in {}", self.number, r#type, site.name);
            let known = objects.insert((site.name, record.slot), record).map(|known| known.uid);
            assert_eq!(
                known,
                (r#type == "MODIFIED").then_some(record.uid),
                "{} {record:?}",
                r#type
            );
        }
        Ok(version)
    }

    fn identify(&self, metadata: &Metadata) -> (&Site, Record) {
        let (site, revision) = (self.site_of(metadata), metadata.annotations.revision.as_ref());
        let identity = (metadata.uid.parse().unwrap(), revision.unwrap().parse().unwrap());
        let record = site.state().server.etcd.version(identity).expect("a version that existed");
        let name = match self.target.view {
            View::Qualified => format!("{}@{}", record.slot.name, site.name),
            View::Fleet | View::Member(_) => record.slot.name.to_owned(),
        };
        assert_eq!(metadata.name, name);
        assert!(self.target.selection.admits(&record), "not asked for: {record:?}");
        (site, record)
    }

    fn site_of(&self, metadata: &Metadata) -> &Site {
        match self.target.view {
            View::Member(name) => self.site(name),
            View::Fleet | View::Qualified => self.site(metadata.labels.cluster.as_ref().unwrap()),
        }
    }

    fn site(&self, name: &str) -> &Site {
        self.sites.iter().find(|site| site.name == name).unwrap()
    }

    async fn get(&self, query: &str) -> Result<Body, u16> {
        let accept = match (self.target.selection.metadata_only, query.starts_with("watch")) {
            (false, _) => "application/json",
            (true, false) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            (true, true) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        let request = Request::get(self.target.uri(query))
            .header(header::AUTHORIZATION, format!("Bearer {TOKEN}"))
            .header(header::ACCEPT, accept)
            .body(Empty::<bytes::Bytes>::new());
        let Ok(response) = self.gateway.clone().oneshot(request.unwrap()).await;
        let status = response.status();
        self.picture.lock().is_warned = response.headers().contains_key(header::WARNING);
        status.is_success().then(|| response.into_body()).ok_or(status.as_u16())
    }
}
