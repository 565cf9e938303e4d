//! Names, labels and versions in the three views, and what the gateway does not serve.

use fleetwatch::{ClusterSelector, Federation, Watch, WatchSet};
use fleetwatch_gateway::Gateway;
use fleetwatch_tests::member;
use serde_json::json;
use testkit::{Rule, unique};

use super::{
    fleets::{Fleet, Pair, maps},
    front::{Front, annotation, version},
    listener::Listener,
};

#[tokio::test]
async fn the_fleet_views_tell_the_members_objects_apart() {
    let pair = Pair::new().await;
    let mut web = pair.namespace.pod("web", json!({"fleetwatch.dev/cluster": "forged"}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"});
    web["metadata"]["ownerReferences"] = json!([owner]);
    let stored = pair.eu.apply(&web).await;
    pair.us.apply(&web).await;
    pair.us.apply(pair.namespace.pod("db", json!({}))).await;
    let front = Front::ready(pair.fleet(&["pods"]).gateway()).await;
    let listener = Listener::start(&front).await;
    let (fleet, qualified) = (listener.kubectl(""), listener.kubectl("/qualified"));
    let columns = |table: String| {
        let row =
            |line: &str| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(" ");
        table.lines().map(row).collect::<Vec<_>>()
    };

    let output = fleet.output(["get", "pods", "-A"]).await;
    assert_eq!(columns(output.stdout), ["NAME CLUSTER", "web eu", "db us", "web us"]);
    assert!(output.stderr.starts_with("Warning: ") && output.stderr.contains("2 of 2 members"));
    let table = qualified.run(["get", "pod", "web@us", "-n", &pair.namespace]).await;
    assert!(table.contains("\nweb@us   us "), "{table}");
    let conflict = fleet.output(["get", "pod", "web", "-n", &pair.namespace]).await.stderr;
    assert!(conflict.contains("(Conflict)") && conflict.contains("eu, us"), "{conflict}");
    assert!(conflict.contains("web@eu under /qualified"), "{conflict}");

    let pod = front.get(&pair.path("/qualified", "pods/web@eu")).await.json;
    assert_eq!(pod["metadata"]["labels"], json!({"fleetwatch.dev/cluster": "eu"}));
    assert_eq!(pod["metadata"]["ownerReferences"][0]["name"], "web@eu");
    assert_eq!(*annotation(&pod, "resource-version"), stored["metadata"]["resourceVersion"]);
    assert!(version(&pod) != version(&stored) && version(&pod) < 1 << 63);
    let own = front.get(&pair.path("/clusters/eu", "pods/web")).await.json;
    assert_eq!(
        (&own["metadata"]["labels"], version(&own)),
        (&web["metadata"]["labels"], version(&pod))
    );
    assert_eq!(front.get(&pair.path("", "pods/db")).await.json["metadata"]["name"], "db");
    front.get(&pair.path("/qualified", "pods/none")).await.assert_refused(404, "not found");
    let wait = qualified.output(["wait", "pod/db", "--for=delete", "-n", &pair.namespace]).await;
    assert!(!wait.status.success() && wait.stderr.contains("such as db@us"), "{wait:?}");
    front.get(&pair.path("/qualified", "pods/db@eu")).await.assert_refused(404, "not found");
    front.get(&pair.path("/clusters/mars", "pods")).await.assert_refused(404, "no member");

    for (query, names) in [
        ("labelSelector=fleetwatch.dev/cluster%3Dus", &["db@us", "web@us"][..]),
        ("labelSelector=fleetwatch.dev/cluster!%3Dus", &["web@eu"]),
        ("labelSelector=fleetwatch.dev/cluster%3Dforged", &[]),
        ("labelSelector=!fleetwatch.dev/cluster", &[]),
        ("fieldSelector=metadata.name%3Dweb@us", &["web@us"]),
        ("fieldSelector=metadata.name!%3Dweb@us", &["web@eu", "db@us"]),
        ("fieldSelector=metadata.name%3Dweb", &[]),
    ] {
        let list = front.get(&pair.path("/qualified", &format!("pods?{query}"))).await;
        assert_eq!((list.code, list.names()), (200, names.to_vec()), "{query}");
    }
}

#[tokio::test]
async fn kubectl_finds_the_events_and_the_pods_of_a_qualified_name() {
    let (pair, node) = (Pair::new().await, unique("node"));
    let namespace = pair.namespace.name();
    for (cluster, member) in [(&pair.eu, "eu"), (&pair.us, "us")] {
        let mut pod = pair.namespace.pod("web", json!({}));
        pod["spec"]["nodeName"] = node.as_str().into();
        let uid = cluster.apply(&pod).await["metadata"]["uid"].take();
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "message": format!("seen-in-{member}"),
            "metadata": {"name": "pulled", "namespace": namespace},
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod", "name": "web", "namespace": namespace, "uid": uid,
            },
        });
        cluster.create(event).await;
    }
    let front = Front::ready(pair.fleet(&["pods", "events.v1."]).gateway()).await;
    let listener = Listener::start(&front).await;
    let kubectl = listener.kubectl("/qualified");

    for command in ["describe pod web@eu", "events --for pod/web@eu"] {
        let text = kubectl.run(command.split(' ').chain(["-n", namespace])).await;
        assert!(text.contains("seen-in-eu") && !text.contains("seen-in-us"), "{text}");
    }
    for (selector, names) in [
        (format!("spec.nodeName%3D{node}@us"), &["web@us"][..]),
        (format!("spec.nodeName%3D{node}"), &["web@eu", "web@us"]),
        (format!("spec.nodeName%3D{node}@us,metadata.name%3Dweb@eu"), &[]),
        ("spec.nodeName%3Da%5C,b@us".to_owned(), &[]),
    ] {
        let path = pair.path("/qualified", &format!("pods?fieldSelector={selector}"));
        let list = front.get(&path).await;
        assert_eq!((list.code, list.names()), (200, names.to_vec()), "{selector}");
    }
}

#[tokio::test]
async fn no_request_reaches_a_member() {
    let pair = Pair::new().await;
    let user = pair.eu.user().await;
    let _grant = user.grant(Rule::read("", "pods")).await;
    pair.eu.apply(pair.namespace.pod("web", json!({}))).await;
    let fleet = pair.empty_fleet(&["pods"]);
    fleet.registry.insert(member("eu", user.kubeconfig()));
    let front = Front::ready(fleet.gateway()).await;
    let listener = Listener::start(&front).await;
    // The manager goes on checking health and identity, and reads no other resource.
    let requests = pair.eu.requests().user(user.name());
    let count = || {
        let all = requests.all();
        all.iter().filter(|r| !r.resource.is_empty() && !r.uri.contains("/kube-system")).count()
    };
    testkit::eventually("the watch", || async { requests.open() }, |open| *open > 0).await;
    let before = count();

    for view in ["", "/qualified", "/clusters/eu"] {
        let table = listener.kubectl(view).run(["get", "pods", "-n", &pair.namespace]).await;
        assert!(table.contains("web"), "{table}");
        for rest in
            ["pods/web", "pods/none", "pods?watch=1", "pods/web/log", "secrets", "secrets/a"]
        {
            front.code(&pair.path(view, rest)).await;
        }
    }
    assert_eq!(count(), before, "{:#?}", requests.all());
}

#[tokio::test(start_paused = true)]
async fn writes_and_subresources_are_refused() {
    let (fleet, _) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let answer = front.send(method, "/api/v1/namespaces/default/configmaps/a", vec![]).await;
        answer.assert_refused(405, "read-only");
    }
    front.get("/api/v1/namespaces/default/pods/a/log").await.assert_refused(405, "pods/log");
    front.get("/api/v1/namespaces/a/finalize").await.assert_refused(405, "namespaces/finalize");
    for path in
        ["/", "/clusters", "/api/v2", "/apis/none", "/api/v1/namespaces//configmaps", "/%ff"]
    {
        front.get(path).await.assert_refused(404, "could not find");
    }
}

#[tokio::test]
async fn discovery_lists_what_each_view_caches_in_both_forms() {
    let (fleet, _) = Fleet::of_fakes(["eu", "us"]);
    let more = WatchSet::new(Federation::new(fleet.registry.clone()));
    more.declare(1, [maps()], ClusterSelector::all()).unwrap();
    more.declare(2, ["deploy".parse::<Watch>().unwrap()], ClusterSelector::names(["us"])).unwrap();
    let front = Front::ready(Gateway::builder(&fleet.registry, more.all())).await;
    let listener = Listener::start(&front).await;

    for (view, expected) in [
        ("", &["configmaps", "deployments", "memberclusters"][..]),
        ("/clusters/us", &["configmaps", "deployments", "memberclusters"]),
        ("/clusters/eu", &["configmaps", "memberclusters"]),
    ] {
        let discovery = || kube::Discovery::new(listener.kubeconfig(view).client());
        for found in [discovery().run().await, discovery().run_aggregated().await] {
            let found = found.unwrap();
            let groups = found.groups_alphabetical().into_iter();
            let resources: Vec<_> = groups.flat_map(|g| g.recommended_resources()).collect();
            assert_eq!(Vec::from_iter(resources.iter().map(|(r, _)| &*r.plural)), expected);
            assert!(resources.iter().all(|(_, can)| can.operations == ["get", "list", "watch"]));
        }
    }
    let deployments = "/apis/apps/v1/deployments";
    assert_eq!(front.code(&format!("/qualified{deployments}")).await, 200);
    front.get(&format!("/clusters/eu{deployments}")).await.assert_refused(400, "does not cache");
}
