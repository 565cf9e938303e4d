//! Runs each program against real clusters.

#![allow(clippy::unwrap_used)]

mod placement;
mod tutorial;

use std::{
    fs::{self, File},
    process::ExitStatus,
};

use serde_json::{Value, json};
use testkit::{
    HUB, Kubeconfig, Process, Rule, STREAMING, Scratch, eventually, eventually_eq, eventually_ok,
    eventually_some, unique,
};

/// A running example. Its stdout and stderr go to one file.
struct Program {
    process: Process,
    scratch: Scratch,
}

impl Program {
    fn start(program: &str, args: &[&str], contexts: &[Kubeconfig]) -> Self {
        let scratch = Scratch::new().unwrap();
        let kubeconfig = scratch.write("kubeconfig", Kubeconfig::merge(contexts)).unwrap();
        let output = File::create(scratch.path().join("output")).unwrap();
        let process = Process::spawn(program, |command| {
            command.args(args).env("KUBECONFIG", kubeconfig);
            command.stdout(output.try_clone().unwrap()).stderr(output);
        });
        Self { process: process.unwrap(), scratch }
    }

    fn output(&self) -> String {
        fs::read_to_string(self.scratch.path().join("output")).unwrap()
    }

    async fn prints(&self, text: &str) {
        eventually(text, async || self.output(), |output| output.contains(text)).await;
    }

    async fn exit(&mut self) -> ExitStatus {
        let child = self.process.child();
        eventually_some("the exit", || std::future::ready(child.try_wait().unwrap())).await
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}

#[tokio::test]
async fn pod_events_come_from_every_context() {
    let (one, two) = tokio::join!(testkit::shared(HUB), testkit::shared(STREAMING));
    let (first, second) = (one.namespace().await, two.namespace().await);
    let a = one.apply(first.pod("a", json!({}))).await;
    let contexts = [one.kubeconfig().named("one"), two.kubeconfig().named("two")];
    let program = Program::start(env!("CARGO_BIN_EXE_pod-events"), &[], &contexts);
    program.prints("2 of 2 caches synced").await;
    program.prints(&format!("added one/pods/{first}/a\n")).await;

    let b = two.apply(second.pod("b", json!({}))).await;
    two.patch(&b, json!({"metadata": {"labels": {"app": "web"}}})).await;
    one.delete(&a).await;
    program.prints(&format!("updated two/pods/{second}/b\n")).await;
    program.prints(&format!("gone one/pods/{first}/a (Deleted)\n")).await;
}

#[tokio::test]
async fn the_image_index_counts_pods_by_cluster_and_admits_a_dead_one() {
    let (one, two) = tokio::join!(testkit::shared(HUB), testkit::local(STREAMING));
    let (first, second) = (one.namespace().await, two.namespace().await);
    let (web, db) = (unique("web"), unique("db"));
    for (cluster, namespace, name, image) in
        [(&one, &first, "a", &web), (&one, &first, "b", &web), (&two, &second, "a", &db)]
    {
        let mut pod = namespace.pod(name, json!({}));
        pod["spec"]["containers"][0]["image"] = json!(image);
        pod["spec"]["initContainers"] = json!([{"name": "init", "image": web}]);
        cluster.apply(pod).await;
    }
    let (relay, relayed) = two.relay();
    let contexts = [one.kubeconfig().named("one"), relayed.named("two")];
    let start = || Program::start(env!("CARGO_BIN_EXE_image-index"), &[&web, &db], &contexts);

    let mut program = start();
    assert!(program.exit().await.success());
    assert_eq!(program.output(), format!("{web}\tone\t2\n{web}\ttwo\t1\n{db}\ttwo\t1\n"));

    relay.refuse();
    let mut program = start();
    assert!(!program.exit().await.success());
    program.prints(&format!("{web}\tone\t2\n")).await;
    program.prints("Unavailable (Unreachable)").await;
}

#[tokio::test]
async fn the_node_agent_follows_its_node_with_only_the_right_to_get_it() {
    let cluster = testkit::local(STREAMING).await;
    let (name, user) = (unique("node"), cluster.user().await);
    let _grant = user.grant(Rule::new(&["get"], "", "nodes").named(&name)).await;
    let (relay, _) = cluster.relay();
    let contexts = [user.kubeconfig().via(relay.address())];
    let program = Program::start(env!("CARGO_BIN_EXE_node-agent"), &[&name, "0"], &contexts);
    program.prints("waiting for the node").await;

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    cluster.create(&node).await;
    program.prints("cordoned: false").await;
    cluster.patch_status(&node, json!({"allocatable": {"memory": "2Gi"}})).await;
    program.prints("allocatable memory: \"2Gi\"").await;
    cluster.patch(&node, json!({"spec": {"unschedulable": true}})).await;
    program.prints("cordoned: true").await;
    assert_eq!(program.output().matches("cordoned").count(), 2);

    relay.refuse();
    relay.cut();
    program.prints("working from the last known node").await;
    cluster.delete(&node).await;
    relay.pass();
    program.prints("the node is gone").await;
}

#[tokio::test]
async fn the_status_collector_tells_an_outage_from_a_deletion() {
    let (hub, member) = tokio::join!(testkit::shared(HUB), testkit::local(STREAMING));
    let (desk, shop, crd) = (hub.namespace().await, member.namespace().await, member.crd().await);
    let user = member.user().await;
    let _grant = user.grant(Rule::everything()).await;
    let (relay, _) = member.relay();
    let contexts =
        [hub.kubeconfig().named("hub"), user.kubeconfig().via(relay.address()).named("eu-1")];
    let _program = Program::start(env!("CARGO_BIN_EXE_status-collector"), &["hub"], &contexts);
    let probes = "/apis/examples.fleetwatch.dev/v1/probes";
    eventually_ok("the probes' definition", || hub.try_get(probes)).await;

    let probe = async |name: &str, cluster: &str, group: &str, kind: &str| {
        let spec = json!({
            "cluster": cluster, "group": group, "kind": kind, "namespace": shop.name(), "name": "a",
        });
        let metadata = json!({"name": name, "namespace": desk.name()});
        let api = "examples.fleetwatch.dev/v1";
        hub.apply(json!({"apiVersion": api, "kind": "Probe", "metadata": metadata, "spec": spec}))
            .await
    };
    let shows = async |probe: &Value, presence: &str, phase: Value| {
        eventually_eq("the probe's status", json!([presence, phase]), async || {
            let status = &hub.fetch(probe).await.unwrap()["status"];
            json!([status["presence"], status["observed"]["phase"]])
        })
        .await;
    };
    let watched = async || {
        let open = member.requests().user(user.name()).verb("watch").all().into_iter();
        let resources = open.filter(|watch| watch.open).map(|watch| watch.resource);
        let mut kinds: Vec<_> = resources.filter(|r| r != "customresourcedefinitions").collect();
        kinds.sort();
        kinds
    };

    member.apply(shop.pod("a", json!({}))).await;
    let of_pod = probe("pod", "eu-1", "", "Pod").await;
    let of_widget = probe("widget", "eu-1", crd.group(), "Widget").await;
    shows(&probe("lost", "eu-9", "", "Pod").await, "Unknown", json!(null)).await;
    shows(&of_pod, "Present", json!("Pending")).await;
    shows(&of_widget, "Absent", json!(null)).await;
    let widget = member.apply(crd.object(&shop, "a", json!({}))).await;
    member.patch_status(&widget, json!({"phase": "Spinning"})).await;
    shows(&of_widget, "Present", json!("Spinning")).await;
    eventually_eq("two watches", ["pods", "widgets"], watched).await;
    hub.delete(&of_pod).await;
    eventually_eq("one watch", ["widgets"], watched).await;

    relay.refuse();
    relay.cut();
    shows(&of_widget, "Unknown", json!("Spinning")).await;
    member.delete(&widget).await;
    relay.pass();
    shows(&of_widget, "Absent", json!(null)).await;

    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    hub.delete(&hub.get(&format!("{definitions}/probes.examples.fleetwatch.dev")).await).await;
}
