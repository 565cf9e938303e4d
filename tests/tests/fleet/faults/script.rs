//! An informer of pods whose every request the test answers.

use std::time::Duration;

use fleetwatch::{
    CacheState, CacheStatus, Connection, Informer, InformerManager, Lookup, Member, Options, Query,
    Reason, Watch,
};
use fleetwatch_tests::Recorder;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use testkit::scripted::{Reply, Request, Server};

/// What a member is probed with.
pub(super) const IDENTITY: &str = "/api/v1/namespaces/kube-system";

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_mins(1);

pub(super) const SYNCED: (CacheState, Option<Reason>) = (CacheState::Synced, None);

pub(super) fn stale(reason: Reason) -> (CacheState, Option<Reason>) {
    (CacheState::Stale, Some(reason))
}

pub(super) fn unavailable(reason: Reason) -> (CacheState, Option<Reason>) {
    (CacheState::Unavailable, Some(reason))
}

/// The defaults, but for a check that hardly ever comes, and that [`Script::expect`] leaves waiting.
pub(super) fn unchecked() -> Options {
    Options::default().check_interval(Duration::MAX)
}

/// Paused time moves only once every task is waiting.
pub(super) async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub(super) fn pod(name: &str, version: u64) -> Value {
    let metadata = json!({
        "namespace": "default", "name": name, "uid": name, "resourceVersion": version.to_string(),
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
}

/// A pod with about this many bytes that do not compress.
pub(super) fn heavy_pod(name: &str, version: u64, bytes: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(version);
    let mut pod = pod(name, version);
    pod["spec"] = json!({"noise": String::from_iter((0..bytes).map(|_| random.alphanumeric()))});
    pod
}

pub(super) fn bookmark(version: u64) -> Value {
    json!({"kind": "Pod", "metadata": {"resourceVersion": version.to_string()}})
}

/// A page that another follows.
pub(super) fn page(version: u64, items: &[Value], next: &str) -> Value {
    json!({"metadata": {"resourceVersion": version.to_string(), "continue": next}, "items": items})
}

/// Answers a streaming list, and returns the watch that it has become.
pub(super) fn stream(request: Request, version: u64, pods: &[Value]) -> Reply {
    let watch = request.stream();
    pods.iter().for_each(|pod| watch.event("ADDED", pod.clone()));
    close_list(&watch, version);
    watch
}

pub(super) fn close_list(watch: &Reply, version: u64) {
    let mut end = bookmark(version);
    end["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
    watch.event("BOOKMARK", end);
}

/// A request in a few words: `stream`, `watch from V`, `watch from now`, `page`, `page T`, `whole list` or `check`.
pub(super) fn describe(request: &Request) -> String {
    let version = request.query("resourceVersion");
    if request.is_watch() {
        let streams = request.query("sendInitialEvents").is_some();
        assert!(!streams || version.is_none(), "{}", request.uri());
        let version = version.unwrap_or("now".into());
        return if streams { "stream".into() } else { format!("watch from {version}") };
    }
    assert_eq!(version, None, "a list must be consistent");
    match (request.query("limit"), request.query("continue")) {
        _ if request.header("accept").unwrap().contains("PartialObjectMetadata") => "check".into(),
        (None, _) => "whole list".into(),
        (_, None) => "page".into(),
        (_, Some(token)) => format!("page {token}"),
    }
}

pub(super) fn scripted_member(name: &str) -> (Member, Server) {
    let (client, server) = Server::start();
    (Member::new(name, Connection::from_client(client)), server)
}

/// Another way to the cluster that `server` plays.
pub(super) fn same_cluster(name: &str, server: &Server) -> (Member, Server) {
    let (member, twin) = scripted_member(name);
    let identity = server.intercept(IDENTITY).unwrap();
    server.always(IDENTITY, identity.clone());
    twin.always(IDENTITY, identity);
    (member, twin)
}

pub(super) struct Script {
    pub(super) server: Server,
    pub(super) manager: InformerManager,
    pub(super) pods: Informer,
    pub(super) heard: Recorder,
    unanswered: Vec<Request>,
}

impl Script {
    pub(super) fn start(options: Options) -> Self {
        let (member, server) = scripted_member("one");
        let manager = InformerManager::new(member, options);
        let pods = manager.informer(Watch::of::<Pod>());
        Self { server, heard: Recorder::of(pods.events()), manager, pods, unanswered: Vec::new() }
    }

    /// With `a` at version 1 and `b` at 2, listed at 10, and nothing heard since.
    pub(super) async fn synced(options: Options) -> (Self, Reply) {
        let mut script = Self::start(options);
        let watch = stream(script.expect("stream").await, 10, &[pod("a", 1), pod("b", 2)]);
        script.reaches(SYNCED).await;
        script.heard.clear();
        (script, watch)
    }

    /// The next request for pods, which must fit this [description](describe). Requests for
    /// anything else hang, as do checks that are not expected.
    pub(super) async fn expect(&mut self, expected: &str) -> Request {
        loop {
            let request = self.server.next().await;
            if request.path() == "/api/v1/pods"
                && (expected == "check" || describe(&request) != "check")
            {
                assert_eq!(describe(&request), expected);
                return request;
            }
            self.unanswered.push(request);
        }
    }

    /// Fails if a request comes within `time`.
    pub(super) async fn expect_nothing(&mut self, time: Duration) {
        let request = self.server.next_within(time).await;
        assert!(request.is_none(), "{request:?}");
    }

    pub(super) fn status(&self) -> CacheStatus {
        self.pods.report().caches()[0].clone()
    }

    pub(super) fn state(&self) -> (CacheState, Option<Reason>) {
        let status = self.status();
        (status.state(), status.error().map(|error| error.reason()))
    }

    pub(super) fn message(&self) -> String {
        self.status().error().unwrap().to_string()
    }

    /// Waits for a state, and for the subscriber to have heard of it.
    pub(super) async fn reaches(&self, state: (CacheState, Option<Reason>)) {
        let mut changes = self.manager.changes();
        let reached = async {
            while self.state() != state {
                futures::StreamExt::next(&mut changes).await;
            }
        };
        let outcome = tokio::time::timeout(60 * MINUTE, reached).await;
        assert!(outcome.is_ok(), "not {state:?}: {}", self.pods.report());
        idle().await;
    }

    pub(super) fn find(&self, name: &str) -> Lookup {
        self.pods.find("one", Some("default"), name)
    }

    /// Each cached pod as `NAME@VERSION`, once the subscriber is seen to know the same.
    pub(super) async fn contents(&self) -> Vec<String> {
        idle().await;
        let show = |pod: &fleetwatch::Object| format!("{}@{}", pod.name(), pod.resource_version());
        let mut cached: Vec<_> =
            self.pods.snapshot(&Query::all()).objects().iter().map(show).collect();
        let mut folded: Vec<_> = self.heard.mirror().objects().values().map(show).collect();
        cached.sort();
        folded.sort();
        assert_eq!(cached, folded);
        cached
    }

    /// The changes heard so far, sorted, since a list has no order.
    pub(super) fn changes(&self) -> Vec<String> {
        let mut changes = self.heard.changes();
        changes.sort();
        changes
    }
}
