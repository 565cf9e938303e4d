//! The gateway never says that an object is absent unless it knows.

use fleetwatch::{Connection, Member, Options};
use fleetwatch_tests::member;
use serde_json::json;
use testkit::scripted::Server;
use tokio::sync::oneshot;

use super::{
    fleets::{Fake, Fleet, Pair, maps},
    front::{Front, METADATA, STREAMING_LIST, TABLE, idle},
    listener::Listener,
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[tokio::test(start_paused = true)]
async fn every_view_is_unavailable_until_the_first_sync_settles() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let (source, (release, hold)) = (fleet.registry.source("slow"), oneshot::channel::<()>());
    let front = Front::starting(fleet.gateway().hold_until(async { hold.await.unwrap() }));
    let assert_unavailable = async || {
        idle().await;
        assert!(!front.gateway.is_ready());
        for view in ["", "/qualified", "/clusters/eu"] {
            for path in ["/api", MAPS, &format!("{MAPS}/b"), &format!("{MAPS}?watch=1")] {
                front.get(&format!("{view}{path}")).await.assert_refused(503, "first sync");
            }
        }
    };
    assert_unavailable().await;
    source.mark_loaded();
    assert_unavailable().await;
    let source = fleet.registry.source("later");
    release.send(()).unwrap();
    assert_unavailable().await;
    source.mark_loaded();
    front.gateway.wait_ready().await;
    assert_eq!(front.get(MAPS).await.names(), ["a"]);
}

#[tokio::test]
async fn a_member_that_was_never_reached_is_not_taken_for_empty() {
    let pair = Pair::new().await;
    pair.eu.apply(pair.namespace.config_map("a", "1")).await;
    pair.us.apply(pair.namespace.config_map("b", "1")).await;
    let (relay, through_relay) = pair.us.relay();
    relay.refuse();
    let fleet = pair.empty_fleet(&["cm"]);
    fleet.registry.insert(member("us", &through_relay));
    let front = Front::ready(fleet.gateway()).await;
    for path in ["/api", "/clusters/us/apis", &pair.path("", "configmaps/b")] {
        assert_eq!(front.code(path).await, 503, "{path}");
    }

    fleet.registry.insert(member("eu", pair.eu.kubeconfig()));
    let list = front.until_listed(&pair.path("", "configmaps"), &["a"]).await;
    list.assert_warns("no data for configmaps in 1 of 2 members (us: ");
    front.get(&pair.path("", "configmaps/a")).await.assert_warns("Unreachable");
    for (view, rest) in [
        ("", "configmaps/b"),
        ("", "configmaps?labelSelector=fleetwatch.dev/cluster%3Dus"),
        ("/qualified", "configmaps"),
        ("/qualified", "configmaps/b@us"),
        ("/qualified", "configmaps?watch=1"),
        ("/qualified", &format!("configmaps?{STREAMING_LIST}")),
        ("/clusters/us", "configmaps"),
    ] {
        front.get(&pair.path(view, rest)).await.assert_refused(503, "Unreachable");
    }
    assert_eq!(front.code(&pair.path("/qualified", "configmaps/b@eu")).await, 404);
    let rest = pair.path("/qualified", "configmaps?labelSelector=fleetwatch.dev/cluster!%3Dus");
    assert_eq!(front.get(&rest).await.names(), ["a@eu"]);
    let listener = Listener::start(&front).await;
    for view in ["", "/clusters/us"] {
        let wait = ["wait", "cm/b", "--for=delete", "-n", &pair.namespace];
        let output = listener.kubectl(view).output(wait).await;
        assert!(!output.status.success() && output.stderr.contains("Unreachable"), "{output:?}");
    }

    relay.pass();
    front.until_listed(&pair.path("/qualified", "configmaps"), &["a@eu", "b@us"]).await;
    relay.refuse();
    let path = pair.path("/qualified", "configmaps");
    let stale = front.until(&path, |list| !list.warnings().is_empty()).await;
    assert_eq!(stale.names(), ["a@eu", "b@us"]);
    stale.assert_warns("stale for configmaps in 1 of 2 members");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_not_cached_is_absent_only_if_no_member_can_serve_it() {
    let (fleet, _) = Fleet::of_fakes(["eu"]);
    let us = Fake::default();
    us.0.set_reachable(false);
    fleet.registry.insert(us.0.member("us"));
    let front = Front::ready(fleet.gateway()).await;
    let widget = "/apis/example.com/v1/widgets/a";
    front.get(&format!("/clusters/eu{widget}")).await.assert_refused(404, "does not cache");
    for view in ["", "/clusters/us"] {
        front.get(&format!("{view}{widget}")).await.assert_refused(400, "does not cache");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_cache_leaves_out_is_not_missed_under_its_qualified_name() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    fleet.cache([maps().fields("metadata.name!=a").unwrap()]);
    let front = Front::ready(fleet.gateway()).await;
    let others = format!("{MAPS}?fieldSelector=metadata.name!%3Da");
    assert_eq!(front.code(&format!("/clusters/eu{others}")).await, 200);
    front.get(&format!("/qualified{others}")).await.assert_refused(400, "wider");
}

#[tokio::test(start_paused = true)]
async fn warnings_count_the_members_and_stay_few_and_short() {
    let (fleet, _) = Fleet::of_fakes(["up"]);
    let down = Fake::default();
    down.0.set_reachable(false);
    for number in 0..40 {
        fleet.registry.insert(down.0.member(&format!("down-\"é\"-{number}")));
    }
    let list = Front::ready(fleet.gateway()).await.get(MAPS).await;
    list.assert_warns("40 of 41 members");
    list.assert_warns(r#"down-\\\"?\\\"-0"#);
    list.assert_warns("and 37 more");
    assert!(list.warnings().len() == 1 && list.warnings()[0].len() < 1500);
}

#[tokio::test(start_paused = true)]
async fn strict_views_refuse_a_request_wider_than_the_cache() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.merge("a", json!({"metadata": {"labels": {"app": "web"}}})).await;
    eu.put("b", "1").await;
    fleet.cache([maps().namespace("default").labels("app in (web,db)").unwrap()]);
    let front = Front::ready(fleet.gateway()).await;
    for view in ["/qualified", "/clusters/eu"] {
        for path in [
            "/api/v1/configmaps?labelSelector=app%3Dweb",
            "/api/v1/namespaces/other/configmaps?labelSelector=app%3Dweb",
            &format!("{MAPS}?labelSelector=app"),
            &format!("{MAPS}?watch=1"),
            &format!("{MAPS}/b@eu"),
        ] {
            let answer = front.get(&format!("{view}{path}")).await;
            answer.assert_refused(400, "in default with app in (db,web)");
        }
        for path in [
            &format!("{MAPS}?labelSelector=app%3Dweb"),
            "/api/v1/configmaps?labelSelector=app%3Dweb&fieldSelector=metadata.namespace%3Ddefault",
        ] {
            assert_eq!(front.get(&format!("{view}{path}")).await.names().len(), 1, "{path}");
        }
    }
    assert_eq!(front.code(&format!("/clusters/eu{MAPS}/a")).await, 200);
    let list = front.get("/api/v1/configmaps").await;
    assert_eq!(list.names(), ["a"]);
    list.assert_warns("less is cached");
    front.get("/api/v1/namespaces/other/configmaps/c").await.assert_refused(400, "wider");
    front.get("/api/v1/namespaces/default/secrets/c").await.assert_refused(400, "does not cache");
    front.get("/api/v1/secrets").await.assert_refused(404, "does not cache");
}

#[tokio::test(start_paused = true)]
async fn a_confined_member_answers_for_its_own_namespaces_alone() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    eu.put("a", "1").await;
    us.put("b", "1").await;
    fleet.registry.insert(us.0.member("us").namespaces(["default"]));
    let front = Front::ready(fleet.gateway()).await;
    assert_eq!(front.get(&format!("/qualified{MAPS}")).await.names(), ["a@eu", "b@us"]);
    front.get("/qualified/api/v1/configmaps").await.assert_refused(400, "us caches only");
    let others = "/qualified/api/v1/configmaps?labelSelector=fleetwatch.dev/cluster!%3Dus";
    assert_eq!(front.get(others).await.names(), ["a@eu"]);
    let miss = front.get("/api/v1/namespaces/other/configmaps/c").await;
    miss.assert_refused(404, "not found");
    miss.assert_warns("us caches only");
}

#[tokio::test(start_paused = true)]
async fn parts_that_are_not_cached_are_neither_served_as_whole_nor_selected_by() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let pods = "pods".parse::<fleetwatch::Watch>().unwrap().drop_field("/status").unwrap();
    fleet.cache([maps().metadata_only(), pods]);
    let front = Front::ready(fleet.gateway()).await;
    for rest in ["", "/a", "?watch=1"] {
        let path = format!("/clusters/eu{MAPS}{rest}");
        front.get(&path).await.assert_refused(400, "only metadata is cached");
        assert_eq!(front.with("accept", METADATA).code(&path).await, 200);
    }
    let table = front.with("accept", TABLE).get(&format!("/clusters/eu{MAPS}")).await.json;
    assert!(table["rows"][0]["cells"][0] == "a" && table["rows"][0]["cells"][1].is_null());
    front.get(MAPS).await.assert_warns("only metadata is cached");

    let by_phase = front.get("/api/v1/pods?fieldSelector=status.phase!%3DRunning").await;
    by_phase.assert_refused(400, "a field that is not cached");
    assert_eq!(front.code("/api/v1/pods?fieldSelector=spec.nodeName%3Da").await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_skipped_object_is_not_called_absent() {
    let (client, mut server) = Server::start();
    let fleet = Fleet::new(Options::default().streaming_lists(false), [maps()]);
    fleet.registry.insert(Member::new("eu", Connection::from_client(client)));
    let map = |name: &str, data: &str| {
        format!(r#"{{"metadata":{{"name":"{name}","namespace":"default"}},"data":{data}}}"#)
    };
    let items = [map("deep", &("[".repeat(600) + &"]".repeat(600))), map("fine", "{}")].join(",");
    let list = format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{items}]}}"#);
    server.next().await.stream().send(list);
    let _watch = server.next().await.stream();
    let front = Front::ready(fleet.gateway()).await;

    let list = front.get(&format!("/qualified{MAPS}")).await;
    assert_eq!(list.names(), ["fine@eu"]);
    list.assert_warns("objects were skipped");
    front.get(&format!("{MAPS}/deep")).await.assert_refused(503, "skipped");
    front.get(&format!("{MAPS}/other")).await.assert_refused(404, "not found");
}
