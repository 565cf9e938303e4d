//! While nothing fails, every replica answers as one unsharded gateway does.

use std::time::Duration;

use serde_json::Value;
use testkit::{HUB, Rule};

use super::{MEMBERS, QUALIFIED, Sharded};
use crate::gateway::{
    access::user,
    front::{Answer, Front, METADATA, STREAMING_LIST, TABLE, version},
    queries::{MAPS, asking},
    reports::ROWS,
};

/// Takes out what two answers need not agree on: versions, tokens and ages.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for key in ["resourceVersion", "continue"] {
                fields.entry(key).and_modify(|value| *value = "any".into());
            }
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::String(age) if age.strip_suffix('s').is_some_and(|n| n.parse::<u8>().is_ok()) => {
            age.clear()
        }
        _ => {}
    }
}

/// Each page of the answer: its status, its warnings and its body.
async fn pages(front: &Front, path: &str) -> Vec<(u16, Vec<String>, Value)> {
    let (mut pages, mut next) = (Vec::new(), Some(path.to_owned()));
    while let Some(page) = next {
        let answer: Answer = front.get(&page).await;
        let token = answer.json["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
        next = token.map(|token| format!("{path}&continue={token}"));
        let (warnings, mut json) =
            (answer.warnings().into_iter().map(String::from).collect(), answer.json.clone());
        normalize(&mut json);
        // Counts come in any order, and the client sorts them.
        if let Some(Value::Array(rows)) = json.get_mut("rows").filter(|_| path.contains("countBy"))
        {
            rows.sort_by_key(Value::to_string);
        }
        pages.push((answer.code, warnings, json));
    }
    pages
}

fn paths() -> Vec<String> {
    let mut paths = Vec::from_iter(
        [
            "/api/v1",
            "/apis/fleetwatch.dev/v1alpha1",
            "/api/v1/secrets",
            "/api/v1/namespaces/default/configmaps/only-m3",
            "/api/v1/namespaces/default/configmaps/settings",
            "/api/v1/namespaces/default/configmaps/absent",
            "/api/v1/namespaces/shop@m4/configmaps/settings",
            "/qualified/api/v1/namespaces/shop/configmaps/settings@m1",
            "/qualified/api/v1/namespaces/shop/configmaps/settings@nowhere",
            "/partitioned/api/v1/namespaces/shop@m2/configmaps",
            "/clusters/m5/api/v1/namespaces/shop/configmaps/settings",
            "/clusters/nowhere/api/v1/configmaps",
        ]
        .map(String::from),
    );
    for view in ["", "/qualified", "/partitioned", "/clusters/m0"] {
        let all = format!("{view}{MAPS}");
        let parameters =
            ["", "limit=1", "limit=4", "limit=18", "limit=2&labelSelector=parity%3Dodd"];
        paths.extend(parameters.map(|parameters| format!("{all}?{parameters}")));
        let queries = [
            "data.value>1Gi",
            "CLUSTER in (m0,m4)",
            "CLUSTER.labels.name!=m0",
            "data.vaule=1",
            "metadata.name=settings",
            "a=(",
        ];
        paths.extend(queries.map(|query| asking(&all, query) + "&limit=3"));
    }
    paths
}

#[tokio::test(start_paused = true)]
async fn gets_lists_pages_tables_and_queries_are_those_of_one_gateway() {
    for copies in [1, 2] {
        let sharded = Sharded::new(copies).await;
        let held = sharded.replicas.values().map(|own| own.gateway.stats().objects);
        assert_eq!(held.sum::<usize>(), copies * 3 * MEMBERS.len());
        let fleet = sharded.unsharded();
        let single = Front::ready(fleet.gateway()).await;
        assert_eq!(pages(&single, &format!("{QUALIFIED}?limit=4")).await.len(), 5);
        for (path, replica) in paths().iter().zip(sharded.replicas.keys().cycle()) {
            for accept in ["application/json", TABLE, &METADATA.replace("Metadata", "MetadataList")]
            {
                let [single, front] =
                    [&single, &sharded.front(replica)].map(|own| own.with("accept", accept));
                assert_eq!(
                    pages(&front, path).await,
                    pages(&single, path).await,
                    "{path} as {accept}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rows_are_sorted_and_counted_across_replicas() {
    let sharded = Sharded::new(2).await;
    let fleet = sharded.unsharded();
    let single = Front::ready(fleet.gateway()).await.with("accept", ROWS);
    for parameters in [
        "columns=CLUSTER,NAME,data.value",
        "columns=CLUSTER,NAME&limit=4",
        "columns=CLUSTER,NAME&reverse=true&limit=4",
        "columns=CLUSTER,NAME&sortBy=data.value",
        "columns=CLUSTER,NAME&sortBy=data.value&reverse=true&limit=5",
        "columns=NAME,data.vaule",
        "countBy=NAME",
        "countBy=NAMESPACE,data.value&fieldSelector=CLUSTER!%3Dm1",
    ] {
        let path = format!("{MAPS}?{parameters}");
        for replica in sharded.replicas.keys() {
            let front = sharded.front(replica).with("accept", ROWS);
            assert_eq!(pages(&front, &path).await, pages(&single, &path).await, "{parameters}");
        }
    }
    let (front, path) = (sharded.front("a"), format!("{MAPS}?columns=metadata.managedFields"));
    front.with("accept", ROWS).get(&path).await.assert_refused(400, "not cached in m");
}

#[tokio::test(start_paused = true)]
async fn a_watch_follows_its_list_without_gap_or_repeat_and_resumes_from_any_event() {
    let sharded = Sharded::new(2).await;
    let front = sharded.front("a");
    let mut versions = vec![front.get(QUALIFIED).await.version()];
    let from = |version| format!("{QUALIFIED}?watch=1&resourceVersion={version}");
    sharded.member("m0").put("new", "1").await;
    let mut feed = front.watch(&from(versions[0])).await;
    versions.push(version(&feed.expect(&["ADDED new@m0"]).await[0]));
    for member in &MEMBERS[1..] {
        sharded.member(member).put("settings", "2").await;
        versions.push(version(&feed.expect(&[&format!("MODIFIED settings@{member}")]).await[0]));
    }
    assert!(versions.is_sorted_by(|a, b| a < b), "{versions:?}");

    let mut resumed = front.watch(&from(versions[5])).await;
    resumed.expect(&["MODIFIED settings@m5"]).await;
    sharded.member("m0").delete("new").await;
    for feed in [&mut feed, &mut resumed] {
        feed.expect(&["DELETED new@m0"]).await;
    }
    sharded.front("b").watch(&from(versions[5])).await.expect_expiry().await;
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_is_filtered_and_hears_of_members_that_join_and_leave() {
    let sharded = Sharded::new(2).await;
    let path = format!("{QUALIFIED}?labelSelector=parity%3Dodd&{STREAMING_LIST}");
    let mut feed = sharded.front("b").watch(&path).await;
    feed.expect(&["ADDED only-m1@m1", "ADDED only-m3@m3", "ADDED only-m5@m5", "BOOKMARK"]).await;
    for replica in sharded.replicas.values() {
        let member = sharded.shards.members["m1"].member("m6");
        replica.registry.insert(member);
    }
    feed.expect(&["ADDED only-m1@m6"]).await;
    sharded.replicas.values().for_each(|replica| replica.registry.remove("m3"));
    feed.expect(&["DELETED only-m3@m3"]).await;
}

#[tokio::test]
async fn rights_are_checked_as_without_shards_and_no_reader_gets_the_peers_routes() {
    let hub = testkit::local(HUB).await;
    let with_hub = |builder: fleetwatch_gateway::GatewayBuilder| {
        builder.hub(hub.client()).max_review_age(Duration::ZERO)
    };
    let sharded = Sharded::starting(1, with_hub).await;
    let fleet = sharded.unsharded();
    let single = Front::ready(with_hub(fleet.gateway())).await;
    let front = sharded.front("a");
    front.until(QUALIFIED, |all| all.names().len() == 3 * MEMBERS.len()).await;

    let group = "access.fleetwatch.dev";
    let team = ["name=m1", "name=m2", "name=m4"].into_iter().flat_map(|label| {
        let read = Rule::read(group, "configmaps").named(&format!("shop@{label}"));
        [Rule::new(&["get"], group, "memberclusters").named(label), read]
    });
    let (user, _grants) = user(&hub, team).await;
    let [single, reader] = [&single, &front].map(|own| own.bearing(user.token()));
    let shop = "/api/v1/namespaces/shop/configmaps?limit=2";
    assert_eq!(reader.get(shop).await.json["metadata"]["remainingItemCount"], 1);
    for path in paths().iter().map(String::as_str).chain([shop]) {
        assert_eq!(pages(&reader, path).await, pages(&single, path).await, "{path}");
    }
    let everything = front.get(&format!("{MAPS}?limit=1")).await;
    assert_ne!(reader.get(&format!("{shop}&continue={}", everything.token())).await.code, 200);
    for front in [&front, &reader] {
        assert!(front.send("POST", "/peers/v1/feed", b"null".into()).await.code >= 400);
    }
}
