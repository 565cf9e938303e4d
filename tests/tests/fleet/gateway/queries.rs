//! Field selectors that are queries.

use std::time::Duration;

use fleetwatch::Options;
use fleetwatch_tests::member;
use serde_json::{Value, json};
use testkit::{Crd, eventually_eq};

use super::{
    fleets::{Fake, Fleet, Pair, maps},
    front::{Front, STREAMING_LIST, TABLE, annotation, name, version},
    listener::{Listener, Running},
};

pub(super) const MAPS: &str = "/api/v1/configmaps";

pub(super) fn asking(path: &str, query: &str) -> String {
    format!(
        "{path}?fieldSelector={}",
        String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()))
    )
}

fn crashing(restarts: u32) -> Value {
    let last = json!({"terminated": {"exitCode": 1, "finishedAt": "2020-01-01T00:00:00Z"}});
    json!({"phase": "Running", "containerStatuses": [{
        "name": "main", "image": "a", "imageID": "", "ready": false, "restartCount": restarts,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last,
    }]})
}

#[tokio::test]
async fn kubectl_lists_pages_and_watches_by_any_path_column_or_member_label() {
    let (pair, mut pods) = (Pair::new().await, Vec::new());
    for (cluster, name, image, memory, status) in [
        (
            &pair.eu,
            "calm",
            "nginx:1",
            "512Mi",
            json!({"phase": "Running", "podIPs": [{"ip": "10.1.0.7"}]}),
        ),
        (&pair.eu, "java", "log4j:2", "2Gi", crashing(12)),
        (
            &pair.us,
            "done",
            "log4j:1",
            "1024Mi",
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        ),
    ] {
        let mut pod = pair.namespace.pod(name, json!({}));
        pod["spec"]["containers"] =
            json!([{"name": "main", "image": image, "resources": {"limits": {"memory": memory}}}]);
        pods.push(cluster.patch_status(&cluster.create(pod).await, status).await);
    }
    let fleet = pair.fleet(&["pods"]);
    fleet
        .registry
        .insert(member("eu", pair.eu.kubeconfig()).labels([("example.com/region", "eu")]));
    let listener = Listener::start(&Front::ready(fleet.gateway()).await).await;
    let get = |query: &str| {
        ["get", "pods", "-n", &pair.namespace, "--no-headers", "--field-selector", query]
            .map(str::to_owned)
    };
    for (view, query, expected) in [
        ("", "STATUS notin (Running,Completed)", "java"),
        ("", "spec.containers[*].image~=log4j", "java done"),
        ("", "spec.containers[*].image~=log4j,CLUSTER.labels.example.com/region=eu", "java"),
        ("", r#"status.conditions[?(@.type=="Ready")].status!=True"#, "calm java"),
        ("", "RESTARTS>3,spec.containers[*].resources.limits.memory>=1Gi", "java"),
        (
            "",
            "RESTARTS in (0),AGE<1h,!NOMINATED_NODE,spec.host=,spec.hostNetwork=false",
            "calm done",
        ),
        ("", r#"status.podIPs=,status.podIPs~="10.1.0.7""#, "calm"),
        ("", "!CLUSTER.labels.example.com/region", "done"),
        ("/qualified", "NAME~=^(calm|done)@,CLUSTER notin (us)", "calm@eu"),
        ("/clusters/us", "spec.containers[*].resources.limits.memory>=1Gi", "done"),
    ] {
        let output = listener
            .kubectl(view)
            .output(get(query).into_iter().chain(["--chunk-size=1".into()]))
            .await;
        let names = Vec::from_iter(output.stdout.lines().filter_map(|line| line.split(' ').next()));
        assert_eq!((names.join(" ").as_str(), output.stderr.as_str()), (expected, ""), "{query}");
    }
    let complaint = async |query| listener.kubectl("").output(get(query)).await.stderr;
    assert!(
        complaint("spec.nodename=a")
            .await
            .contains("Warning: none of the objects that were examined has spec.nodename")
    );
    assert!(complaint("RESTARTS>>3").await.contains("at character 10"));

    let watch = get("STATUS!=Running")
        .into_iter()
        .chain(["--watch".into(), "--output-watch-events".into()]);
    let mut watch = Running::start(&listener.kubectl(""), watch);
    assert_eq!(watch.line().await[..2], ["ADDED", "java"]);
    pair.us.patch_status(&pods[2], crashing(1)).await;
    assert_eq!(watch.line().await[..3], ["ADDED", "done", "us"]);
    pair.eu.patch_status(&pods[1], json!({"phase": "Running", "containerStatuses": null})).await;
    assert_eq!(watch.line().await[..2], ["DELETED", "java"]);
}

#[tokio::test(start_paused = true)]
async fn a_relabelled_members_objects_come_and_go_and_a_watch_can_resume_among_them() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    let label =
        |region: &str| fleet.registry.insert(us.0.member("us").labels([("region", region)]));
    for (fake, name, value) in [(&eu, "a", "x"), (&us, "b", "x"), (&us, "c", "y"), (&us, "d", "x")]
    {
        fake.put(name, value).await;
    }
    label("us");
    let (front, path) = (
        Front::ready(fleet.gateway()).await,
        asking(MAPS, "CLUSTER.labels.region=eu,data.value=x"),
    );
    let (mut chosen, mut all) = (front.follow(&path).await, front.follow(MAPS).await);

    label("eu");
    let added = chosen.expect(&["ADDED b", "ADDED d"]).await;
    assert_eq!(front.get(&path).await.names(), ["b", "d"]);
    us.put("c", "x").await;
    chosen.expect(&["ADDED c"]).await;
    label("ap");
    let deleted = chosen.expect(&["DELETED b", "DELETED c", "DELETED d"]).await;
    assert_eq!(annotation(&deleted[0], "delete-cause"), "Unmatched");
    us.put("e", "x").await;
    all.expect(&["MODIFIED c", "ADDED e"]).await;

    let mut resumed =
        front.watch(&format!("{path}&watch=1&resourceVersion={}", version(&added[0]))).await;
    resumed.expect(&["ADDED d", "ADDED c", "DELETED b", "DELETED c", "DELETED d"]).await;
    label("eu");
    resumed.expect(&["ADDED b"]).await;
    front
        .get(&asking(MAPS, "CLUSTER.labels.regoin=eu"))
        .await
        .assert_warns("no member has the label");
    front.get(&asking(MAPS, "CLUSTER in (eu,uss)")).await.assert_warns("there is no member");
}

#[tokio::test(start_paused = true)]
async fn a_member_without_data_counts_only_if_the_query_selects_it() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let down = Fake::default();
    down.0.set_reachable(false);
    fleet.registry.insert(down.0.member("down").labels([("region", "us")]));
    eu.put("a", "x").await;
    let (front, strict) = (Front::ready(fleet.gateway()).await, format!("/qualified{MAPS}"));
    for query in ["CLUSTER=eu", "CLUSTER!~^d", "CLUSTER.labels.region!=us"] {
        assert_eq!(front.get(&asking(&strict, query)).await.names(), ["a@eu"], "{query}");
    }
    for query in ["data.value=x", "CLUSTER.labels.region=us"] {
        front.get(&asking(&strict, query)).await.assert_refused(503, "down");
    }
}

#[tokio::test(start_paused = true)]
async fn what_changes_with_time_alone_works_on_a_list_and_is_refused_on_a_watch() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.merge("a", json!({"data": {"since": "2020-01-01T00:00:00Z", "cpu": "10m"}})).await;
    let front = Front::ready(fleet.gateway()).await;
    for query in ["AGE<1h", "metadata.creationTimestamp<5m", "data.since>5m"] {
        let (list, path) = (front.get(&asking(MAPS, query)).await, asking(MAPS, query));
        assert_eq!(list.names(), ["a"], "{query}");
        for watch in ["watch=1".to_owned(), format!("watch=1&resourceVersion={}", list.version())] {
            front
                .get(&format!("{path}&{watch}"))
                .await
                .assert_refused(400, "changes with time alone");
        }
    }
    front.get(&asking(MAPS, "AGE>3")).await.assert_refused(400, "needs a duration");

    let mut watch = front.watch(&format!("{}&{STREAMING_LIST}", asking(MAPS, "data.cpu>5m"))).await;
    watch.expect(&["ADDED a", "BOOKMARK"]).await;
    eu.merge("a", json!({"data": {"cpu": "2020-01-01T00:00:00Z"}})).await;
    assert_eq!(watch.expect(&["ERROR"]).await[0]["code"], 400);
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_is_true_or_says_why_it_may_not_be() {
    let fleet = Fleet::new(Options::default(), [maps().drop_field("/data/secret").unwrap()]);
    let eu = Fake::default();
    fleet.registry.insert(eu.0.member("eu"));
    eu.merge("a", json!({"data": {"secret": "x", "value": "x"}})).await;
    eu.merge("b", json!({"immutable": true})).await;
    let front = Front::ready(fleet.gateway()).await;
    for query in ["data.secret=x", "!data.secret", "DATA>1", "..x", "metadata.managedFields"] {
        front.get(&asking(MAPS, query)).await.assert_refused(400, "eu lacks");
    }
    front.get(&asking(MAPS, "STATUS=x")).await.assert_refused(400, "theirs are NAME, DATA, AGE");
    front.get(&asking(MAPS, "data.valeu!=x")).await.assert_warns("has data.valeu");

    for (view, query, warning) in [
        ("", "data.value<1", "that data.value<1 can compare"),
        ("", "data.value=~x", "is no operator"),
        ("", "metadata.name=a or b", "is no operator"),
        ("", "NAME in (a@eu)", "compared without @CLUSTER"),
        ("/partitioned", "NAMESPACE notin (default)", "compared with @CLUSTER"),
    ] {
        front.get(&asking(&format!("{view}{MAPS}"), query)).await.assert_warns(warning);
    }

    // The first page does not get as far as the object that has the path.
    let path = asking(MAPS, "immutable!=false");
    let first = front.get(&format!("{path}&limit=1")).await;
    assert_eq!((first.names(), first.warnings()), (vec!["a"], vec![]));
    let other = format!("{}&continue={}", asking(MAPS, "immutable=false"), first.token());
    assert_eq!(front.get(&other).await.names(), [""; 0]);
    assert_eq!(front.get(&format!("{path}&continue={}", first.token())).await.names(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_watches_of_one_query_evaluate_each_change_once() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "quiet").await;
    let (front, mut watches) = (Front::ready(fleet.gateway()).await, Vec::new());
    let from = front.get(MAPS).await.version();
    for _ in 0..1000 {
        watches.push(
            front
                .watch(&format!(
                    "{}&watch=1&resourceVersion={from}",
                    asking(MAPS, "data.value~=^l.ud")
                ))
                .await,
        );
    }
    let before = front.gateway.stats().objects_unpacked;
    eu.put("a", "loud").await;
    for watch in &mut watches {
        watch.expect(&["ADDED a"]).await;
    }
    // Each side of the change was judged, and the new one was written.
    assert_eq!(front.gateway.stats().objects_unpacked - before, 3);
}

/// Objects on each of which the query of [`COSTLY`] takes longer than a slice.
async fn slow_fleet() -> (Fleet, Fake) {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    for number in 0..200 {
        eu.put(&format!("m{number}"), &format!("{number}{}", "x".repeat(20_000))).await;
    }
    (fleet, eu)
}

const COSTLY: &str = "data.value~=x{100}y";

#[tokio::test]
async fn a_long_scan_holds_up_no_one_and_ends_with_its_request() {
    let (fleet, eu) = slow_fleet().await;
    let front = Front::ready(fleet.gateway()).await;
    let (scanned, path) = (async || front.gateway.stats().objects_unpacked, asking(MAPS, COSTLY));
    let mut scan = Box::pin(front.open("GET", &path, Vec::new()));
    // This runtime has one thread, which a scan on it would have kept to itself.
    let others = async {
        testkit::eventually("the scan to begin", scanned, |count| *count > 1).await;
        eu.put("new", "y").await;
        front.until_listed(&asking(MAPS, "metadata.name=new"), &["new"]).await;
        assert_eq!(
            front.get(&asking(MAPS, "metadata.name=new,data.value=y")).await.names(),
            ["new"]
        );
    };
    tokio::select! {
        _ = &mut scan => panic!("the scan ended before the others' requests"),
        () = others => {}
    }
    drop(scan);
    // It takes its turn after any slice that is still running.
    front.get(&asking(MAPS, "metadata.name=new,data.value=z")).await;
    let after = scanned().await;
    front.get(&asking(MAPS, "metadata.name=new,data.value=z")).await;
    assert!(scanned().await <= after + 2 && after < 200, "the scan went on");
    eventually_eq("no request in flight", 0, async || front.gateway.stats().requests_in_flight)
        .await;
}

#[tokio::test]
async fn a_scan_past_its_deadline_gets_504() {
    let (fleet, _eu) = slow_fleet().await;
    let front = Front::ready(fleet.gateway().query_timeout(Duration::from_millis(20))).await;
    front.get(&asking(MAPS, COSTLY)).await.assert_refused(504, "narrow it");
    assert_eq!(front.code(MAPS).await, 200);
}

#[tokio::test]
async fn each_member_is_read_by_its_own_definition_of_a_column() {
    let (pair, group) = (Pair::new().await, Crd::unique_group());
    let definition = |path: &str| {
        let mut definition = Crd::widgets(&group);
        definition["spec"]["versions"][0]["additionalPrinterColumns"] =
            json!([{"name": "Main Colour", "type": "string", "jsonPath": path, "priority": 1}]);
        definition
    };
    let mut crds = Vec::new();
    for (cluster, name, path) in [(&pair.eu, "a", ".spec.colour"), (&pair.us, "b", ".spec.color")] {
        let crd = cluster.install_crd(definition(path)).await;
        cluster
            .apply(crd.object(&pair.namespace, name, json!({"colour": "red", "color": "blue"})))
            .await;
        crds.push(crd);
    }
    let fleet = pair.fleet(&[crds[0].name()]);
    let front = Front::ready(fleet.gateway()).await;
    let blue = asking(
        &format!("/apis/{group}/v1/namespaces/{}/widgets", pair.namespace),
        "MAIN_COLOUR=blue",
    );
    let table = front.with("accept", TABLE).get(&blue).await;
    assert_eq!(
        Vec::from_iter(
            table.json["rows"].as_array().unwrap().iter().map(|row| name(&row["object"]))
        ),
        ["b"]
    );

    let mut watch = front.follow(&blue).await;
    pair.us.apply(crds[1].object(&pair.namespace, "c", json!({"color": "blue"}))).await;
    watch.expect(&["ADDED c"]).await;
    pair.us.apply(definition(".spec.colour")).await;
    front.until_listed(&blue, &[]).await;
    pair.us.apply(crds[1].object(&pair.namespace, "c", json!({"color": "green"}))).await;
    watch.expect_expiry().await;
}
