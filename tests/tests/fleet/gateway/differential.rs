//! The same commands and requests go to a member and to `/clusters/NAME`, and the answers match.

use fleetwatch::Watch;
use fleetwatch_tests::{member, quick};
use http::Request;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use testkit::{Cluster, Kubectl, Namespace, STREAMING, eventually, eventually_ok};

use super::{
    fleets::Fleet,
    front::{Front, METADATA, STREAMING_LIST, TABLE},
    listener::{Listener, Running},
};

const VIEW: &str = "/clusters/eu";

struct Twins {
    cluster: Cluster,
    namespace: Namespace,
    front: Front,
    real: Kubectl,
    ours: Kubectl,
    _listener: Listener,
}

impl Twins {
    /// Pods that are pending, initialising, crashing, completed and terminating, and a few others.
    async fn start() -> Self {
        let cluster = testkit::local(STREAMING).await;
        let namespace = cluster.namespace().await;
        let main = |state: Value, restarts: u32| json!([{"name": "main", "state": state, "restartCount": restarts}]);
        let crashing = main(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 7);
        let completed = main(json!({"terminated": {"reason": "Completed", "exitCode": 0}}), 0);
        let setup = json!([{"name": "setup", "state": {"running": {}}}]);
        for (name, tier, status) in [
            ("pending", "web", json!({"phase": "Pending"})),
            ("initialising", "web", json!({"initContainerStatuses": setup})),
            ("crashing", "db", json!({"phase": "Running", "containerStatuses": crashing})),
            ("completed", "db", json!({"phase": "Succeeded", "containerStatuses": completed})),
            ("terminating", "web", json!({"phase": "Running", "podIP": "10.1.0.7"})),
        ] {
            let mut pod = namespace.pod(name, json!({"tier": tier}));
            pod["metadata"]["annotations"] = json!({"note": "say \"é\""});
            match name {
                "initialising" => {
                    pod["spec"]["initContainers"] = json!([{"name": "setup", "image": "setup"}]);
                }
                "terminating" => pod["metadata"]["finalizers"] = json!(["example.com/hold"]),
                _ => {}
            }
            cluster.patch_status(&cluster.apply(&pod).await, status).await;
        }
        cluster.delete(&namespace.pod("terminating", json!({}))).await;
        cluster.apply(namespace.config_map("settings", "on")).await;
        let real = cluster.kubectl();
        real.run(["create", "deployment", "web", "--image=web", "-n", &namespace]).await;
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "reason": "BackOff", "message": "again", "type": "Warning",
            "metadata": {"name": "backoff", "namespace": namespace.name()},
            "involvedObject": {
                "kind": "Pod", "name": "crashing", "namespace": namespace.name(),
                "uid": cluster.fetch(&namespace.pod("crashing", json!({}))).await.unwrap()["metadata"]["uid"],
            },
        });
        cluster.create(event).await;

        let watches = ["pods", "cm", "deploy", "events.v1.", "ns"];
        let watches = watches.map(|name| name.parse::<Watch>().unwrap().namespace(&*namespace));
        let fleet = Fleet::new(quick(), watches);
        fleet.registry.insert(member("eu", cluster.kubeconfig()));
        let front = Front::ready(fleet.gateway()).await;
        let listener = Listener::start(&front).await;
        Self { ours: listener.kubectl(VIEW), _listener: listener, cluster, namespace, front, real }
    }

    fn args<'a>(&'a self, command: &'a str) -> Vec<&'a str> {
        command.split(' ').chain(["-n", &self.namespace]).collect()
    }

    /// Returns what both printed.
    async fn same_output(&self, command: &str) -> String {
        let run = async |kubectl: &Kubectl| {
            let output = kubectl.output(self.args(command)).await;
            (output.status.code(), comparable_text(&(output.stdout + &output.stderr)))
        };
        let (real, ours) = tokio::join!(run(&self.real), run(&self.ours));
        assert_eq!(ours, real, "kubectl {command}");
        ours.1
    }

    /// The status and the JSON values of both answers, the member's first.
    async fn both(&self, path: &str, accept: &str) -> [(u16, Vec<Value>); 2] {
        let path = path.replace("NS", &format!("namespaces/{}", self.namespace));
        let request = Request::get(&path).header("accept", accept).body(Vec::new().into());
        let real = self.cluster.client().send(request.unwrap()).await.unwrap();
        let (code, bytes) = (real.status().as_u16(), real.collect().await.unwrap().to_bytes());
        let ours = self.front.with("accept", accept).get(&format!("{VIEW}{path}")).await;
        [(code, bytes), (ours.code, ours.bytes)].map(|(code, bytes)| {
            let values = serde_json::Deserializer::from_slice(&bytes).into_iter();
            (code, values.map(|value| comparable(value.unwrap())).collect())
        })
    }

    async fn finish(self) {
        let pod = self.namespace.pod("terminating", json!({}));
        self.cluster.patch(&pod, json!({"metadata": {"finalizers": null}})).await;
    }
}

fn is_age(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
        && word.ends_with(['s', 'm'])
        && word.chars().all(|c| c.is_ascii_digit() || "sm".contains(c))
}

/// Without ages, padding, and the annotation that the gateway adds.
fn comparable_text(text: &str) -> String {
    let mut words: Vec<_> = text.split_whitespace().collect();
    while let Some(at) = words.iter().position(|word| *word == "fleetwatch.dev/resource-version:") {
        words.drain(at..at + 2);
    }
    let shown =
        words.into_iter().map(|word| if is_age(word.trim_matches(')')) { "_" } else { word });
    shown.collect::<Vec<_>>().join(" ")
}

/// Without the documented differences. An object's version is the member's own again.
fn comparable(mut value: Value) -> Value {
    match &mut value {
        Value::String(text) if is_age(text) => *text = "_".into(),
        Value::Array(elements) => elements.iter_mut().for_each(|e| *e = comparable(e.take())),
        Value::Object(members) => {
            members.values_mut().for_each(|member| *member = comparable(member.take()));
            members.retain(|key, value| {
                !matches!(&**key, "managedFields" | "description") && !value.is_null()
            });
            if let Some(own) = members.get_mut("annotations").and_then(Value::as_object_mut)
                && let Some(version) = own.remove("fleetwatch.dev/resource-version")
            {
                members.retain(|key, value| key != "annotations" || *value != json!({}));
                members.insert("resourceVersion".into(), version);
            }
            if !members.contains_key("uid") {
                members.remove("resourceVersion");
            }
            if let Some(token) = members.get_mut("continue") {
                *token = "_".into();
            }
            for item in members.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten()
            {
                item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
            }
        }
        _ => {}
    }
    value
}

#[tokio::test]
async fn kubectl_prints_what_it_prints_for_the_member() {
    let twins = Twins::start().await;
    let pods = twins.same_output("get pods -o wide --show-labels").await;
    for status in ["Pending", "Init:0/1", "CrashLoopBackOff", "Completed", "Terminating"] {
        assert!(pods.contains(status), "{pods}");
    }
    assert!(twins.same_output("describe pod crashing").await.contains("BackOff <unknown> again"));
    assert!(twins.same_output("get pod missing").await.contains("NotFound"));
    for command in [
        "get po,cm,deploy,events",
        "get pod crashing",
        "get pods -l tier=web,tier!=db -o name",
        "get pods --field-selector status.phase=Running",
        "get pods --sort-by .status.phase",
        "get pods --chunk-size 2",
        "get pods -o jsonpath={.items[*].metadata.uid}",
        "get pods -l tier=none",
        "wait pod/completed --for jsonpath={.status.phase}=Succeeded",
        "version",
    ] {
        twins.same_output(command).await;
    }

    let list = async |kubectl: &Kubectl| kubectl.run(["api-resources", "--no-headers"]).await;
    let (real, ours) = (comparable_text(&list(&twins.real).await), list(&twins.ours).await);
    let (ours, _its_own) = ours.split_once("memberclusters").unwrap();
    assert_eq!(ours.lines().count(), 5, "{ours}");
    assert!(ours.lines().all(|line| real.contains(&comparable_text(line))), "{ours}");
    let all = twins.ours.run(twins.args("get all -o name")).await;
    assert!(all.contains("pod/pending") && all.contains("deployment.apps/web"), "{all}");
    twins.finish().await;
}

#[tokio::test]
async fn raw_requests_get_the_members_answers() {
    let twins = Twins::start().await;
    let metadata_list = METADATA.replace("Metadata", "MetadataList");
    let typed = "application/vnd.kubernetes.protobuf;as=Nothing;g=a;v=b, application/json";
    for (path, accept) in [
        ("/api/v1/NS/pods", "*/*"),
        ("/api/v1/NS/pods/crashing", typed),
        ("/api/v1/NS/pods/missing", "*/*"),
        ("/api/v1/NS/pods?limit=2", "*/*"),
        ("/api/v1/NS/pods?limit=5", "*/*"),
        ("/api/v1/NS/pods?limit=1&labelSelector=tier+in+(db)", "*/*"),
        ("/api/v1/NS/pods?fieldSelector=metadata.name!%3Dpending,status.podIP%3D", "*/*"),
        ("/api/v1/NS/pods?labelSelector=nothing", "*/*"),
        ("/api/v1/NS/pods", &metadata_list),
        ("/api/v1/NS/pods/pending", METADATA),
        ("/api/v1/NS/pods", TABLE),
        ("/api/v1/NS/pods?includeObject=Object", TABLE),
        ("/api/v1/NS/pods/completed?includeObject=None", TABLE),
        ("/api/v1/NS", "*/*"),
        ("/apis/apps/v1/NS/deployments", "application/json"),
        ("/apis/apps/v1/NS/deployments/missing", "*/*"),
        ("/apis/apps", "*/*"),
        ("/api/v1/NS/configmaps?watch=1&timeoutSeconds=1", "*/*"),
        ("/api/v1/watch/NS/pods/pending?timeoutSeconds=1", TABLE),
    ] {
        let [real, ours] = twins.both(path, accept).await;
        assert_eq!(json!(ours).to_string(), json!(real).to_string(), "{path} as {accept}");
    }
    for accept in ["*/*", METADATA] {
        let path = format!("/api/v1/NS/configmaps?{STREAMING_LIST}&timeoutSeconds=1");
        let [real, ours] = twins.both(&path, accept).await;
        assert_eq!(ours.1[..2], real.1[..2], "a streaming list as {accept}");
    }

    for (path, accept) in [
        ("/api/v1/NS/pods?labelSelector=a+b", "*/*"),
        ("/api/v1/NS/pods?fieldSelector=a%20b", "*/*"),
        ("/api/v1/NS/pods?limit=many", "*/*"),
        ("/api/v1/NS/pods?continue=nonsense", "*/*"),
        ("/api/v1/NS/pods?resourceVersionMatch=Exact", "*/*"),
        ("/api/v1/NS/pods?resourceVersionMatch=Exact&resourceVersion=0", "*/*"),
        ("/api/v1/NS/pods?resourceVersionMatch=Newest&resourceVersion=0", "*/*"),
        ("/api/v1/NS/pods?sendInitialEvents=true", "*/*"),
        ("/api/v1/NS/pods?watch=1&sendInitialEvents=true", "*/*"),
        ("/api/v1/NS/pods?includeObject=All", TABLE),
        ("/api/v1/NS/pods", "text/html, application/json;as=Chair;g=meta.k8s.io;v=v1"),
        ("/api/v1/NS/namespaces", "*/*"),
        ("/api/v1/nonsense/x", "*/*"),
    ] {
        let refusal = |(code, body): (u16, Vec<Value>)| (code, body[0]["reason"].clone());
        let [real, ours] = twins.both(path, accept).await.map(refusal);
        assert!(real.0 >= 400, "{path}");
        assert_eq!(ours, real, "{path} as {accept}");
    }
    twins.finish().await;
}

#[tokio::test]
async fn kubectl_watches_and_waits_as_at_the_member() {
    let twins = Twins::start().await;
    let Twins { cluster, namespace, front, real, ours, .. } = &twins;
    let start = |command| [real, ours].map(|kubectl| Running::start(kubectl, twins.args(command)));
    let same_lines = async |[real, ours]: &mut [Running; 2], lines: usize| {
        let mut last = String::new();
        for _ in 0..lines {
            last = comparable_text(&ours.line().await.join(" "));
            assert_eq!(last, comparable_text(&real.line().await.join(" ")));
        }
        last
    };
    let mut selected = start("get pods -w --output-watch-events -l tier=db");
    let mut named = start("get pod pending -w");
    same_lines(&mut selected, 3).await;
    same_lines(&mut named, 2).await;
    let mut deletion =
        Running::start(ours, twins.args("wait pod/pending --for delete --timeout 9m"));
    eventually("our watches", || async { front.gateway.stats().open_watches }, |n| *n == 3).await;
    let theirs = cluster.requests().verb("watch").namespace(namespace).resource("pods");
    eventually_ok("their watches", || async { (theirs.open() >= 3).then_some(()).ok_or(()) }).await;

    let pod = namespace.pod("pending", json!({}));
    cluster.patch(&pod, json!({"metadata": {"labels": {"tier": "db"}}})).await;
    assert!(same_lines(&mut selected, 1).await.starts_with("ADDED pending"));
    cluster.patch_status(&pod, json!({"phase": "Failed"})).await;
    assert!(same_lines(&mut selected, 1).await.starts_with("MODIFIED pending 0/1 Failed"));
    cluster.patch(&pod, json!({"metadata": {"labels": {"tier": "web"}}})).await;
    assert!(same_lines(&mut selected, 1).await.starts_with("DELETED pending"));
    assert!(same_lines(&mut named, 3).await.starts_with("pending 0/1 Failed"));

    cluster.delete(&pod).await;
    assert_eq!(deletion.line().await, ["pod/pending", "condition", "met"]);
    twins.finish().await;
}
