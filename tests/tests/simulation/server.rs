//! A model API server: discovery, lists in pages, streaming lists and watches.
//!
//! `FakeCluster` has one history and keeps it to itself. The simulation has to rewind that history,
//! and to ask what was true at any revision.

use std::fmt::Write;

use fastrand::Rng;
use http::{Request, header};

use crate::{
    etcd::{Change, Etcd, Form, NAMESPACES, Record, Resource, TIERS},
    wish::Selection,
};

pub(crate) const JSON: &str = "application/json";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The most events that arrive together.
pub(crate) const EVENTS_IN_A_CHUNK: usize = 4;

pub(crate) struct Server {
    pub(crate) etcd: Etcd,
    pub(crate) streaming: Streaming,
    pub(crate) shows_definitions: bool,
    pub(crate) answers_readiness: bool,
}

/// What the server does when it is asked for a streaming list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Streaming {
    Serves,
    Refuses,
    FailsInTheStream,
    Ignores,
}

pub(crate) enum Answer {
    Whole { code: u16, media: &'static str, body: String },
    Watch { initial: String, cursor: Cursor },
}

/// How far an open watch has got.
pub(crate) struct Cursor {
    pub(crate) selection: Selection,
    revision: usize,
}

impl Answer {
    fn ok(media: &'static str, body: String) -> Self {
        Self::Whole { code: 200, media, body }
    }

    pub(crate) fn failure(code: u16) -> Self {
        Self::Whole { code, media: JSON, body: status(code) }
    }

    fn error_event(code: u16) -> Self {
        Self::ok(JSON, format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(code)))
    }
}

impl Server {
    /// A server that `is_starting` has not loaded its definitions yet.
    pub(crate) fn answer(&self, request: &Request<()>, is_starting: bool, rng: &mut Rng) -> Answer {
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (version, rest) = match path[..] {
            ["version"] => return Answer::ok(JSON, r#"{"gitVersion":"v1.34.0"}"#.into()),
            ["readyz"] if !self.answers_readiness => return Answer::failure(503),
            ["readyz"] if is_starting => {
                let body = "[-]poststarthook/crd-informer-synced failed".into();
                return Answer::Whole { code: 500, media: "text/plain", body };
            }
            ["readyz"] => return Answer::ok("text/plain", "ok".into()),
            ["api"] => {
                return discovery(
                    "",
                    &["v1"],
                    "configmaps",
                    self.etcd.form_of(Resource::ConfigMaps),
                );
            }
            ["apis"] => {
                let served = if is_starting { &[] } else { self.etcd.served(Resource::Widgets) };
                return discovery("example.com", served, "widgets", self.etcd.form);
            }
            ["api", "v1", "namespaces", "kube-system"] => {
                let body = format!(r#"{{"metadata":{{"uid":"{}"}}}}"#, self.etcd.cluster);
                return Answer::ok(JSON, body);
            }
            ["api", version, ref rest @ ..] | ["apis", _, version, ref rest @ ..] => {
                (version, rest)
            }
            _ => return Answer::failure(404),
        };
        let (namespace, plural) = match *rest {
            ["namespaces", namespace, plural] => (Some(namespace), plural),
            [plural] => (None, plural),
            _ => return Answer::failure(404),
        };
        let resource = match plural {
            "configmaps" => Resource::ConfigMaps,
            "widgets" if is_starting => return Answer::failure(503),
            "widgets" => Resource::Widgets,
            "customresourcedefinitions" if self.shows_definitions => Resource::Definitions,
            _ => return Answer::failure(403),
        };
        let Some(version) = self.etcd.served(resource).iter().find(|own| **own == version) else {
            return Answer::failure(404);
        };
        let query = Parameters(request.uri().query().unwrap_or_default());
        let tier = query.get("labelSelector").map(|selector| &selector["tier%3D".len()..]);
        let accept = request.headers()[header::ACCEPT].to_str().unwrap();
        let selection = Selection {
            resource,
            version,
            namespace: NAMESPACES.into_iter().find(|own| Some(*own) == namespace),
            tier: TIERS.into_iter().find(|own| Some(*own) == tier),
            metadata_only: accept.contains("PartialObjectMetadata"),
        };
        match query.get("watch") {
            Some(_) => self.watch(selection, query, rng),
            None => self.list(selection, query),
        }
    }

    fn list(&self, selection: Selection, query: Parameters<'_>) -> Answer {
        let now = self.etcd.history as usize;
        let token = query.get("continue").map(|token| token.split('-').map(|n| n.parse().unwrap()));
        let (revision, skip) = match token.map(Vec::from_iter).as_deref() {
            None => (self.etcd.revision(), 0),
            Some(&[history, at, skip]) if history == now && at >= self.etcd.compacted => (at, skip),
            Some(_) => return Answer::failure(410),
        };
        let limit = query.get("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        let objects = self.etcd.objects_at(revision);
        let mut selected = objects.values().filter(|record| selection.admits(record)).skip(skip);
        let items: Vec<_> = selected.by_ref().take(limit).map(|r| json(r, selection)).collect();
        let token = selected.next().map(|_| format!("{now}-{revision}-{}", skip + limit));
        let (token, items) = (token.unwrap_or_default(), items.join(","));
        let metadata = format!(r#"{{"resourceVersion":"{revision}","continue":"{token}"}}"#);
        Answer::ok(JSON, format!(r#"{{"kind":"List","metadata":{metadata},"items":[{items}]}}"#))
    }

    fn watch(&self, selection: Selection, query: Parameters<'_>, rng: &mut Rng) -> Answer {
        let mut initial = String::new();
        let revision = match (query.get("resourceVersion"), self.streaming) {
            // As with a real server, a revision from the future is accepted.
            (Some(revision), _) => revision.parse().unwrap(),
            (None, Streaming::Refuses) => return Answer::failure(422),
            (None, Streaming::FailsInTheStream) => return Answer::error_event(500),
            (None, streaming) => {
                let mut all: Vec<_> = self.etcd.objects().filter(|r| selection.admits(r)).collect();
                rng.shuffle(&mut all);
                all.into_iter().for_each(|record| event("ADDED", record, selection, &mut initial));
                if streaming == Streaming::Serves {
                    bookmark(self.etcd.revision(), true, &mut initial);
                }
                self.etcd.revision()
            }
        };
        match revision < self.etcd.compacted {
            true if rng.bool() => Answer::failure(410),
            true => Answer::error_event(410),
            false => Answer::Watch { initial, cursor: Cursor { selection, revision } },
        }
    }
}

impl Cursor {
    /// The next few events, which may be none. `None` once the resource is no longer served.
    pub(crate) fn advance(&mut self, etcd: &Etcd, rng: &mut Rng) -> Option<String> {
        let (selection, start, mut chunk) = (self.selection, self.revision, String::new());
        let mut room = rng.usize(1..=EVENTS_IN_A_CHUNK);
        while room > 0
            && let Some(Change { before, after }) = etcd.change_after(self.revision)
        {
            self.revision += 1;
            let admitted = |record: Option<Record>| record.filter(|r| selection.admits(r));
            let (kind, record) = match (admitted(before), admitted(after)) {
                (None, None) => continue,
                (None, Some(after)) => ("ADDED", after),
                (Some(_), Some(after)) => ("MODIFIED", after),
                (Some(before), None) => ("DELETED", Record { revision: self.revision, ..before }),
            };
            event(kind, &record, selection, &mut chunk);
            room -= 1;
        }
        if self.revision > start && rng.u8(..8) == 0 {
            bookmark(self.revision, false, &mut chunk);
        }
        let is_served = etcd.served(selection.resource).contains(&selection.version);
        (is_served || !chunk.is_empty()).then_some(chunk)
    }
}

#[derive(Clone, Copy)]
struct Parameters<'a>(&'a str);

impl<'a> Parameters<'a> {
    fn get(self, name: &str) -> Option<&'a str> {
        self.0.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

fn json(record: &Record, selection: Selection) -> String {
    let Record { slot, uid, revision, tier, value, .. } = record;
    let (namespace, name) = (slot.namespace, slot.name);
    let mut json = format!(
        r#"{{"metadata":{{"name":"{name}","namespace":"{namespace}","uid":"{uid}","resourceVersion":"{revision}","labels":{{"tier":"{tier}"}}}}"#
    );
    if !selection.metadata_only {
        write!(json, r#","value":{value}"#).unwrap();
    }
    json + "}"
}

fn event(kind: &str, record: &Record, selection: Selection, out: &mut String) {
    writeln!(out, r#"{{"type":"{kind}","object":{}}}"#, json(record, selection)).unwrap();
}

fn bookmark(revision: usize, ends_list: bool, out: &mut String) {
    let mark =
        if ends_list { r#","annotations":{"k8s.io/initial-events-end":"true"}"# } else { "" };
    let metadata = format!(r#"{{"resourceVersion":"{revision}"{mark}}}"#);
    writeln!(out, r#"{{"type":"BOOKMARK","object":{{"metadata":{metadata}}}}}"#).unwrap();
}

fn status(code: u16) -> String {
    let details = if code == 429 { r#","details":{"retryAfterSeconds":1}"# } else { "" };
    format!(r#"{{"kind":"Status","status":"Failure","message":"no","code":{code}{details}}}"#)
}

fn discovery(group: &str, versions: &[&str], plural: &str, form: Form) -> Answer {
    let (kind, scope) = (form.kind, if form.is_namespaced { "Namespaced" } else { "Cluster" });
    let resource = format!(
        r#"{{"resource":"{plural}","responseKind":{{"kind":"{kind}"}},"scope":"{scope}","verbs":["list","watch"]}}"#
    );
    let version = |version| format!(r#"{{"version":"{version}","resources":[{resource}]}}"#);
    let versions = versions.iter().map(version).collect::<Vec<_>>().join(",");
    let group = format!(r#"{{"metadata":{{"name":"{group}"}},"versions":[{versions}]}}"#);
    Answer::ok(AGGREGATED, format!(r#"{{"items":[{group}]}}"#))
}
